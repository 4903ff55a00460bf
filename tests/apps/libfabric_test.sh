#!/usr/bin/env bash
# libfabric's verbs provider, with each endpoint type and with data checks.
# devices: iwarp roce wire ib
# shellcheck source=apps.sh
. "$TOP/tests/apps/apps.sh"

# libfabric's hook on madvise runs in a thread that ThreadSanitizer has already torn down.
if grep -q tsan "$BUILD/tests/sanitizer-runtime"; then export FI_MR_CACHE_MONITOR=disabled; fi

libfabric_tests msg rdm
[[ $CONFIG == iwarp ]] || unless_chaos libfabric_tests dgram
[[ -v FI_MR_CACHE_MONITOR ]] || libfabric_cache_tests
