#!/usr/bin/env bash
# rping sends, reads and writes, and checks the data, over each kind of address.
# devices: iwarp roce wire ib
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"

# ping SERVER_ADDRESS CLIENT_ADDRESS [OPTION...]
ping() {
	pair rdma 7174 rping -s -a "$1" -C 20 -V "${@:3}" --- rping -c -a "$2" -C 20 -V -v "${@:3}"
	[[ $(grep -c '^ping data' client.log) == 20 ]] || fail "not every ping came back"
	reject client 'mismatch|verbatim:'
	reject server 'verbatim:'
}

ping 127.0.0.1 127.0.0.1
ping 0.0.0.0 127.0.0.1 -S 65535
# -q moves the QP by hand in InfiniBand's way, which fails on Linux's iWARP devices too.
[[ $CONFIG == iwarp ]] || ping 127.0.0.1 127.0.0.1 -q
if [[ -v HOST_ADDR ]]; then
	ping "$HOST_ADDR" "$HOST_ADDR"
	ping ::1 ::1
	ping :: "$HOST_ADDR6"
	ping fe80::99%test0 fe80::99%test0
	ping :: fe80::99%test0
	run_failing unscoped rping -s -a fe80::99 -C 1
	expect unscoped 'rdma_bind_addr: Invalid argument'
fi

run_failing refused rping -c -a 127.0.0.1 -p 9 -C 1
expect refused RDMA_CM_EVENT_REJECTED
