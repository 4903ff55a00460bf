#!/usr/bin/env bash
# udaddy resolves UD QPs through SIDR; mckey sends to a multicast group.
# devices: roce wire ib
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"

for address in 127.0.0.1 ${HOST_ADDR6:-}; do
	pair rdma 7174 udaddy -b "$address" --- udaddy -s "$address"
	expect server 'return status 0'
	expect client 'return status 0'
done

group=(-m 239.1.1.1 -b "${HOST_ADDR:-127.0.0.1}")
# The sender pauses for three seconds after joining, which lets the receivers get ready.
start first mckey "${group[@]}"
start second mckey "${group[@]}"
await_output first 'joined dgid'
await_output second 'joined dgid'
run sender mckey "${group[@]}" -s
for receiver in first second; do
	finish "$receiver"
	expect "$receiver" 'return status 0'
done
