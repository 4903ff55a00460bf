#!/bin/bash
# Cables are pulled under a running RC connection, and the hub is killed under one.
# devices: ib
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=fabric.sh
. "$HARNESS/fabric.sh"
# shellcheck source=subnet.sh
. "$HARNESS/subnet.sh"

has_sent_more_than() {
	(($(counter "$1" "$2" PortXmitPkts) > $3 + 1000))
}

# await_packets LID PORT
await_packets() {
	eventually has_sent_more_than "$1" "$2" "$(counter "$1" "$2" PortXmitPkts)"
}

# stream PROGRAM [OPTION...]: from host1 to host4, until it is stopped or fails.
stream() {
	start server --node host4 -- "$@" -F -s 64 -D 1000
	await_tcp 18515
	start client --node host1 -- "$@" -F -s 64 -D 1000 127.0.0.1
	await_packets "$host1" 1
}

end_stream() {
	await_output client 'status 12' # retry exceeded
	wait "${job_pid[client]}" || true
	pkill -KILL --parent "${job_pid[server]}" || true
	wait "${job_pid[server]}" 2>/dev/null || true
	unset 'job_pid[client]' 'job_pid[server]'
}

hold_subnet --sm builtin
host1=$(lid_of host1) host4=$(lid_of host4) leaf1=3

stream ib_write_bw -u 17
used=$(uplink_to "$host4")
await_packets $leaf1 "$used"
verbatim link down leaf1 "$used"
await_packets $leaf1 $((7 - used))
run downed --node host2 -- perfquery $leaf1 "$used"
expect downed 'LinkDownedCounter:\.+1$'

# An outage within the retries, here made by a management tool.
run disable --node host2 -- ibportstate $leaf1 1 disable
port_is host1 Down
run enable --node host2 -- ibportstate $leaf1 1 enable
await_packets "$host1" 1

kill -KILL "$(hubs)"
eventually vb --topology "$FAT_TREE" -- true
await_packets "$host1" 1
reject client 'status'

verbatim link down host4 1
end_stream
stop holder

hold_subnet --sm builtin
# News from the subnet does not end an outage that a rule has made.
start outage --node host3 -- "$BUILD/tests/programs/lab_witness" watch 'port error' 2
await_output outage connected
verbatim fault add port-down >added.log
verbatim link down leaf2 4
verbatim link up leaf2 4
verbatim status >status.log
expect status 'port down'
stop outage

stream ib_read_bw -u 12
verbatim link down leaf1 3
verbatim link down leaf1 4
end_stream
port_is host1 Active
stop holder
