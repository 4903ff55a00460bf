# shellcheck shell=bash
table "vb_iwarp0 over TCP, with CRCs"

measure iwarp-send-lat µs verbs iwarp ib_send_lat 8
measure sockperf-tcp µs sockperf_latency tcp
measure ucx-tcp-lat µs ucx tcp tag_lat 8
row iwarp-send-lat "ib_send_lat, 8 B" '<= 1.15' sockperf-tcp "busy-polled TCP (sockperf)"
row iwarp-send-lat "ib_send_lat, 8 B" '<= 1' ucx-tcp-lat "UCX tag_lat over TCP"

measure qperf-tcp-bw GB/s qperf_tcp tcp_bw 1048576
for op in write send; do
	measure "iwarp-$op-bw" GB/s verbs iwarp "ib_${op}_bw" 1048576
	row "iwarp-$op-bw" "ib_${op}_bw, 1 MiB" '>= 0.9' qperf-tcp-bw "TCP stream (qperf)"
done

measure iwarp-send-rate M/s verbs iwarp ib_send_rate 8
measure ucx-tcp-rate M/s ucx tcp tag_rate 8
row iwarp-send-rate "ib_send_bw, 8 B" '>= 5' ucx-tcp-rate "UCX tag_bw over TCP"

measure iwarp-write-lat µs verbs iwarp ib_write_lat 8 -n 5000
measure qperf-tcp-lat µs qperf_tcp tcp_lat 8
row iwarp-write-lat "ib_write_lat, 8 B" '<= 1.5' qperf-tcp-lat "blocking TCP (qperf)"
