#!/usr/bin/env bash
# Rails, pulled cables, partitions and power cuts between the hosts of `verbatim hosts`.
# devices: roce
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=hosts.sh
. "$HARNESS/hosts.sh"

has_rts_qps() {
	[[ $(verbatim status | grep -cE 'RC +RTS ') == "$1" ]]
}

# stream NAME HOST ADDRESS PORT: starts an endless rping from this host to that one.
stream() {
	verbatim on "$2" -- rping -s -p "$4" >"$1-server.log" 2>&1 &
	verbatim wait --port "$4"
	stdbuf -oL rping -c -a "$3" -p "$4" -v >"$1.log" 2>&1 &
	flows "$1"
}

has_grown() {
	(($(stat --format=%s "$1.log") > $2 + 1000))
}

flows() {
	eventually has_grown "$1" "$(stat --format=%s "$1.log")"
}

# port_is HOST DEVICE STATE: as verbs, sysfs and netlink tell a new process.
port_is() {
	[[ $(verbatim on "$1" ibv_devinfo -d "$2") == *"PORT_$3"* &&
	$(verbatim on "$1" cat "/sys/class/infiniband/$2/ports/1/state") == *$3 &&
	$(verbatim on "$1" rdma link show "$2/1") == *"state $3"* ]]
}

reaches_by_tcp() {
	[[ $(timeout "${2:-$PATIENCE}" bash -c "</dev/tcp/$1/9" 2>&1) == *refused* ]]
}

