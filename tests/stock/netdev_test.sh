#!/usr/bin/env bash
# RoCEv2 between two network namespaces with different users, each sharing its port 4791.
# devices: roce
# needs: root
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=fabric.sh
. "$HARNESS/fabric.sh"

left=() right=()
two_hosts
right_root=("${right[@]}")
as_user left 1001
as_user right 1002
chmod 755 .
export VERBATIM_NETDEV=eth0

left_listens() {
	[[ -n $("${left[@]}" ss --no-header --listening --tcp --numeric "sport = 18515") ]]
}

# across ADDRESS PORT [OPTION...]: a short rping from right to left.
across() {
	start server "${@:3}" -- "${left[@]}" rping -s -a "$1" -p "$2" -C 3 -S 20000
	await_listener "$2" "${left[@]}"
	run client "${@:3}" -- "${right[@]}" rping -c -a "$1" -p "$2" -C 3 -S 20000 -V
	finish server
}

across 10.5.0.1 7000
across fd05::1 7000
across fe80::1%eth0 7000
across 10.5.0.1 7000 --netdev auto --no-gso

echo "GID 0 is the interface's address, and the MTU fits it."
run info "${left[@]}" ibv_devinfo -v
expect info 'GID\[ *0\]:.*10\.5\.0\.1'
expect info 'active_mtu:.*1024'
start server "${left[@]}" ib_write_bw -F -n 50
eventually left_listens
run client "${right[@]}" ib_write_bw -F -n 50 10.5.0.1
finish server

# gid_index ADDRESS COMMAND...: where that address is in the GID table.
gid_index() {
	vb "${@:2}" ibv_devinfo -v | sed -nE "s/.*GID\[ *([0-9]+)\]:\s*$1,.*/\1/p"
}

echo "Link-local GIDs lead over the interface."
for program in ibv_{rc,ud}_pingpong; do
	start server "${left[@]}" "$program" -e -n 10 -s 1000 -c -g "$(gid_index fe80::1 "${left[@]}")"
	eventually left_listens
	run client "${right[@]}" "$program" -e -n 10 -s 1000 -c -g "$(gid_index fe80::2 "${right[@]}")" 10.5.0.1
	finish server
done
start server "${left[@]}" ucmatose -f gid -P ib -b fe80::1 -C 3
await_output server 'starting server'
eventually vb "${right[@]}" ucmatose -f gid -P ib -s fe80::1 -C 3
finish server

echo "An address is this host's even while it is tentative, as on a link with no carrier."
ip link add idle0 type veth peer name idle1
ip link set idle0 up
for address in fe80::77 fd77::1; do
	ip address add $address/64 dev idle0
	[[ $(ip address show dev idle0 tentative) == *$address* ]]
	VERBATIM_NETDEV='' twins tcp 18515 ibv_rc_pingpong -e -n 10 -g "$(VERBATIM_NETDEV='' gid_index $address env)"
done

echo "Multicast crosses the network."
start server "${left[@]}" mckey -m 239.1.1.1 -b 10.5.0.1 -C 3
await_output server 'receiving data'
run client "${right[@]}" mckey -m 239.1.1.1 -b 10.5.0.2 -C 3 -s
finish server

echo "Several processes share each port."
for i in 1 2 3; do
	start "server$i" "${left[@]}" rping -s -a 10.5.0.1 -p "700$i"
	await_listener "700$i" "${left[@]}"
	start "client$i" "${right[@]}" rping -c -a 10.5.0.1 -p "700$i" -v -V
	await_traffic "client$i"
done

echo "That does not expose a listener that has no --netdev itself."
VERBATIM_NETDEV='' start private "${left[@]}" rping -s -a 0.0.0.0 -p 7010 -C 1
await_listener 7010 "${left[@]}"
run_failing outsider "${right[@]}" rping -c -a 10.5.0.1 -p 7010 -C 1
expect outsider 'REJECTED, error 8'
run insider "${left[@]}" rping -c -a 10.5.0.1 -p 7010 -C 1
finish private

echo "What the hub drops is counted by those on the network, and the likely cause is named."
"${right[@]}" bash -c "printf '\\x64\\0\\xff\\xff\\0\\0\\0\\x01%s' 'not an ICRC.' >/dev/udp/10.5.0.1/4791"
await_output server1 'fail their ICRC.*NAT'

echo "A taken port is reported with its holder, and --wire works regardless."
run_failing second --fabric second -- "${left[@]}" ibv_devinfo
expect second 'port 4791 on eth0 is taken by .*user 1001'
VERBATIM_NETDEV='' VERBATIM_FABRIC=second VERBATIM_WIRE=1 start server "${left[@]}" rping -s -C 1
VERBATIM_FABRIC=second await_listener 7174 "${left[@]}"
VERBATIM_NETDEV='' run client --fabric second --wire -- "${left[@]}" rping -c -a 10.5.0.1 -C 1
finish server

echo "Steering survives the hubs' deaths and a member's exit, and new connections work."
stopped=$(pid_of server3)
kill -STOP "$stopped"
kill_hubs
stop server1 KILL
kill -CONT "$stopped"
await_traffic client2 client3
across 10.5.0.1 7004
across fd05::1 7005
await_traffic client2 client3

echo "The hub disconnects across the network for a process that is killed."
stop client2 KILL
await_output server2 DISCONNECT
stop client3 KILL
await_output server3 DISCONNECT

echo "The port closes with its last user, and a bad interface is named."
# Its server died with no hub to say so, which it noticed only if it had a request outstanding.
pkill -KILL --parent "${job_pid[client1]}" || true
eventually no_hub
"${left[@]}" ss --no-header --all --udp --numeric >sockets.log
reject sockets 4791
run_failing wrong --netdev eth9 -- "${left[@]}" ibv_devinfo
expect wrong 'eth9: there is no such interface'
"${right_root[@]}" ip route delete default
run_failing lost --netdev auto -- "${right[@]}" ibv_devinfo
expect lost 'no default route'
