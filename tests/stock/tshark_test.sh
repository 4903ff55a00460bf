#!/usr/bin/env bash
# Wireshark's dissectors, which share no code with ours, understand what we send.
# devices: iwarp wire
# needs: root
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=capture.sh
. "$TOP/tests/stock/capture.sh"

begin_capture
# A batch of segments would be captured as one datagram.
AS_NOBODY=1 VERBATIM_GSO=off pair rdma 7174 \
	rping -s -a 127.0.0.1 -C 5 -S 5001 -V --- rping -c -a 127.0.0.1 -C 5 -S 5001 -V
decode_capture -d 'udp.port==1024-65535,infiniband' -O infiniband,iwarp_mpa,iwarp_ddp_rdmap \
	-Y '!icmp && !(udp.port == 9)'

if [[ $CONFIG == iwarp ]]; then
	wanted=('Request frame header' 'Reply frame header' 'Good CRC32' 'OpCode: Send'
		'OpCode: Write' 'OpCode: Read Request' 'OpCode: Read Response')
else
	# On one host, connection messages go through the hub and not over UDP.
	wanted=('SEND Only' 'RDMA WRITE First' 'RDMA READ Request'
		'RDMA READ response Last' 'Acknowledge')
fi
for text in "${wanted[@]}"; do
	expect decoded "$text"
done
