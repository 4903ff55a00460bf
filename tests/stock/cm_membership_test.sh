#!/usr/bin/env bash
# A port stays in a multicast group until the last of its processes has left it, or died.
# devices: ib
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"

is_member() {
	vb saquery MCMR >members.log
	grep -q 'ff12:4001:ffff::f01:203' members.log
}

has_left() {
	! is_member
}

# This one keeps the fabric alive.
start keeper rping -s
await_rdma 7174
for name in first second; do
	start $name mckey -m 239.1.2.3 -b 127.0.0.1
	await_output $name 'joined dgid'
done
is_member || fail "the joins left no record"
stop first KILL
is_member || fail "one process's death ended the other's membership"
stop second KILL
eventually has_left
stop keeper
