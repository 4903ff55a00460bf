#!/usr/bin/env bash
# --check finds no error in the stock programs.
# devices: iwarp roce
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=lab.sh
. "$HARNESS/lab.sh"

export VERBATIM_CHECK=on

pair rdma 7174 rping -s -a 127.0.0.1 -C 20 -V --- rping -c -a 127.0.0.1 -C 20 -V
pair rdma 7471 ucmatose -c 4 --- ucmatose -c 4 -s 127.0.0.1
pair rdma 7471 rdma_server --- rdma_client -s 127.0.0.1
pair rdma 7471 rstream -S 65536 -C 20 -T v --- rstream -S 65536 -C 20 -T v -s 127.0.0.1
for operation in send write read atomic; do
	perftest "ib_${operation}_lat" -R
	perftest "ib_${operation}_bw" -R
done
perftest ib_write_lat -R -s 4096
perftest ib_send_bw -R -b -s 512
perftest ib_write_bw -R -b -q 2 -s 512
[[ $CONFIG != iwarp ]] || exit 0

for kind in rc uc ud srq; do
	twins tcp 18515 "ibv_${kind}_pingpong" -g 0 -n 100 -c
done
pair rdma 7174 udaddy --- udaddy -s 127.0.0.1
# On an SRQ, perftest 25 posts receives of a whole MTU, which do overlap for any smaller size.
perftest ib_send_bw -R -q 2 -s 4096 --use-srq
perftest ib_send_bw -c UD
perftest ib_send_lat -c UD
perftest ib_send_bw -c UC -s 512
