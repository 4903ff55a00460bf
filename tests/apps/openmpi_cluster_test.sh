#!/usr/bin/env bash
# Open MPI across four of `verbatim hosts`, and UCX on both rails of two, with nothing to force RDMA.
# devices: roce
# shellcheck source=apps.sh
. "$TOP/tests/apps/apps.sh"
# shellcheck source=hosts.sh
. "$HARNESS/hosts.sh"

build_mpi_check
# Debian's configuration switches UCX off.
run mpirun -- verbatim hosts 4 -- mpirun --mca pml ucx --mca osc ucx --host host1,host2,host3,host4 ./mpi_check
expect_four_ranks

has_carried() {
	(($(rdma --json statistic show link "$1/1" | grep -oP '(?<="sent_pkts":)\d+') > 100))
}

ucx_uses_both_rails() {
	verbatim on host2 -- ucx_perftest >/dev/null &
	eventually verbatim on host2 -- grep -q ':3419 .* 0A ' /proc/net/tcp
	ucx_perftest host2 -t tag_bw -s 1048576 -n 100000000 >/dev/null &
	eventually has_carried vb_roce0
	eventually has_carried vb_roce1
}

scenes 2 --device roce,count=2 -- ucx_uses_both_rails
