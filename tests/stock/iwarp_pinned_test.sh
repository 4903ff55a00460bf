#!/usr/bin/env bash
# Without CRCs, iWARP hands the program's own memory to the socket, and must still keep to its pages.
# devices: iwarp
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"

# Not by `run`, whose sanitizer options are for stock programs and do not survive a caught fault.
for test in pinned_pages_test pinned_threads_test last_bytes_test; do
	timeout "$PATIENCE" verbatim run --no-mpa-crc -- "$BUILD/tests/programs/$test"
done
