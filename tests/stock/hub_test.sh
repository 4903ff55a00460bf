#!/usr/bin/env bash
# The hub comes and goes by itself, keeps fabrics apart, and can be killed.
# devices: roce wire
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=fabric.sh
. "$HARNESS/fabric.sh"

echo "Listing devices starts nothing."
run list ibv_devices
no_hub

echo "Programs that start together agree on one hub, which is nobody's child."
for i in {1..8}; do
	start "server$i" rping -s -p $((7000 + i)) -C 1 7>held
done
for i in {1..8}; do
	await_rdma $((7000 + i))
done
hub=$(hubs)
[[ $hub =~ ^[0-9]+$ ]] || fail "the hubs are: $hub"
[[ $(ps -o ppid= "$hub") -eq 1 && $(ps -o sid= "$hub") -eq $hub ]] || fail "the hub is attached"
[[ -z $(find "/proc/$hub/fd" "/proc/$hub/cwd" -lname "$PWD*") ]] || fail "the hub holds our files"

echo "Nothing listens beyond loopback, and only --wire listens at all."
ss --no-header --all --udp --numeric >sockets.log
if [[ $CONFIG == wire ]]; then
	(($(grep -c ' 127\.0\.0\.1:' sockets.log) == 8 && $(wc -l <sockets.log) == 8))
	reject sockets ':4791 '
else
	reject sockets .
fi

echo "Another fabric has its own ports, and cannot reach these."
run_failing stranger --fabric other -- rping -c -a 127.0.0.1 -p 7001 -C 1
expect stranger REJECTED
for i in {1..8}; do
	run "client$i" rping -c -a 127.0.0.1 -p $((7000 + i)) -C 1 -V
	finish "server$i"
done

echo "Another host is out of reach, and the message says what to do."
run_failing far rping -c -a 10.99.0.2 -C 1
expect far '10\.99\.0\.2 is not on this host.*--netdev'

expect_nothing_left() {
	eventually no_hub
	ss --no-header --all --unix >sockets.log
	reject sockets verbatim
	[[ -z $(ls /dev/shm) ]]
}

echo "The hub leaves nothing behind."
expect_nothing_left

echo "Nor does one that is killed just as it leaves."
for pause in {70..100..3}; do
	verbatim wait --port 7001 --timeout 0.01 2>/dev/null || true
	sleep "${pause}e-3"
	kill_present_hubs 2>/dev/null || true
	expect_nothing_left
done

echo "Connections and listeners outlive a killed hub, even those of a stopped process."
start waiting rping -s -p 7002 -C 1
start dozing rping -s -p 7003 -C 1
start server rping -s -p 7001
for port in 7001 7002 7003; do
	await_rdma $port
done
start client rping -c -a 127.0.0.1 -p 7001 -v -V
await_traffic client
kill -STOP "$(pid_of dozing)"
for _ in 1 2 3; do
	hub=$(eventually hubs && hubs)
	kill -KILL "$hub"
	await_traffic client
	await_rdma 7002
done
kill -CONT "$(pid_of dozing)"
await_rdma 7003
run late rping -c -a 127.0.0.1 -p 7002 -C 1 -V
run later rping -c -a 127.0.0.1 -p 7003 -C 1 -V
finish waiting
finish dozing
for name in client late later; do
	reject $name verbatim:
done
stop client KILL
await_output server DISCONNECT

echo "The hub is not bound by the soft limits, the core or the policy of whoever started it."
core=$(taskset --cpu-list --pid $$ | grep -oE '[0-9]+$')
start limited --fabric limited -- prlimit --fsize=100000: taskset --cpu-list "$core" chrt --batch 0 \
	ibv_rc_pingpong -g 0 -n 10
await_tcp 18515
hub=$(newest_hub)
[[ $(grep Cpus_allowed: "/proc/$hub/status") == "$(grep Cpus_allowed: /proc/1/status)" ]]
[[ $(chrt --pid "$hub") == *SCHED_OTHER* ]]
run unlimited --fabric limited -- ibv_rc_pingpong -g 0 -n 10 127.0.0.1
finish limited

if [[ $CONFIG == roce ]]; then
	echo "A hard limit on file size that leaves no room for a link is named."
	start limited --fabric small -- prlimit --fsize=100000 ibv_rc_pingpong -g 0 -n 10
	await_tcp 18515
	run_failing unlimited --fabric small -- ibv_rc_pingpong -g 0 -n 10 127.0.0.1
	await_output limited 'ulimit -f'
	await_output limited 'Failed to modify QP to RTR'
fi

echo "A hub that is short of descriptors turns newcomers away at once, and serves its members."
start member --fabric full -- rping -s -p 7004 -C 1
VERBATIM_FABRIC=full await_rdma 7004
hub=$(newest_hub)
prlimit --pid "$hub" --nofile=16:
run_failing newcomer --fabric full -- ibv_devinfo
expect newcomer 'as many processes as it can take'
prlimit --pid "$hub" --nofile=256:
run newcomer --fabric full -- rping -c -a 127.0.0.1 -p 7004 -C 1
finish member

echo "Bad names are refused with their cause."
run_failing long --fabric "$(printf %065d 0)" -- ibv_devinfo
expect long 'name is too long'
run_failing missing --fabric "$PWD/missing" -- ibv_devinfo
expect missing 'cannot join fabric .*/missing: No such file'

echo "Running out of descriptors is an error, at whichever step it happens."
refused=0
for limit in {8..24}; do
	status=0
	vb prlimit "--nofile=$limit:1024" ibv_devinfo >short.log 2>&1 || status=$?
	((status < 124 || status > 192)) || fail "status $status with $limit descriptors"
	((status == 0)) || refused=$((refused + 1))
done
((refused > 0 && status == 0))
