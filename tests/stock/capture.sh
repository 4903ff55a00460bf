# shellcheck shell=bash
# Captures loopback into capture.pcap, for a test that has sourced lib.sh and runs as root.

# The capture has begun, or caught up, once a datagram sent now shows in it.
capture_shows() {
	echo "$1" >/dev/udp/127.0.0.1/9 || true
	grep -aq "$1" capture.pcap
}

# shellcheck disable=SC2034,SC2154
begin_capture() {
	dumpcap -q -P -i lo -w - >capture.pcap 2>dumpcap.log &
	job_pid[dumpcap]=$!
	eventually capture_shows capture-begins
}

# decode_capture [TSHARK_OPTION...]: ends the capture, and leaves Wireshark's reading in decoded.log.
decode_capture() {
	eventually capture_shows capture-ends
	tshark -r capture.pcap --disable-protocol rpcordma -o tcp.try_heuristic_first:TRUE \
		"$@" >decoded.log 2>tshark.log
	reject decoded 'Malformed|Bad CRC32'
}
