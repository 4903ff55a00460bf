#!/usr/bin/env bash
# iproute2's rdma, which asks over netlink, sees the devices and what running programs have on them.
# devices: mixed
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=fabric.sh
. "$HARNESS/fabric.sh"

# holds EXPRESSION ARG...: whether Python finds it true of `all`, which is rdma's answer in JSON.
holds() {
	vb rdma --json "${@:2}" >answer.log
	python3 -c "import json; all = json.load(open('answer.log')); assert $1, all"
}

# lines COUNT REGEX ARG...
lines() {
	run rdma rdma "${@:3}"
	[[ $(grep -cE -- "$2" rdma.log || true) == "$1" ]] || fail "rdma ${*:3} does not have $1 of: $2"
}

echo "Devices and ports are those that verbs and sysfs show."
holds "[d['ifname'] for d in all] == 'vb_roce0 vb_roce1 vb_iwarp0 vb_ib0 vb_iwarp1 vb_ib1'.split()" dev
lines 1 "node_guid $(vb cat /sys/class/infiniband/vb_roce1/node_guid) " dev show vb_roce1
lines 2 'node_type rnic' dev
lines 6 'state ACTIVE physical_state LINK_UP' link
lines 4 'netdev ' link
holds "all[0]['lid'] == $(vb cat /sys/class/infiniband/vb_ib0/ports/1/lid)" link show vb_ib0/1
lines 1 '^netns shared' system
run named --device roce,count=2,name=rail -- rdma link
expect named '^link rail1/1 '
lines 6 ' qp 0 ' resource
run_failing rename rdma dev set vb_roce0 name other
expect rename 'not supported'

echo "Resources are those of every process."
start server rping -s -p 7001
await_listener 7001
start client rping -c -a 127.0.0.1 -p 7001 -v
await_traffic client
lines 1 'vb_roce0: pd [0-9]+ cq 2 qp 2 cm_id 3 mr [0-9]+ ctx 2 srq 0' resource
lines 2 'type RC state RTS .* comm rping' resource show qp
qpn=$(sed -nE '1s/.* lqpn ([0-9]+) .*/\1/p' rdma.log)
lines 1 "rqpn $qpn " resource show qp
lines 1 "lqpn $qpn " resource show qp link vb_roce0/1 lqpn "$qpn"
lines 1 " pid $(pid_of client) " resource show qp
lines 2 'cqe 32 users 2' resource show cq
lines 5 'state LISTEN .* src-addr 0.0.0.0:7001' resource show cm_id # iWARP has one socket
lines 1 'state CONNECT .* dst-addr 127.0.0.1:7001' resource show cm_id
pdn=$(vb rdma resource show mr | sed -nE '1s/.* pdn ([0-9]+) .*/\1/p')
lines 1 "pdn $pdn users [1-9]" resource show pd
holds "all[0]['sent_pkts'] > 0 and all[0]['rcvd_pkts'] > 0" statistic show link vb_roce0/1
holds "all[0]['sent_pkts'] == 0" statistic show link vb_roce1/1
stop client KILL
await_output server DISCONNECT

echo "A list may be larger than the socket."
start crowd "$BUILD/tests/programs/lab_devices" crowd 8000
await_output crowd ready
lines 8000 'type UD state RESET' resource show qp
