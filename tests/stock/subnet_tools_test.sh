#!/bin/bash
# The management tools and real data on a fat tree: under the built-in manager, then under opensm.
# devices: ib
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=subnet.sh
. "$HARNESS/subnet.sh"

lists_the_fabric() {
	run ibstat ibstat
	expect ibstat 'State: Active'
	expect ibstat 'Rate: 100'
	expect ibstat "SM lid: $sm_lid\$"
	expect ibstat 'Port GUID: 0x0276620000002011'
	run ibstatus ibstatus
	expect ibstatus '4: ACTIVE'
	run discover ibnetdiscover
	expect discover "\"host4\" lid $host4 4xEDR"
	run links iblinkinfo
	(($(grep -c 'Active/  *LinkUp' links.log) == 16)) || fail "not 16 active ports"
	run switches ibswitches
	(($(grep -c ^Switch switches.log) == 4)) || fail "not 4 switches"
	run hosts ibhosts
	(($(grep -c ^Ca hosts.log) == 4)) || fail "not 4 hosts"
	run route ibroute "$leaf1"
	expect route "001 : .*'host1'"
	expect route '^8 valid lids'
	run trace ibtracert "$host1" "$host4"
	expect trace 'spine[12]'
	expect trace '^To ca .*"host4"'
}

answers_smps() {
	local query
	while read -r -a query; do
		run smp smpquery "${query[@]:1}"
		expect smp "${query[0]}"
	done <<-END
		\.host4$ nodedesc $host4
		\.leaf1$ -D nodedesc 0,1
		\.host2$ -c nodedesc $leaf1 0,2
		PortGuid:\.+0x0276620000002041 nodeinfo $host4
		LinkSpeedExtActive:\.+25.78 portinfo $leaf1 3
		LinearFdbCap:\.+49152 switchinfo $leaf1
		0:.0xffff pkeys $host4
		0x0276620000002041 guidinfo $host4
		ports:.in..1,.out..3 sl2vl $leaf1 3
		WEIGHT vlarb $leaf1 3
	END
	run sminfo sminfo
	expect sminfo "sm lid $sm_lid .*SMINFO_MASTER"
	run state ibportstate "$leaf1" 3 query
	expect state 'LinkState:\.+Active'
}

answers_queries() {
	run class saquery -c
	expect class 'Class version\.+2'
	run nodes saquery NR
	(($(grep -c 'NodeRecord dump' nodes.log) == 8)) || fail "not 8 node records"
	run node saquery NR "$host4"
	expect node 'NodeDescription\.+host4'
	run port saquery PIR "$leaf1/3"
	expect port 'LinkState:\.+Active'
	run managers saquery -s
	expect managers "EndPortLid\.+$sm_lid\$"
	run links saquery LR
	(($(grep -c 'LinkRecord dump' links.log) == 16)) || fail "not 16 link records"
	run path saquery --src-to-dst "$host1:$host4"
	expect path 'dgid\.+fe80::276:6200:0:2041'
	expect path 'rate\.+0x90'
	run groups saquery -g
	expect groups 'MGID\.+ff12:401b:ffff::ffff:ffff'
}

answers_ping() {
	vb ibping -c 1 -f "$host4" | grep " 1 received"
}

carries_and_counts_data() {
	local sent received
	start pinged --node host4 -- ibping -S
	eventually answers_ping
	run ping ibping -c 20 -f "$host4"
	expect ping '20 packets transmitted, 20 received'
	stop pinged KILL

	run reset perfquery -x -R "$host1" 1
	run reset perfquery -x -R "$host4" 1
	across tcp 18515 ibv_rc_pingpong -n 100 -s 4096
	expect client "remote address: LID $(printf 0x%04x "$host4")"
	sent=$(counter "$host1" 1 PortXmitData) received=$(counter "$host4" 1 PortRcvData)
	((sent > 102400 && sent < 110000 && received > 102400 && received < 110000)) ||
		fail "400 KiB counted as $sent and $received words"
	run basic perfquery "$leaf1" 1
	expect basic 'PortRcvData:\.+[0-9]{6,}'

	pair rdma 7174 --node host4 -- rping -s -C 5 -V --- --node host1 -- rping -c -a 127.0.0.1 -C 5 -V
	across tcp 18515 ib_write_bw -F -n 100
	across rdma 18515 ib_send_lat -F -n 100 -R
	run reset perfquery -x -R "$host4" 1
	across tcp 18515 ib_read_bw -F -n 100
	(($(counter "$host4" 1 PortXmitData) > 100 * 65536 / 4)) || fail "reads went uncounted"
	start qperf --node host4 -- qperf
	await_tcp 19765
	run latency qperf 127.0.0.1 --time 1 rc_lat
	expect latency 'latency +='
	run quit qperf 127.0.0.1 quit
	finish qperf
}

carries_multicast() {
	local group=(mckey -m 239.1.1.1 -b "${HOST_ADDR:-127.0.0.1}")
	start receiver --node host4 -- "${group[@]}"
	await_output receiver 'joined dgid'
	run sender --node host1 -- "${group[@]}" -s
	finish receiver
}

check_everything() {
	host1=$(lid_of host1) host4=$(lid_of host4)
	leaf1=$(vb smpquery -D portinfo 0,1 0 | sed -n 's/^Lid:\.*//p')
	lists_the_fabric
	answers_smps
	answers_queries
	carries_and_counts_data
	carries_multicast
}

hold_subnet --sm builtin
sm_lid=1
check_everything
start_opensm host3 --reassign_lids
sm_lid=$(lid_of host3)
check_everything
stop opensm
stop holder
