#!/usr/bin/env bash
# A capture that never ends is refused at its limit. This takes a gibibyte, so `make test` omits it.
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=lab.sh
. "$HARNESS/lab.sh"

refuses 'more than the 1 GiB .*save it to a file' \
	trace <(cat "$TOP/tests/data/rxe-rping-ipv4.pcap" /dev/zero)
