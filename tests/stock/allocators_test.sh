#!/usr/bin/env bash
# A region keeps the pages that glibc's allocator, jemalloc or tcmalloc gives back to the kernel,
# and their fork handlers get on with ours.
# devices: iwarp roce
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"

[[ ! -s $BUILD/tests/sanitizer-runtime ]] || skip "a sanitizer brings its own allocator"

run glibc "$BUILD/tests/programs/freed_pages"
for allocator in libjemalloc.so.2 libtcmalloc_minimal.so.4; do
	LD_PRELOAD=$allocator run other "$BUILD/tests/programs/freed_pages"
	reject other 'cannot be preloaded'
	LD_PRELOAD=$allocator run forks "$BUILD/tests/programs/fork_handlers_test"
done
