#!/usr/bin/env bash
# libfabric's verbs provider, with each endpoint type and with data checks.
# devices: iwarp roce wire ib
# shellcheck source=apps.sh
. "$TOP/tests/apps/apps.sh"

libfabric_tests msg rdm
[[ $CONFIG == iwarp ]] || libfabric_tests dgram
