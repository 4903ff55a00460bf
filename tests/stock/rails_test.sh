#!/usr/bin/env bash
# A device for each interface, over real RoCEv2, and ports that follow their interfaces.
# devices: roce
# needs: root
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=fabric.sh
. "$HARNESS/fabric.sh"

left=() right=()
two_hosts
ip link add eth1 index 11 netns "${job_pid[left]}" type veth peer name eth1 index 12 netns "${job_pid[right]}"
"${left[@]}" ip -batch - <<<$'address add 10.6.0.1/24 dev eth1\nlink set eth1 up'
"${right[@]}" ip -batch - <<<$'address add 10.6.0.2/24 dev eth1\nlink set eth1 up'
on_left=(--netdev eth0 --netdev eth1 -- "${left[@]}")
on_right=(--device 'roce,name=one,netdev=eth1' --device 'roce,name=zero,netdev=eth0' -- "${right[@]}")

links_are() {
	[[ $(vb "${on_left[@]}" rdma link | awk '{ printf "%s %s %s ", $2, $4, $8 }') == "$* " ]]
}
eventually links_are vb_roce0/1 ACTIVE eth0 vb_roce1/1 ACTIVE eth1

echo "The route chooses the device at both ends."
start server "${on_left[@]}" rping -s -P
await_listener 7174 "${left[@]}"
for rail in '10.5.0.1 zero vb_roce0' '10.6.0.1 one vb_roce1'; do
	read -r address near far <<<"$rail"
	start client "${on_right[@]}" rping -c -a "$address" -V -v
	await_traffic client
	run near "${on_right[@]}" rdma resource show qp
	expect near "^link $near/1 .* RTS"
	run far "${on_left[@]}" rdma resource show qp
	expect far "^link $far/1 .* RTS"
	stop client KILL
done
stop server KILL

echo "A port follows its interface's carrier and addresses."
start watcher "${on_left[@]}" ibv_asyncwatch -d vb_roce1
await_output watcher 'async event FD'
"${right[@]}" ip link set eth1 down
await_output watcher PORT_ERR
links_are vb_roce0/1 ACTIVE eth0 vb_roce1/1 DOWN eth1
run single --netdev eth1 --fabric other -- "${left[@]}" cat /sys/class/infiniband/vb_roce0/ports/1/state
expect single DOWN
"${right[@]}" ip link set eth1 up
await_output watcher PORT_ACTIVE
"${left[@]}" ip address add 10.6.0.9/24 dev eth1
await_output watcher GID_CHANGE
run gids "${on_left[@]}" grep -r 0a06:0009 /sys/class/infiniband/vb_roce{0,1}/ports/1/gids
expect gids vb_roce1
reject gids vb_roce0

run_failing absent --device roce,netdev=eth9 -- ibv_devinfo
expect absent 'eth9: there is no such interface'
run_failing stream --device iwarp,netdev=eth0 -- true
expect stream 'cannot have netdev=eth0'

echo "On root's hosts, a program may become another user."
run dropped -- verbatim hosts 2 -- "${as_nobody[@]}" ibv_devinfo
expect dropped PORT_ACTIVE
