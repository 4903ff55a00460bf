# shellcheck shell=bash disable=SC2034,SC2154
# Both sides load the same file beforehand, with no manager, and may use both cores.

# seconds_of COMMAND...
seconds_of() {
	local begin=$EPOCHREALTIME
	on_both_cores "$@" >timed.log 2>&1 || fail "$* exited with $?"
	awk "BEGIN { print $EPOCHREALTIME - $begin }"
}

write_fat_tree() {
	awk -v hosts="$1" -f "$TOP/bench/fat_tree.awk" >fat-tree.topo
}

# background COMMAND...: a server that may use both cores.
background() {
	timeout "$PATIENCE" taskset -c "${cores[0]},${cores[1]}" "$@" >server.log 2>&1 &
	job_pid[server]=$!
}

# manage verbatim|ibsim opensm|ibnetdiscover
manage() {
	local launcher=(ibsim-run) line=("$2") success='"host1000"'
	export PATH=$PATH:/usr/sbin OSM_CACHE_DIR=$PWD OSM_TMP_DIR=$PWD
	rm -f guid2* neighbors
	write_fat_tree 1000
	if [[ $1 == ibsim ]]; then
		background stdbuf -oL ibsim -n -s -N 2048 -S 256 -P 16384 fat-tree.topo
		await_output server 'simulator ready'
	else
		launcher=(verbatim run --device ib --fabric "bench$BASHPID")
		background "${launcher[@]}" --sm none --topology fat-tree.topo -- \
			sh -c 'echo ready && exec sleep 1000'
		await_output server ready
		launcher+=(--)
	fi
	[[ $2 != opensm ]] || line+=(-o -F /dev/null -f stdout) success='SUBNET UP'
	seconds_of "${launcher[@]}" "${line[@]}"
	expect timed "$success"
}

# large_subnet time|memory: until the last of 10,000 adapters is active; the hub's peak.
large_subnet() {
	local launcher=(verbatim run --device ib --fabric "bench$BASHPID" --topology fat-tree.topo)
	write_fat_tree 10000
	if [[ $1 == time ]]; then
		seconds_of "${launcher[@]}" --node host10000 -- ibstat
		expect timed 'State: Active'
	else
		# shellcheck disable=SC2016
		"${launcher[@]}" -- sh -c 'cat "/proc/$(pgrep --newest --exact verbatim-hub)/status"' |
			awk '/^VmHWM/ { print $2 / 1024 }'
	fi
}

table "vb_ib0 and its subnet"

measure ib-opensm s manage verbatim opensm
measure ibsim-opensm s manage ibsim opensm
measure ib-discover s manage verbatim ibnetdiscover
measure ibsim-discover s manage ibsim ibnetdiscover
row ib-opensm "opensm -o, 1,000 adapters" '<= 1' ibsim-opensm ibsim
row ib-discover "ibnetdiscover, 1,000 adapters" '<= 0.5' ibsim-discover ibsim

measure ib-large-time s large_subnet time
measure ib-large-memory MiB large_subnet memory
row ib-large-time "Loading and routing 10,000 adapters"
row ib-large-memory "The hub's memory for them"

measure ib-send-lat µs verbs ib ib_send_lat 8
measure roce-send-lat µs verbs shm ib_send_lat 8
measure ib-send-bw GB/s verbs ib ib_send_bw 1048576
measure roce-send-bw GB/s verbs shm ib_send_bw 1048576
row ib-send-lat "ib_send_lat, 8 B" '<= 1.1' roce-send-lat vb_roce0
row ib-send-bw "ib_send_bw, 1 MiB" '>= 0.9' roce-send-bw vb_roce0
