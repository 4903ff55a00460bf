#!/usr/bin/env bash
# The tarball works wherever it is unpacked, even under a name that LD_PRELOAD cannot hold.
# needs: root
# timeout: 600
# shellcheck source=installed.sh
. "$TOP/tests/install/installed.sh"

mkdir 'some where'
tar -xf "$BUILD"/verbatim-*.tar.gz -C 'some where' --strip-components=1
hide_checkout
check_installation "$PWD/some where"
