#!/usr/bin/env bash
# The tarball works wherever it is unpacked.
# needs: root
# timeout: 600
# shellcheck source=installed.sh
. "$TOP/tests/install/installed.sh"

mkdir elsewhere
tar -xf "$BUILD"/verbatim-*.tar.gz -C elsewhere --strip-components=1
hide_checkout
check_installation "$PWD/elsewhere"
