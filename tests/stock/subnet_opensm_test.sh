#!/bin/bash
# opensm brings up a subnet that has no manager, and what it decides is what data obeys.
# devices: ib
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=subnet.sh
. "$HARNESS/subnet.sh"

ping_from() {
	"$1" client --node "$2" -- rping -c -a 127.0.0.1 -C 3 -V
}

routes_by() {
	[[ $(uplink_to "$1") == "$2" ]]
}

hold_subnet --sm none
run waiting ibstat
expect waiting 'State: Initializing'
expect waiting 'Base lid: 0'
expect waiting 'another run built its subnet with --sm none.*--fabric'
run knowing --sm none -- ibstat
reject knowing verbatim:
run discover ibnetdiscover
expect discover '"host4" lid 0'
start events --node host4 -- ibv_asyncwatch
await_output events 'async event FD'

echo '0x0276620000002041 0x0046 0x0046' >guid2lid
cat >partitions.conf <<'END'
Default=0x7fff, ipoib : ALL=limited, SELF=full, 0x0276620000002011=full ;
Storage=0x0005 : 0x0276620000002011=full, 0x0276620000002041=full ;
END
start_opensm host3 --Pconfig partitions.conf
reject sm ERR
for event in PORT_ACTIVE LID_CHANGE PKEY_CHANGE SM_CHANGE CLIENT_REREGISTER; do
	await_output events "IBV_EVENT_$event"
done
[[ $(lid_of host4) == 70 ]] || fail "opensm's LID is not in force"
run keys --node host4 -- cat /sys/class/infiniband/vb_ib0/ports/1/pkeys/{0,1}
expect keys 0x7fff
expect keys 0x8005
reject keys verbatim:

# host2 and host4 are both limited members, so they have no path, and data finds none either.
start server --node host4 -- rping -s -P -V
await_rdma 7174
ping_from run host1
ping_from run_failing host2
expect client ROUTE_ERROR
start receiver --node host4 -- ib_write_bw -F -n 10
await_tcp 18515
run_failing writer --node host2 -- ib_write_bw -F -n 10 -u 8 127.0.0.1
expect writer 'status 12'
unset 'job_pid[receiver]'

# A trap makes opensm reroute.
used=$(uplink_to 70)
verbatim link down leaf1 "$used"
eventually routes_by 70 $((7 - used))
eventually vb --node host1 -- rping -c -a 127.0.0.1 -C 3 -V
verbatim link down host4 1
await_output events IBV_EVENT_PORT_ERR
verbatim link up host4 1
eventually port_is host4 Active

# The built-in manager does not come back.
stop opensm
run orphaned ibstat
expect orphaned 'manager took over and has exited.*--fabric'
verbatim link down host2 1
verbatim link up host2 1
port_is host2 Initializing
port_is host1 Active
stop server
stop events
stop holder

# An M_Key locks out those who lack it.
hold_subnet --sm builtin
printf 'm_key 0x1234\nm_key_protection_level 2\n' >opensm.conf
start_opensm host1
run_failing locked smpquery -t 20 -D nodeinfo 0,1
run unlocked smpquery -y 0x1234 -D nodeinfo 0,1
stop opensm
stop holder
