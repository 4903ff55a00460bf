#!/usr/bin/env bash
# Without CRCs, iWARP hands the program's own memory to the socket, and must still keep to its pages.
# devices: iwarp
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"

for test in pinned_pages_test pinned_threads_test last_bytes_test; do
	run "$test" --no-mpa-crc -- "$BUILD/tests/programs/$test"
done
