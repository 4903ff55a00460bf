#!/usr/bin/env bash
# --pcap, as Wireshark's dissectors and `verbatim trace` read it.
# devices: iwarp roce wire ib
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=lab.sh
. "$HARNESS/lab.sh"

decode() {
	tshark -r "$1" --disable-protocol rpcordma -o tcp.try_heuristic_first:TRUE \
		-o ip.check_checksum:TRUE -o tcp.check_checksum:TRUE -o udp.check_checksum:TRUE \
		"${@:2}" 2>tshark.log
}

# counts NAME NUMBER REGEX
counts() {
	[[ $(grep -cE -- "$3" "$1.log") == "$2" ]] || fail "$1 does not have $2 of: $3"
}

# Both ends in one run, each packet once.
RPING='-C 3 -V -S 65535' run both --pcap both.pcap -- "${BOTH_RPINGS[@]}"
decode both.pcap -V >decoded.log
reject decoded 'Malformed|Bad CRC32|[Cc]hecksum [Ss]tatus: Bad|Retransmission|not captured'
verbatim trace --all both.pcap >trace.log
if [[ $CONFIG == iwarp ]]; then
	counts decoded 3 'OpCode: Read Request'
	expect decoded 'Good CRC32'
	counts trace 1 '\|-- MPA request, revision 2, CRC -+>\|'
	counts trace 2 'TCP FIN'
else
	counts decoded 1 '^ +CM ConnectRequest'
	counts decoded 1 '^ +CM ReadyToUse'
	expect decoded 'RDMA WRITE Last'
	counts trace 1 '\|-- REQ -+>\|'
	counts trace 1 '\|<-+ REP --\|'
	expect trace ' DREP '
fi
counts trace 1 ': (RoCE|InfiniBand|iWARP) connection'
counts trace 3 '\|<-+ Read 65535 B from 0x'

# One end alone records both directions.
pair rdma 7174 rping -s -a 127.0.0.1 -C 40 --- --pcap one.pcap -- rping -c -a 127.0.0.1 -C 40
decode one.pcap >summary.log
expect summary 'Read Request'
expect summary 'Read Response'
verbatim trace --all one.pcap >trace.log
counts trace 40 '\|<-+ Read 64 B from'
verbatim trace one.pcap >trace.log
expect trace '[0-9]+ more, which --all shows'

# The same from Wireshark's own format, and from a file that was cut short.
decode one.pcap -F pcapng -w one.pcapng
[[ $CONFIG == ib ]] || verbatim trace one.pcapng | diff - trace.log
head -c -10 one.pcap | verbatim trace /dev/stdin >cut.log 2>&1
expect cut 'cut short'
refuses 'is not a capture' trace trace.log

# A child that closes every descriptor is still recorded, and not into its own files.
run daemon --pcap daemon.pcap -- "$WITNESS" daemon_traffic read 1 8
verbatim trace daemon.pcap >trace.log
counts trace 1 '\|-- Read 8 B from'

# A capture that runs out of room ends, whole, and the program does not.
(ulimit -f 4096 && run limited --pcap limited.pcap -- "$WITNESS" traffic write 100 65536)
expect limited 'lacks this process.s packets from here on'
expect limited 'all arrived'
verbatim trace limited.pcap >trace.log 2>&1
reject trace 'cut short'
refuses 'cannot write the capture /dev/full: No space' run --pcap /dev/full -- true

[[ $CONFIG != iwarp ]] || exit 0
run by_hand --pcap by_hand.pcap -- "$WITNESS" traffic atomic 2 8
verbatim trace by_hand.pcap >trace.log
counts trace 1 ' connection$'
counts trace 2 '\|-- Fetch and add at'
expect trace '\|<-+ Atomic result 0x1 '
run datagrams --pcap datagrams.pcap -- "$WITNESS" datagrams 3 3
decode datagrams.pcap -T fields -e data.data >payloads.log
expect payloads '^0[0-3]0000(00|0[1-3])'
verbatim trace datagrams.pcap >trace.log
expect trace 'Send 4 B \(x'
