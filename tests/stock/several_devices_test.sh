#!/usr/bin/env bash
# Stock programs with two devices of each kind.
# devices: mixed
# shellcheck source=../harness/lib.sh
. "$HARNESS/lib.sh"

# names NAME EXPECTED...: the devices that NAME.log mentions, in order, must be just these.
names() {
	local found
	found=$(grep -oE 'vb_[a-z]+[0-9]+' "$1.log" | uniq | xargs)
	[[ $found == "${*:2}" ]] || fail "$1 named: $found"
}

three=(--device roce --device roce --device iwarp)
run devices "${three[@]}" -- ibv_devices
names devices vb_roce0 vb_roce1 vb_iwarp0
verbatim doctor "${three[@]}" >doctor.log 2>&1 || true
names doctor vb_roce0 vb_roce1 vb_iwarp0

# A run inside a run inherits the devices, unless it names its own.
run inherited "${three[@]}" -- verbatim run -- ibv_devices
names inherited vb_roce0 vb_roce1 vb_iwarp0
run replaced "${three[@]}" -- verbatim run --device iwarp -- ibv_devices
names replaced vb_iwarp0
(
	eval "$(verbatim env "${three[@]}" | grep -zo "export VERBATIM_DEVICE='[^']*';" | tr -d '\0')"
	run exported ibv_devices
)
names exported vb_roce0 vb_roce1 vb_iwarp0

# A device has the same GUID alone and among others.
run alone --device iwarp -- ibv_devices
expect devices "^$(grep vb_iwarp0 alone.log)\$"

many=()
for _ in {1..8}; do many+=(--device roce --device ib --device roce --device iwarp); done
run many "${many[@]}" -- ibv_devices
(($(awk '/vb_/ { print $2 }' many.log | sort -u | wc -l) == 32)) || fail "32 GUIDs were expected"
run_failing too_many "${many[@]}" --device roce -- true
expect too_many '--device names too many devices: a process can have 32, counting each port$'

run info ibv_devinfo -v
names info vb_roce0 vb_roce1 vb_iwarp0 vb_ib0 vb_iwarp1 vb_ib1
(($(grep -c PORT_ACTIVE\ \( info.log) == 6)) || fail "not every port is active"
run limited --limit max_qp=64 -- ibv_devinfo -v
(($(grep -cE 'max_qp:\s+64$' limited.log) == 6)) || fail "not every device has the limit"

# shellcheck disable=SC2016 # it is the inner shell's variable
run files sh -c 'cd /sys/class; echo /dev/infiniband/*
	for n in 0 1 2 3 4 5; do cat infiniband_verbs/uverbs$n/ibdev; done
	cat infiniband_mad/umad[01]/ibdev infiniband_mad/issm[01]/ibdev'
names files vb_roce0 vb_roce1 vb_iwarp0 vb_ib0 vb_iwarp1 vb_ib1 vb_ib0 vb_ib1 vb_ib0 vb_ib1
[[ $(head -n 1 files.log | sed 's|/dev/infiniband/||g') == \
	'issm0 issm1 rdma_cm umad0 umad1 uverbs0 uverbs1 uverbs2 uverbs3 uverbs4 uverbs5' ]] ||
	fail "/dev/infiniband has other files"
run numbers stat -c '%n %T' /dev/infiniband/{uverbs5,umad1,issm1}
expect numbers 'uverbs5 c5$'
expect numbers 'umad1 1$'
expect numbers 'issm1 41$'

run ibstat ibstat
names ibstat vb_ib0 vb_ib1 vb_roce0 vb_roce1
for device in vb_ib0 vb_ib1; do
	run node smpquery -C "$device" -D nodeinfo 0
	run guid ibstat -p "$device"
	expect node "^PortGuid:\.*$(<guid.log)\$"
done
run subnet ibhosts
(($(wc -l <subnet.log) == 2)) || fail "the subnet should have two adapters"

pair tcp 18515 ibv_rc_pingpong -d vb_roce0 -g 0 -n 100 -c --- \
	ibv_rc_pingpong -d vb_roce1 -g 0 -n 100 -c 127.0.0.1
expect client '^100 iters in'
reject server 'invalid data'
pair tcp 18515 ibv_rc_pingpong -d vb_ib1 -n 100 -c --- ibv_rc_pingpong -d vb_ib0 -n 100 -c 127.0.0.1
expect client '^100 iters in'
reject server 'invalid data'

perftest ib_write_bw
expect client 'Device +: vb_roce1'
perftest ib_send_bw -R

# One server's wildcard serves a client on any kind of device.
for kind in roce iwarp ib; do
	start server rping -s -C 3 -V
	WATCHING=server VERBATIM_DEVICE=$kind await_rdma 7174
	run client --device "$kind" -- rping -c -a 127.0.0.1 -C 3 -V -v
	finish server
	expect client 'rdma-ping-2'
done
pair rdma 7471 ucmatose -c 4 --- ucmatose -s 127.0.0.1 -c 4
expect server 'return status 0'
expect client 'return status 0'

# With the first device of a kind removed, the wildcard goes on hearing on the second.
for kind in roce iwarp ib; do
	start server rping -s -C 3 -V
	WATCHING=server VERBATIM_DEVICE=$kind await_rdma 7174
	verbatim fault add "device-removal device=vb_${kind}0" >fault.log
	run client --device "$kind" -- rping -c -a 127.0.0.1 -C 3 -V -v
	finish server
	expect client 'rdma-ping-2'
done