an_address_leads_to_its_rail() {
	stream first host2 host2-eth1 7001
	[[ $(verbatim on host2 rdma resource show qp) == 'link vb_roce1/1 '* ]]
	[[ $(rdma resource show qp) == 'link vb_roce1/1 '* ]]
	[[ $(cat /sys/class/infiniband/vb_roce1/ports/1/gids/*) == *:ffff:0a01:0001 ]]
	[[ $(cat /sys/class/infiniband/vb_roce1/ports/1/gids/* | wc -l) == 1 ]]
	has_rts_qps 2 || fail "status does not span the hosts"
	rping -s -p 7002 -C 1 &
	verbatim wait --port 7002
	rping -c -a 127.0.0.1 -p 7002 -C 1 -V
	ip link add other type veth
	ip address add 10.77.0.1/24 dev other
	ip link set other up
	! rping -s -a 10.77.0.1 -p 7003 2>deviceless.log || fail "that address is on no rail"
	expect deviceless 'No such device'
}

a_cable_fails_one_rail() {
	stream spared host2 host2-eth0 7001
	verbatim on host2 -- stdbuf -oL ibv_asyncwatch -d vb_roce1 >events.log &
	eventually grep -q 'async event FD' events.log
	verbatim fault add port-down host=host2 device=vb_roce1
	port_is host2 vb_roce1 DOWN
	port_is host2 vb_roce0 ACTIVE
	port_is host1 vb_roce1 ACTIVE
	eventually grep -q PORT_ERR events.log
	verbatim fault list >list.log
	expect list '^cluster: fired 1 time: port-down host=host2 device=vb_roce1$'
	flows spared
	verbatim fault clear
	port_is host2 vb_roce1 ACTIVE
	eventually grep -q PORT_ACTIVE events.log
	stream mended host2 host2-eth1 7003
	ip link set eth1 down
	port_is host1 vb_roce1 DOWN
}

a_partition_is_between_two() {
	stream spared host3 host3 7001
	stream hit host2 host2 7002
	verbatim fault add partition host=host2 from=host1
	! reaches_by_tcp host2-eth1 0.3 || fail "TCP crosses the partition"
	! timeout 0.3 rping -c -a host2 -p 7009 >late.log 2>&1 || fail "a newcomer crosses it"
	reject late REJECTED
	local size
	size=$(stat --format=%s hit.log)
	flows spared
	verbatim on host3 -- bash -c "$(declare -f reaches_by_tcp); reaches_by_tcp host2 $PATIENCE"
	! has_grown hit "$size" || fail "RDMA crosses the partition"
	verbatim fault clear
	reaches_by_tcp host2
	stream healed host2 host2 7003
}

nobody_hears_of_a_power_cut() {
	verbatim on host2 -- rping -s >/dev/null &
	verbatim wait --port 7174
	stdbuf -oL rping -c -a host2 -v >victim.log 2>&1 &
	flows victim
	stream spared host3 host3 7001
	verbatim fault add host-down host=host2
	has_rts_qps 3 || fail "host2 still has a process, or host1 has been told"
	! reaches_by_tcp host2 0.3 || fail "host2 answers"
	! verbatim on host2 -- true 2>down.log || fail "host2 runs programs"
	expect down 'host2 is down'
	flows spared
	reject victim DISCONNECT
	stream later host3 host3 7002
}

a_rule_selects_a_host() {
	stream spared host3 host3 7001
	stream hit host2 host2 7002
	verbatim fault add qp-fatal host=host2 >added.log
	[[ $(wc -l <added.log) == 1 ]] || fail "not one process took the rule"
	flows spared
	refuses "there is no host 'host7'" fault add partition host=host1 from=host7
	refuses 'both are host1' fault add partition host=host1 from=HOST1
}

a_bond_fails_over() {
	lab_devices failover
}

a_port_is_a_rail() {
	stream second host2 host2-eth1 7001
	[[ $(verbatim on host2 rdma resource show qp) == 'link vb_roce0/2 '* ]]
	verbatim fault add port-down host=host2 port=1
	[[ $(verbatim on host2 rdma link | cut -d' ' -f2,4 | xargs) == 'vb_roce0/1 DOWN vb_roce0/2 ACTIVE' ]]
	flows second
}

any_device_goes_down() {
	local device
	device=$(ls /sys/class/infiniband)
	verbatim on host2 -- stdbuf -oL ibv_asyncwatch >events.log &
	eventually grep -q 'async event FD' events.log
	verbatim fault add port-down host=host2
	port_is host2 "$device" DOWN
	port_is host1 "$device" ACTIVE
	eventually grep -q PORT_ERR events.log
	verbatim fault clear
	stream mended host2 host2 7001
}

infiniband_is_partitioned() {
	local size
	stream spared host3 host3 7001
	stream hit host2 host2 7002
	verbatim fault add partition host=host2 from=host1
	flows spared
	size=$(stat --format=%s hit.log)
	flows spared
	! has_grown hit "$size" || fail "RDMA crosses the partition"
}

is_down() {
	! verbatim on "$1" -- true
}

rules_have_their_times() {
	port_is host1 vb_roce0 DOWN
	eventually port_is host2 vb_roce0 ACTIVE
	eventually is_down host3
}

scenes 3 --device roce,count=2 -- an_address_leads_to_its_rail a_cable_fails_one_rail \
	a_partition_is_between_two nobody_hears_of_a_power_cut a_rule_selects_a_host a_bond_fails_over
scenes 2 --device roce,ports=2 -- a_port_is_a_rail
scenes 2 --device iwarp -- any_device_goes_down
scenes 3 --device ib -- any_device_goes_down infiniband_is_partitioned
scenes 3 --fault 'port-down host=host1; port-down host=host2 for=200ms' \
	--fault 'host-down host=host3 after=300ms' -- rules_have_their_times
expect rules_have_their_times 'fired 1 time: host-down'
exits 3 never -- verbatim hosts 2 --fault 'partition host=host1 from=host2 after=1min' -- true
refuses 'is a rule for .verbatim hosts' run --fault 'host-down host=host1' -- true
refuses 'is a rule for .verbatim hosts' fault add host-down host=host1

echo "The manual's transfer loses a rail, and no byte."
run example -- verbatim hosts 2 --device roce,count=2 -- "$TOP/examples/failover.sh" \
	"$BUILD/examples/two_rails"
expect example '^vb_roce1: transport retry counter exceeded'
expect example '^vb_roce1: [1-9][0-9]* chunks'
expect example '^the copy is whole'
