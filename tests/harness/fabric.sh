# shellcheck shell=bash
# Helpers for shell tests of hubs and networks, on top of lib.sh.

[[ -n ${HOST_ADDR:-} ]] || skip "needs namespaces, to have the hubs and the network to itself"

# shellcheck disable=SC2034 # for the tests
BUILD_ID=$(sed -n 's/.* = "\(.*\)";/\1/p' "$BUILD/build_id.c")

# The living hubs, oldest first; fails if there are none. A hub leads its session. The tracer that
# LeakSanitizer starts at exit has the same name but does not, and a hub that loses it spins for ever.
hubs() {
	ps -C verbatim-hub --sort=start_time,pid -o pid=,sid=,state= |
		awk '$1 == $2 && $3 != "Z" { print $1; found = 1 } END { exit !found }'
}

newest_hub() {
	hubs | tail -n 1
}

# Waits for there to be a hub. One that is about to exit anyway may go before the signal comes.
kill_hubs() {
	eventually kill_present_hubs
}

kill_present_hubs() {
	local doomed
	mapfile -t doomed < <(hubs)
	kill -KILL "${doomed[@]}"
}

no_hub() {
	! hubs
}

has_grown() {
	(($(stat --format=%s "$1.log") > $2 + 1000))
}

# await_traffic NAME...: waits until each started `rping -v` has printed more.
await_traffic() {
	local name
	for name; do
		eventually has_grown "$name" "$(stat --format=%s "$name.log")"
	done
}

# await_listener PORT [COMMAND...]: waits for an rdma_cm listener, through a command such as nsenter.
await_listener() {
	"${@:2}" verbatim wait --port "$1" --timeout "$PATIENCE" || fail "nothing listened on port $1"
}

# as_user VARIABLE UID: sets an array to the command that runs another as that user.
as_user() {
	local -n command=$1
	command+=(setpriv "--reuid=$2" "--regid=$2" --clear-groups)
}

has_own_network() {
	[[ $(readlink "/proc/$1/ns/net") != "$(readlink /proc/self/ns/net)" ]]
}

# new_host NAME: makes a network namespace, and an array NAME with the command that enters it.
new_host() {
	local -n enter=$1
	unshare --net sleep infinity &
	job_pid[$1]=$!
	eventually has_own_network $!
	enter=(nsenter "--net=/proc/${job_pid[$1]}/ns/net")
	"${enter[@]}" ip link set lo up
}

# two_hosts: the hosts `left` and `right`, whose eth0 are joined, as 10.5.0.N, fd05::N and fe80::N.
two_hosts() {
	local host number=0
	new_host left
	new_host right
	ip link add eth0 netns "${job_pid[left]}" type veth peer name eth0 netns "${job_pid[right]}"
	for host in left right; do
		number=$((number + 1))
		nsenter "--net=/proc/${job_pid[$host]}/ns/net" ip -batch - <<-END
			link set eth0 up
			address add 10.5.0.$number/24 dev eth0
			address add fd05::$number/64 dev eth0 nodad
			address add fe80::$number/64 dev eth0 nodad
			route add default dev eth0
		END
	done
}
