# shellcheck shell=bash
table "vb_roce0 at scale"

measure scale-connect /s ours 1 connect_rate 3000 1
measure scale-connect-32 /s ours 1 connect_rate 6000 32
row scale-connect "rdma_cm connect and disconnect, one at a time" '>= 5000'
row scale-connect-32 "rdma_cm connect and disconnect, 32 at a time" '>= 5000'

measure scale-qps-lat µs ours 1 many_qps 10000
measure one-qp-lat µs ours 1 many_qps 1
measure scale-qps-memory KiB ours 2 many_qps 10000
row scale-qps-lat "Latency on one of 10,000 connected QPs" '<= 1.2' one-qp-lat "a lone QP"
row scale-qps-memory "Memory for each of them, short queues included" '<= 8'

measure scale-processes MiB ours 1 all_to_all 64
row scale-processes "Shared memory of 64 processes, each sending 1 MiB to each" '<= 1024'

measure scale-register µs ours 1 registration 65536
row scale-register "Registering and deregistering 64 KiB"
