#!/usr/bin/env bash
# Wireshark's dissectors, which share no code with ours, understand what we send.
# devices: iwarp wire
# needs: root
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"

decode() {
	tshark -r capture.pcap --disable-protocol rpcordma -o tcp.try_heuristic_first:TRUE \
		-d 'udp.port==1024-65535,infiniband' "$@" 2>tshark.log
}

# The capture has begun, or caught up, once a datagram sent now shows in it.
mark() {
	echo "$1" >/dev/udp/127.0.0.1/9 || true
	grep -aq "$1" capture.pcap
}

dumpcap -q -P -i lo -w - >capture.pcap 2>dumpcap.log &
job_pid[dumpcap]=$!
eventually mark capture-begins
# A batch of segments would be captured as one datagram.
AS_NOBODY=1 VERBATIM_GSO=off pair rdma 7174 \
	rping -s -a 127.0.0.1 -C 5 -S 5001 -V --- rping -c -a 127.0.0.1 -C 5 -S 5001 -V
eventually mark capture-ends

decode -O infiniband,iwarp_mpa,iwarp_ddp_rdmap -Y '!icmp && !(udp.port == 9)' >decoded.log
reject decoded 'Malformed'
if [[ $CONFIG == iwarp ]]; then
	wanted=('Request frame header' 'Reply frame header' 'Good CRC32' 'OpCode: Send'
		'OpCode: Write' 'OpCode: Read Request' 'OpCode: Read Response')
	reject decoded 'Bad CRC32'
else
	# On one host, connection messages go through the hub and not over UDP.
	wanted=('SEND Only' 'RDMA WRITE First' 'RDMA READ Request'
		'RDMA READ response Last' 'Acknowledge')
fi
for text in "${wanted[@]}"; do
	expect decoded "$text"
done
