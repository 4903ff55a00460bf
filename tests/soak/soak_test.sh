#!/usr/bin/env bash
# Sixteen workers exchange checked data over constant reconnects for SOAK_SECONDS, while workers are
# killed and stopped, the hub is killed, and 5% of UDP packets are lost.
# devices: iwarp roce wire ib
# timeout: 7200
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"

[[ -v HOST_ADDR ]] || skip "needs a PID namespace, in which the only hub is its own"
[[ $CONFIG != wire ]] || export VERBATIM_LOSS=5
workers=16
survivors=2 # never killed, so that growth shows in them
seconds=${SOAK_SECONDS:-10}

start_worker() {
	# Niced, or sixteen busy workers would leave this script no time to disturb them.
	PATIENCE=$((seconds + 600)) start "worker$1" \
		nice -n 19 "$BUILD/tests/programs/soak_worker" "$1" "$workers"
	await_output "worker$1" '^listening'
}

kill_worker() {
	stop "worker$1" KILL
	reject "worker$1" 'soak_worker:|Sanitizer'
	start_worker "$1"
}

disturb() {
	local rank=$((survivors + RANDOM % (workers - survivors))) pid
	case $((RANDOM % 10)) in
	0) pkill -KILL --ns $$ --nslist pid --exact verbatim-hub || true ;;
	[1-4]) kill_worker "$rank" ;;
	*)
		pid=$(pid_of "worker$rank") || fail "worker$rank has ended"
		kill -STOP "$pid"
		sleep "0.$((RANDOM % 4))"
		kill -CONT "$pid"
		;;
	esac
	sleep 0.1
}

# With the disturbances over, new connections must work again for everyone.
await_service() {
	local rank served=()
	for ((rank = 0; rank < workers; rank++)); do
		served[rank]=$(grep -c '^served' "worker$rank.log" || true)
		kill -USR1 "$(pid_of "worker$rank")" || fail "worker$rank has ended"
	done
	for ((rank = 0; rank < workers; rank++)); do
		await_output "worker$rank" "^served $((served[rank] + 1))$"
	done
}

# Prints the survivors' descriptors and their resident KiB, shared memory aside.
footprint() {
	local rank pid descriptors=() kib=0
	for ((rank = 0; rank < survivors; rank++)); do
		pid=$(pid_of "worker$rank")
		descriptors+=("/proc/$pid/fd"/*)
		kib=$((kib + $(awk '/^RssAnon/ { print $2 }' "/proc/$pid/status")))
	done
	echo "${#descriptors[@]} $kib"
}

disturb_for() {
	local end=$((SECONDS + $1))
	while ((SECONDS < end)); do
		disturb
	done
	await_service
}

for ((rank = 0; rank < workers; rank++)); do
	start_worker "$rank"
done
disturb_for $((seconds / 4))
read -r early_descriptors early_kib < <(footprint)
disturb_for $((seconds - seconds / 4))
read -r descriptors kib < <(footprint)

# The slack is what the connections open at any one moment may hold.
echo "descriptors: $early_descriptors, then $descriptors; KiB: $early_kib, then $kib"
((descriptors <= early_descriptors + 100)) || fail "descriptors leak"
((kib <= early_kib + 16384)) || fail "memory leaks"

for ((rank = 0; rank < workers; rank++)); do
	kill -TERM "$(pid_of "worker$rank")"
done
for ((rank = 0; rank < workers; rank++)); do
	finish "worker$rank"
done
echo "worker 0: $(tail -n 1 worker0.log)"
