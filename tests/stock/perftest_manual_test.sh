#!/usr/bin/env bash
# Each perftest program on QPs connected by hand, reliable and not.
# devices: roce wire ib
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"

for program in ib_{send,write,read,atomic}_{lat,bw}; do
	perftest "$program"
done
perftest ib_atomic_bw -A CMP_AND_SWAP
perftest ib_send_bw --use-srq
perftest ib_read_bw -s 1048576 -m 1024

# Nothing is resent here, so a burst must fit the receiver's socket buffer however late it reads.
for program in ib_{send,write}_{lat,bw}; do
	perftest "$program" -c UC -s 256
done
for program in ib_send_{lat,bw}; do
	perftest "$program" -c UD -s 256
done
