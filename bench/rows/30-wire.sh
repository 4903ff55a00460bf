# shellcheck shell=bash
table "vb_roce0 over UDP (--wire)"

measure wire-send-lat µs verbs wire ib_send_lat 8
measure sockperf-udp µs sockperf_latency udp
row wire-send-lat "ib_send_lat, 8 B" '<= 2' sockperf-udp "busy-polled UDP (sockperf)"

measure wire-write-bw GB/s verbs wire ib_write_bw 1048576
measure bare-udp GB/s bare udp-stream
measure bare-icrc GB/s bare udp-icrc
measure ucx-tcp-bw GB/s ucx tcp tag_bw 1048576
row wire-write-bw "ib_write_bw, 1 MiB, MTU 4096" '>= 0.8' bare-udp "bare UDP with GSO and GRO"
row wire-write-bw "ib_write_bw, 1 MiB, MTU 4096" '' bare-icrc "the same, with a copy and a CRC"
row wire-write-bw "ib_write_bw, 1 MiB, MTU 4096" '>= 0.8' ucx-tcp-bw "UCX tag_bw over TCP"

measure wire-lossy-bw GB/s with VERBATIM_LOSS=1 verbs wire ib_write_bw 1048576 -n 500
row wire-lossy-bw "ib_write_bw, 1 MiB, 1% of packets dropped" '>= 0.25' wire-write-bw "no loss"
