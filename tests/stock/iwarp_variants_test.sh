#!/usr/bin/env bash
# Wireshark reads the parts of iWARP that Linux's siw lacks, or gets wrong, as we mean them.
# devices: iwarp
# needs: root
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=capture.sh
. "$TOP/tests/stock/capture.sh"

decode() {
	decode_capture -O iwarp_mpa,iwarp_ddp_rdmap -Y "tcp.port == $1"
}

rping_on() {
	local line=(-a 127.0.0.1 -p "$1" -C 5 -S 1501 -V)
	pair rdma "$1" rping -s "${line[@]}" --- rping -c "${line[@]}"
}

# A bare TCP client opens a stream with no CRCs, and writes four bytes with a made-up key.
provoke_terminate() {
	VERBATIM_MPA_CRC=off start server rping -s -a 127.0.0.1 -p "$1"
	await_rdma "$1"
	exec 3<>"/dev/tcp/127.0.0.1/$1"
	printf 'MPA ID Req Frame\0\1\0\0' >&3
	timeout "$PATIENCE" head -c 20 <&3 >reply
	printf '\0\22\301\100KEY!\0\0\0\0\0\0\0\0data\0\0\0\0' >&3
	timeout "$PATIENCE" cat <&3 >terminate
}

begin_capture
export AS_NOBODY=1
VERBATIM_MPA_MARKERS=on rping_on 7001
VERBATIM_MPA_REVISION=1 VERBATIM_MPA_CRC=off rping_on 7002
twins rdma 7003 ib_atomic_lat -R -F -n 5 -p 7003 -A FETCH_AND_ADD
twins rdma 7004 ib_atomic_lat -R -F -n 5 -p 7004 -A CMP_AND_SWAP
provoke_terminate 7005

decode 7001
expect decoded 'Marker flag: True'
expect decoded 'FPDU back pointer: [1-9]'
[[ $(grep -c 'Good CRC32' decoded.log) -ge 36 ]] || fail "not every FPDU was recognised"

decode 7002
expect decoded 'Revision: 1'
expect decoded 'CRC flag: False'
expect decoded 'OpCode: Read Response'

decode 7003
expect decoded 'OpCode: FetchAdd'
expect decoded 'Add Data: 1$'
expect decoded 'OpCode: Atomic Response'

decode 7004
expect decoded 'OpCode: CmpSwap'
expect decoded 'Swap Mask: 0xffffffffffffffff'

decode 7005
expect decoded 'OpCode: Terminate'
expect decoded 'Layer: DDP'
expect decoded 'Tagged Buffer Error'
expect decoded 'Invalid STag'
expect decoded 'Terminated DDP Header: c1404b455921'
