# shellcheck shell=bash
# The benchmark's engine; bench/run starts it in a sandbox. Each file in rows/ calls:
#
#   table TITLE
#   measure NAME UNIT COMMAND...                  COMMAND's last line of output is the figure
#   row MEASURE TITLE [TARGET]                    a figure alone; TARGET is as in '<= 8'
#   row MEASURE TITLE TARGET PEER PEER_TITLE      its ratio to a peer's; TARGET may be ''
#
# A ratio is that of the median round. A TARGET as in '<= 1.4 best' compares each side's best round
# instead, and may have '-' for its number.
#
# A row goes by the name of its MEASURE. programs.sh has the commands that rows share.
# shellcheck source=programs.sh
. "$TOP/bench/programs.sh"

declare -A unit_of=() command_of=() samples=()
rows=() patterns=() schedule=()
rounds='' alone=false verbose=false failures=0

table() {
	current_table=$1
}

measure() {
	unit_of[$1]=$2
	command_of[$1]=$(printf '%q ' "${@:3}")
}

is_wanted() {
	local pattern
	for pattern in "${patterns[@]}"; do
		# shellcheck disable=SC2053
		[[ $1 != $pattern ]] || return 0
	done
	return 1
}

row() {
	local name
	is_wanted "$1" || return 0
	if $alone && (($# > 3)); then
		[[ ${rows[*]} != *"|$1|"* ]] || return 0
		set -- "$1" "$2"
	fi
	rows+=("$current_table|$1|$2|${3:-}|${4:-}|${5:-}")
	for name in "$1" ${4:+"$4"}; do
		[[ " ${schedule[*]} " == *" $name "* ]] || schedule+=("$name")
	done
}

# sample LINE: runs a measuring command, and sets `figure` to its result, or to "-" if it fails.
sample() {
	local status
	rm -f ./*.log
	set +e
	(
		set -e
		trap 'end_test >&2' EXIT
		eval "$1"
	) >sample.out
	status=$?
	set -e
	! $verbose || cat sample.out >&2
	figure=$(tail -n 1 sample.out)
	if ((status != 0)) || [[ ! $figure =~ ^[0-9.e+-]*[1-9][0-9.e+-]*$ ]]; then
		echo "bench: no figure from: $1" >&2
		figure=-
		failures=$((failures + 1))
	fi
}

run_rounds() {
	local round name
	for ((round = 1; round <= rounds; round++)); do
		sample 'bare cache-line'
		echo "Round $round of $rounds: a cache line crosses between the cores in $figure µs" >&2
		cache_lines+=" $figure"
		for name in "${schedule[@]}"; do
			sample "${command_of[$name]}"
			samples[$name]+=" $figure"
			printf '  %-24s %12s %s\t(cache line now %s µs)\n' "$name" "$figure" \
				"${unit_of[$name]}" "$(bare cache-line)" >&2
		done
	done
}

print_tables() {
	local entry name peer
	echo
	describe_machine
	echo "$rounds rounds. A cache line took, by round, in µs:$cache_lines."
	for entry in "${rows[@]}"; do
		IFS='|' read -r _ name _ _ peer _ <<<"$entry"
		echo "$entry|${unit_of[$name]}|${samples[$name]}|${peer:+${samples[$peer]}}"
	done | awk -F'|' -f "$TOP/bench/tables.awk"
}

# One line a message size: the size, then each curve's latency, then each curve's bandwidth.
sweep() {
	local size line curve
	for size in 8 64 512 4096 32768 262144 1048576; do
		echo "Plots: $size bytes" >&2
		line=$size
		for curve in {'verbs '{shm,wire,iwarp}' ib_send','ucx '{shm,tcp}' tag'}_lat \
			{'verbs '{shm,wire,iwarp}' ib_send','ucx '{shm,tcp}' tag'}_bw; do
			sample "$curve $size"
			line+=" $figure"
		done
		echo "$line" >&3
	done
}

listing=false
while (($#)); do
	case $1 in
	--list) listing=true ;;
	--rounds) rounds=${2:?--rounds needs a number} && shift ;;
	--alone) alone=true ;;
	--verbose) verbose=true ;;
	-*) fail "no option $1; choose from: --list --rounds --alone --verbose --help" ;;
	*) patterns+=("$1") ;;
	esac
	shift
done
((${#patterns[@]})) || patterns=('*') rounds=${rounds:-5}
: "${rounds:=1}"

for file in "$TOP"/bench/rows/*.sh; do
	# shellcheck source=/dev/null
	. "$file"
done
if $listing; then
	printf '%s\n' "${rows[@]}" | awk -F'|' '!seen[$2]++ { printf "%-28s %s\n", $2, $3 }'
	exit
fi
((${#rows[@]})) || is_wanted plots || fail "no such row; --list names them"

trap - ERR EXIT
if ((${#rows[@]})); then
	run_rounds
	print_tables
fi
if is_wanted plots; then
	sweep
fi
((failures == 0))
