#!/usr/bin/env bash
# `verbatim hosts` and `verbatim on`, as an ordinary user: what a host is, and how the hosts end.
# devices: iwarp roce ib
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=hosts.sh
. "$HARNESS/hosts.sh"
# shellcheck source=fabric.sh
. "$HARNESS/fabric.sh"

each_has_its_own() {
	local question
	for question in hostname 'cat /proc/sys/kernel/random/boot_id' 'hostname -i' \
		'cat /sys/class/net/eth0/address' "cat /sys/class/infiniband/$DEVICE/node_guid" \
		'stat --format=%d /dev/shm' 'readlink /proc/self/ns/ipc'; do
		[[ $(for host in host1 host2 host3; do verbatim on $host sh -c "$question"; done |
			sort -u | wc -l) == 3 ]] || fail "two hosts answer alike to: $question"
	done
	[[ $(hostname) == host1 && $(id -u) == "$USER_ID" ]]
	[[ $(verbatim on host3 -- verbatim on HOST2 -- pwd) == "$PWD" ]]
}

on_is_transparent() {
	local status=0
	[[ $(verbatim on host2 -- cat <<<there) == there ]]
	verbatim on host2 -- sh -c 'exit 7' || status=$?
	((status == 7))
	verbatim on host2 -- sh -c 'echo ready; exec sleep 100' >sleeper.log &
	eventually grep -q ready sleeper.log
	kill -TERM $!
	wait $! || status=$?
	((status == 128 + 15))
	refuses "there is no host 'host9': the hosts are host1, host2, host3" on host9 -- true
	refuses 'one of several hosts already' hosts 2 -- true
}

programs_meet() {
	local host
	for host in host2 host3; do
		verbatim on $host -- rping -s -C 3 -v >"$host.log" &
		verbatim on $host -- verbatim wait --port 7174
		eventually rping -c -a $host -C 3 -V
		wait $!
		expect $host rdma-ping-2
	done
	! rping -c -a host2 -C 1 >refused.log 2>&1 || fail "nobody listens there"
	expect refused REJECTED
	[[ $CONFIG != iwarp ]] || return 0
	verbatim on host2 -- ibv_rc_pingpong -g 0 -n 10 >/dev/null &
	eventually ibv_rc_pingpong -g 0 -n 10 host2
	wait $!
}

export USER_ID=$EUID
scenes 3 -- each_has_its_own on_is_transparent programs_meet

echo "Nothing outlives the command, or the launcher."
leaver='verbatim on host2 -- setsid -f sleep 4711; ibv_devinfo; echo ready'
nothing_is_left() {
	! pgrep --runstates R,S,D,T --full 'sleep 4711|verbatim hosts'
}
exits 5 leaver -- verbatim hosts 2 -- sh -c "$leaver; exit 5"
nothing_is_left || fail "something is left"
eventually no_hub
for signal in TERM KILL; do
	start leaver -- verbatim hosts 2 -- sh -c "$leaver; exec sleep 4711"
	await_output leaver ready
	stop leaver $signal
	eventually nothing_is_left
done

refuses "takes a number from 1 to 64, not '65'" hosts 65 -- true
refuses 'needs a number and a command' hosts 2
refuses 'works only under verbatim hosts' on host1 -- true
refuses 'take no --wire, --netdev' hosts 2 --device roce,netdev=test0 -- true

if [[ $CONFIG == ib ]]; then
	echo "Hosts are the topology's."
	run made_up -- verbatim hosts 3 --device ib,count=2 -- ibhosts
	[[ $(grep -c '"host[123] HCA-[12]"' made_up.log) == 6 ]] || fail "not two adapters each"
	sed 's/host\([0-9]\)/gpu1\1/g' "$TOP/examples/fat-tree.topo" >site.topo
	run named -- verbatim hosts 4 --topology site.topo -- \
		verbatim on gpu14 -- sh -c "hostname; cat /sys/class/infiniband/vb_ib0/node_desc"
	[[ $(grep -c '^gpu14' named.log) == 2 ]] || fail "gpu14 is not on its adapter"
	refuses 'site.topo has 4 hosts, not 5' hosts 5 --topology site.topo -- true
fi
