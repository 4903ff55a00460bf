#!/usr/bin/env bash
# The lab does not call the program's allocator under a lock either, when it has something to say.
# devices: iwarp roce
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"

[[ ! -s $BUILD/tests/sanitizer-runtime ]] || skip "a sanitizer brings its own allocator"

run_failing checked --check --explain --log debug --pcap capture.pcap -- \
	"$BUILD/tests/programs/hooked_allocator_test"
expect checked 'posted receives overlap'
expect checked 'PASSED'
reject checked 'FAILED'
