# shellcheck shell=bash
# Helpers for tests of vb_ib0 on examples/fat-tree.topo. Source it after lib.sh.
PATH=$PATH:/usr/sbin
FAT_TREE=$TOP/examples/fat-tree.topo
export OSM_CACHE_DIR=$PWD OSM_TMP_DIR=$PWD

# opensm's receiver may free a request while its sender is still returning from write(). That is
# harmless, but AddressSanitizer checks the buffer after the call.
echo interceptor_name:write >opensm.supp
OPENSM=(env "ASAN_OPTIONS=detect_leaks=0:verify_asan_link_order=0:suppressions=$PWD/opensm.supp" opensm)

# hold_subnet [OPTION...]: builds the subnet, and keeps it until `stop holder`.
hold_subnet() {
	PATIENCE=1000 start holder --topology "$FAT_TREE" "$@" -- sh -c 'echo held && exec sleep 1000'
	await_output holder held
}

# start_opensm NODE [OPTION...]: it never sweeps unasked, so only traps can tell it of changes.
start_opensm() {
	touch opensm.conf
	: >sm.log
	PATIENCE=1000 start opensm --node "$1" -- \
		"${OPENSM[@]}" -F opensm.conf -f "$PWD/sm.log" -d2 --sweep 0 "${@:2}"
	await_output sm 'SUBNET UP'
}

# lid_of NODE
lid_of() {
	vb --node "$1" -- ibstat vb_ib0 1 | awk '/^Base lid/ { print $3 }'
}

# port_is NODE STATE
port_is() {
	vb --node "$1" -- ibstat vb_ib0 1 | grep -x "State: $2"
}

# across tcp|rdma PORT COMMAND...: as twins, with the server on host4 and the client on host1.
across() {
	pair "$1" "$2" --node host4 -- "${@:3}" --- --node host1 -- "${@:3}" 127.0.0.1
}

# counter LID PORT NAME: one of the extended counters, as host2 reads it.
counter() {
	vb --node host2 -- perfquery -x "$1" "$2" | sed -n "s/^$3:\.*//p"
}

# uplink_to LID: the port by which leaf1 forwards to it.
uplink_to() {
	vb --node host2 -- ibroute -D 0,1 "$1" "$1" | awk '/^0x/ { print $2 + 0 }'
}
