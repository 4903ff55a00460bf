#!/usr/bin/env bash
# Open MPI across four of `verbatim hosts`, and UCX on both rails of two, with nothing to force RDMA.
# devices: roce
# shellcheck source=apps.sh
. "$TOP/tests/apps/apps.sh"
# shellcheck source=hosts.sh
. "$HARNESS/hosts.sh"

build_mpi_check
run mpirun -- verbatim hosts 4 -- sh -c 'mpirun --host host1,host2,host3,host4 ./mpi_check &&
	verbatim on host4 -- rdma statistic show link vb_roce0/1'
expect_four_ranks
expect mpirun 'sent_pkts [1-9][0-9]+ '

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

static_cat() {
	[[ $(verbatim on host2 -- busybox cat "/sys/class/infiniband/vb_roce1/ports/1/$1" 2>/dev/null) =~ $2 ]]
}

a_static_program_sees_the_ports() {
	static_cat state ACTIVE
	static_cat counters/port_rcv_packets '^0$'
	verbatim on host2 -- rping -s -C 5 &
	verbatim wait --port 7174
	rping -c -a host2-eth1 -C 5
	eventually static_cat counters/port_rcv_packets '^[1-9]'
	verbatim fault add port-down host=host2 device=vb_roce1
	eventually static_cat state DOWN
}

scenes 2 --device roce,count=2 -- ucx_uses_both_rails a_static_program_sees_the_ports
