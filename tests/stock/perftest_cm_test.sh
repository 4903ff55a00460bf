#!/usr/bin/env bash
# Each perftest program, connected through rdma_cm.
# devices: iwarp roce wire ib
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"

for program in ib_{send,write,read,atomic}_{lat,bw}; do
	perftest "$program" -R
done
perftest ib_send_lat -R --events
perftest ib_write_bw -R -s 1048576 --bidirectional
perftest ib_write_bw -R -q 64 -s 4096
