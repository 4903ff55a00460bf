# shellcheck shell=bash
# Starts a test again beside a Linux guest that has siw (for iwarp) or rxe, and adds helpers for
# running one end of a program on each side. Our end runs as an ordinary user.
if [[ ! -v KERNEL_PEER ]]; then
	[[ $CONFIG == iwarp ]] && driver=siw || driver=rxe
	exec "$TOP/scripts/kernel-peer" "$driver" bash "$0"
fi
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"

export AS_NOBODY=1
[[ $CONFIG == iwarp ]] || export VERBATIM_NETDEV=tap0

# use_family 4|6: sets OURS and THEIRS to the two sides' addresses.
# shellcheck disable=SC2034
use_family() {
	case $1 in
	4) OURS=10.77.0.1 THEIRS=10.77.0.2 ;;
	6) OURS=fd77::1 THEIRS=fd77::2 ;;
	esac
}

# siw_lost_its_race END: when our FIN reaches an emulated siw that is still inside the sendmsg of
# perftest's last Send, siw fails that Send, although it was delivered. The results are printed by then.
siw_lost_its_race() {
	[[ $KERNEL_PEER == siw ]] && grep -q 'Bad wc status 2' "$1.log" &&
		grep -q 'Failed to close connection' "$1.log"
}

# kernel_serves PORT SERVER_LINE CLIENT_LINE: the server in the guest, the client on verbatim.
kernel_serves() {
	local listening="rdma resource show cm_id | grep -q 'LISTEN.*:$1 ' || ss -Hlt sport = $1 | grep -q ."
	local -a client
	local attempt pid
	read -r -a client <<<"$3"
	for attempt in {1..8}; do
		echo "+ guest: $2 & (attempt $attempt)"
		guest "timeout $PATIENCE $2" >server.log &
		pid=$!
		eventually guest "$listening"
		run client "${client[@]}"
		wait "$pid" && return
		siw_lost_its_race server || break
	done
	fail "the kernel's server failed"
}

# kernel_connects PORT SERVER_LINE CLIENT_LINE [tcp]: the server on verbatim, the client in the guest.
kernel_connects() {
	local -a server
	local attempt status
	read -r -a server <<<"$2"
	for attempt in {1..8}; do
		start server "${server[@]}"
		WATCHING=server "await_${4:-rdma}" "$1"
		echo "+ guest: $3 (attempt $attempt)"
		status=0
		guest "timeout $PATIENCE $3" >client.log || status=$?
		((status == 0)) || siw_lost_its_race client || break
		finish server
		((status)) || return 0
	done
	fail "the kernel's client exited with status $status"
}

# both_roles PORT SERVER_LINE CLIENT_LINE REGEX: each side serves in turn, and the client must
# print REGEX. In the lines, @ stands for the server's address.
both_roles() {
	kernel_serves "$1" "${2//@/$THEIRS}" "${3//@/$THEIRS}"
	expect client "$4"
	kernel_connects "$1" "${2//@/$OURS}" "${3//@/$OURS}"
	expect client "$4"
}

# perftest_both_roles LINE
perftest_both_roles() {
	local line="$1 -F -n 50"
	both_roles 18515 "$line" "$line @" '^ +[0-9]+ +50 '
}

# An endpoint of our native API against librdmacm's examples on the kernel.
greeter_both_roles() {
	local greeter=$BUILD/tests/native/greeter
	kernel_serves 7472 "rdma_server -p 7472" "$greeter client $THEIRS 7472"
	expect client greeted
	kernel_connects 7472 "$greeter server 7472 $OURS" "rdma_client -s $OURS -p 7472"
	expect server greeted
}

# What every driver must pass, over IPv4 and IPv6: sends, reads and writes, with the data checked.
rping_both_roles() {
	local family
	for family in 6 4; do
		use_family "$family"
		both_roles 7174 'rping -s -a @ -C 10 -S 20000 -V' 'rping -c -a @ -C 10 -S 20000 -V -v' \
			'^ping data: rdma-ping-9:'
	done
}
