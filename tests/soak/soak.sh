# shellcheck shell=bash
# Sixteen workers exchange checked data over constant reconnects for SOAK_SECONDS, while workers are
# killed and stopped, hubs are killed, and packets are lost. programs/soak_worker.c checks the data.
#
# A test defines `place_worker RANK`, which sets the array `wrapper` to the command that leads that
# worker's, fills `addresses`, and calls `soak`.
# shellcheck source=fabric.sh
. "$HARNESS/fabric.sh"

workers=16
survivors=4 # never killed, so that their connections must last, and growth shows in them
seconds=${SOAK_SECONDS:-10}
PATIENCE=240 # a disconnect from a dead peer takes the CM's whole 77 s
addresses=() wrapper=() pids=()
declare -A signals_sent=() times=() footprint=() first_footprint=()
# What may differ between two rests: tables that grow to a peak, and connections in time-wait.
declare -A slack=([descriptors]=0 [links]=0 [heap_bytes]=$((128 << 10))
	[hub_descriptors]=0 [hub_kib]=1024)

# Blocks in that cache would count as in use.
export GLIBC_TUNABLES=glibc.malloc.tcache_count=0

start_worker() {
	place_worker "$1"
	# Niced, or sixteen busy workers would leave this script no time to disturb them.
	VERBATIM_HEAP=malloc PATIENCE=$((seconds + 600)) start "worker$1" "${wrapper[@]}" nice -n 10 \
		"$BUILD/tests/programs/soak_worker" "$1" "$survivors" "${addresses[@]}" >/dev/null
	await_output "worker$1" '^listening'
	pids[$1]=$(pid_of "worker$1")
	signals_sent[$1.USR1]=0 signals_sent[$1.USR2]=0
}

# signal SIGNAL RANK...
signal() {
	local rank
	for rank in "${@:2}"; do
		kill "-$1" "${pids[rank]}" || fail "worker$rank has ended"
	done
}

# ask SIGNAL ANSWER RANK...: signals the workers, and waits until each has answered.
ask() {
	local rank
	signal "$1" "${@:3}"
	for rank in "${@:3}"; do
		await_output "worker$rank" "^$2 $((++signals_sent[$rank.$1]))\\b"
	done
}

expect_no_complaint() {
	! grep -avE '^(listening|served |resting |[0-9]+ connections |verbatim: .*(seed|fired) [0-9])' "$1.log" ||
		fail "$1 complained"
}

end_workers() {
	local rank
	signal TERM "$@"
	for rank; do
		finish "worker$rank"
		expect_no_complaint "worker$rank"
	done
}

kill_worker() {
	local rank=$((survivors + RANDOM % (workers - survivors)))
	stop "worker$rank" KILL
	expect_no_complaint "worker$rank"
	start_worker "$rank"
}

stop_worker() {
	local rank=$((RANDOM % workers))
	signal STOP "$rank"
	sleep "0.$((RANDOM % 4))"
	signal CONT "$rank"
}

# The only hubs in this PID namespace are the test's own.
kill_any_hubs() {
	[[ $CONFIG == iwarp ]] || kill_hubs
}

# A socket that closed now, with no hub to hold it, would renumber those of a shared port.
kill_hubs_and_worker() {
	kill_any_hubs
	kill_worker
}

# disturb SECONDS ACTION...: each action once, then at random. New connections must work afterwards.
disturb() {
	local end=$((SECONDS + $1)) actions=("${@:2}") turn action
	for ((turn = 0; turn < ${#actions[@]} || SECONDS < end; turn++)); do
		action=${actions[turn < ${#actions[@]} ? turn : RANDOM % ${#actions[@]}]}
		"$action"
		times[$action]=$((${times[$action]:-0} + 1))
		sleep "0.$((RANDOM % 2))$((RANDOM % 10))"
	done
	ask USR1 served "${everyone[@]}"
}

descriptors_of() {
	local entries=("/proc/$1/fd"/*)
	echo "${#entries[@]}"
}

# add KIND COMMAND...: adds the number that the command prints to the footprint.
add() {
	footprint[$1]=$((footprint[$1] + $("${@:2}" || true)))
}

# shellcheck disable=SC2016 # the programs are awk's
measure() {
	local rank hub
	ask USR2 resting "${lasting[@]}"
	footprint=([descriptors]=0 [links]=0 [heap_bytes]=0 [hub_descriptors]=0 [hub_kib]=0)
	for rank in "${lasting[@]}"; do
		add descriptors descriptors_of "${pids[rank]}"
		add links grep -c verbatim-link "/proc/${pids[rank]}/maps"
		add heap_bytes awk '/^resting/ { last = $3 } END { print last }' "worker$rank.log"
	done
	for hub in $(hubs || true); do
		add hub_descriptors descriptors_of "$hub"
		add hub_kib awk '/^RssAnon/ { print $2 }' "/proc/$hub/status"
	done
}

# Leaves only the survivors, with nothing but their lasting connections.
rest() {
	ask USR2 resting "${everyone[@]}"
	end_workers "${mortal[@]}"
}

growth() {
	local kind
	for kind in "${!slack[@]}"; do
		if ((footprint[$kind] > first_footprint[$kind] + slack[$kind])); then
			echo "$kind grew from ${first_footprint[$kind]} to ${footprint[$kind]}"
		fi
	done
}

# What the last connections held takes a while to be let go.
expect_no_growth() {
	local deadline=$((SECONDS + PATIENCE))
	measure
	while [[ -n $(growth) ]]; do
		((SECONDS < deadline)) || fail "$(growth)"
		sleep 0.5
		measure
	done
}

start_workers() {
	local rank
	for rank; do
		start_worker "$rank"
	done
}

soak() {
	local kind
	mapfile -t everyone < <(seq 0 $((workers - 1)))
	lasting=("${everyone[@]:0:survivors}") mortal=("${everyone[@]:survivors}")

	start_workers "${everyone[@]}"
	ask USR1 served "${everyone[@]}"
	rest
	sleep 1
	measure
	for kind in "${!footprint[@]}"; do
		first_footprint[$kind]=${footprint[$kind]}
	done

	start_workers "${mortal[@]}"
	ask USR1 served "${lasting[@]}"
	disturb $((seconds / 2)) kill_hubs_and_worker kill_any_hubs kill_worker kill_worker \
		stop_worker stop_worker
	# One hub sees out the second half, so that growth shows in it too.
	disturb $((seconds - seconds / 2)) kill_worker stop_worker
	rest
	expect_no_growth
	end_workers "${lasting[@]}"

	for kind in "${!times[@]}"; do
		echo "$kind: ${times[$kind]} times"
	done
	for kind in "${!footprint[@]}"; do
		echo "$kind: ${first_footprint[$kind]}, then ${footprint[$kind]}"
	done
	echo "worker 0: $(tail -n 1 worker0.log)"
}
