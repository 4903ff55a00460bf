# shellcheck shell=bash
# Helpers for shell tests. A test begins:
#
#   # devices: iwarp roce wire ib
#   # shellcheck source=lib.sh
#   . "$HARNESS/lib.sh"
#
# and fails at its first failing command, printing every log. It runs in an empty folder, with
# `verbatim` on PATH and these variables: CONFIG (iwarp, roce, wire, ib, mixed or none), DEVICE
# (vb_roce0 and so on), TOP, BUILD, HOST_ADDR and HOST_ADDR6 (not loopback; unset without namespaces).
# In a test that stays root, AS_NOBODY=1 makes the helpers run programs as an ordinary user.
set -Eeuo pipefail

# Seconds that any one program or wait may take. Generous: only a hang should ever reach it.
: "${PATIENCE:=60}"
declare -A job_pid=()
as_nobody=(setpriv --reuid=65534 --regid=65534 --clear-groups)

fail() {
	echo "FAILED: $*" >&2
	exit 1
}

skip() {
	echo "skipped: $*"
	exit 77
}

# vb [OPTION... --] PROGRAM [ARG...]: runs a program on the device, with a time limit.
vb() (
	exec_on_device "$@"
)

exec_on_device() {
	[[ $1 == -* ]] || set -- -- "$@"
	exec timeout --kill-after=5 "$PATIENCE" ${AS_NOBODY:+"${as_nobody[@]}"} "$HARNESS/launch" "$@"
}

# run NAME [OPTION... --] PROGRAM [ARG...]: as vb, with the output in NAME.log; it must succeed.
run() {
	echo "+ ${*:2}"
	vb "${@:2}" >"$1.log" 2>&1 || fail "$1 exited with status $?"
}

# run_failing NAME ...: as run, but the program must report a failure, and neither hang nor crash.
run_failing() {
	local status=0
	echo "+ ${*:2}"
	vb "${@:2}" >"$1.log" 2>&1 || status=$?
	((status > 0 && status < 124 || status > 192)) || fail "$1 exited with status $status"
}

# start NAME [OPTION... --] PROGRAM [ARG...]: as run, in the background, with line-buffered output.
start() {
	echo "+ ${*:2} &"
	: >"$1.log"
	LINE_BUFFERED=1 exec_on_device "${@:2}" >>"$1.log" 2>&1 &
	job_pid[$1]=$!
}

# finish NAME: waits for a started program, which must succeed.
finish() {
	local pid=${job_pid[$1]}
	unset "job_pid[$1]"
	wait "$pid" || fail "$1 exited with status $?"
}

# pid_of NAME: the process ID of a started program itself.
pid_of() {
	pgrep --parent "${job_pid[$1]}"
}

# stop NAME [SIGNAL]: ends a started program, which must still be running.
stop() {
	pkill "-${2:-TERM}" --parent "${job_pid[$1]}" || fail "$1 had already ended"
	wait "${job_pid[$1]}" 2>/dev/null || true
	unset "job_pid[$1]"
}

# eventually COMMAND [ARG...]: repeats a command until it succeeds. With WATCHING=NAME, gives up as
# soon as that started program has ended.
eventually() {
	local deadline=$((SECONDS + PATIENCE)) ended=false
	until ("$@") >eventually.log 2>&1; do
		! $ended || fail "$WATCHING ended before this came true: $*"
		[[ ! -v WATCHING ]] || kill -0 "${job_pid[$WATCHING]:-$$}" 2>/dev/null || ended=true
		((SECONDS < deadline)) || fail "never came true: $*"
		sleep 0.02
	done
	rm eventually.log
}

# expect NAME REGEX: NAME.log must have a line that matches the extended regular expression.
expect() {
	grep -aqE -- "$2" "$1.log" || fail "$1 did not print: $2"
}

# reject NAME REGEX: the opposite of expect.
reject() {
	! grep -aqE -- "$2" "$1.log" || fail "$1 printed: $2"
}

# await_output NAME REGEX: waits until a started program prints a matching line.
await_output() {
	WATCHING=$1 eventually grep -aqE -- "$2" "$1.log"
}

# listens tcp|udp PORT
listens() {
	[[ -n $(ss --no-header --listening "--$1" --numeric "sport = $2") ]]
}

# await_tcp PORT: waits for an ordinary TCP listener.
await_tcp() {
	eventually listens tcp "$1"
}

# await_rdma PORT: waits for an rdma_cm listener.
await_rdma() {
	eventually ${AS_NOBODY:+"${as_nobody[@]}"} verbatim wait --port "$1" --timeout 1
}

# pair tcp|rdma PORT SERVER... --- CLIENT...: runs a server and, once it listens, its client.
# Both must succeed. Their output is in server.log and client.log.
pair() {
	local kind=$1 port=$2 server=()
	shift 2
	while [[ $1 != --- ]]; do
		server+=("$1")
		shift
	done
	start server "${server[@]}"
	WATCHING=server "await_$kind" "$port"
	run client "${@:2}"
	finish server
}

# twins tcp|rdma PORT COMMAND...: a pair whose client is the server's command plus an address.
twins() {
	pair "$@" --- "${@:3}" "${ADDR:-127.0.0.1}"
}

# perftest PROGRAM [OPTION...]: both ends of a perftest program, which must report every iteration.
perftest() {
	local kind=tcp
	[[ " $* " != *' -R '* ]] || kind=rdma
	twins "$kind" 18515 "$@" -d "$DEVICE" -F -n 100
	expect client '^ +[0-9]+ +[0-9]+00 '
}

end_test() {
	local status=$? log
	((${#job_pid[@]} == 0)) || kill "${job_pid[@]}" 2>/dev/null || true
	((status != 0 && status != 77)) || return 0
	for log in *.log; do
		[[ -s $log ]] || continue
		echo "--- $log"
		tail -n 60 "$log"
	done
}

trap 'echo "FAILED: line $LINENO: $BASH_COMMAND" >&2' ERR
trap end_test EXIT
