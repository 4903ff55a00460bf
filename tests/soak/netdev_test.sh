#!/usr/bin/env bash
# The soak on two hosts, on each of which eight workers share UDP port 4791.
# devices: roce
# needs: root
# timeout: 7200
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=../soak/soak.sh
. "$TOP/tests/soak/soak.sh"

left=() right=()
two_hosts
export VERBATIM_NETDEV=eth0 VERBATIM_LOSS=5
# A hub keeps two sockets for each place on the port that has ever been taken.
slack[hub_descriptors]=8

place_worker() {
	if (($1 % 2)); then wrapper=("${right[@]}"); else wrapper=("${left[@]}"); fi
}

for ((rank = 0; rank < workers; rank++)); do
	addresses+=("10.5.0.$((1 + rank % 2))")
done
soak
