#!/usr/bin/env bash
# The Docker set-ups of docs/installing.md, built from namespaces, a bridge and NAT as Docker's are:
#
#   server 172.17.0.2 --+
#                       +-- 172.17.0.1  this host  10.8.0.1 -- 10.8.0.2 remote
#   client 172.17.0.3 --+
#
# needs: root
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=fabric.sh
. "$HARNESS/fabric.sh"

# plug HOST ADDRESS GATEWAY: gives a host an eth0, whose other end is to-HOST here.
plug() {
	local -n on_host=$1
	new_host "$1"
	ip link add "to-$1" up type veth peer name eth0 netns "${job_pid[$1]}"
	"${on_host[@]}" ip -batch - <<-END
		link set eth0 up
		address add $2/24 dev eth0
		route add default via $3
	END
}

build_network() {
	plug server 172.17.0.2 172.17.0.1
	plug client 172.17.0.3 172.17.0.1
	plug remote 10.8.0.2 10.8.0.1
	ip -batch - <<-END
		link add docker0 up type bridge
		link set to-server master docker0
		link set to-client master docker0
		address add 172.17.0.1/24 dev docker0
		address add 10.8.0.1/24 dev to-remote
	END
	echo 1 >/proc/sys/net/ipv4/ip_forward
	nft -f - <<-END
		table ip nat {
			chain publish {
				type nat hook prerouting priority dstnat
				ip daddr 10.8.0.1 tcp dport 9000 dnat to 172.17.0.2:7174
				ip daddr 10.8.0.1 udp dport 4791 dnat to 172.17.0.2
			}
			chain hide {
				type nat hook postrouting priority srcnat
				ip saddr 172.17.0.0/24 ip daddr != 172.17.0.0/24 masquerade random
			}
		}
	END
	echo '172.17.0.2 server' >hosts
	mount --bind hosts /etc/hosts
}

server=() client=() remote=()
build_network

# A container's program is its PID 1, with a fresh environment, no capability and no locked memory.
confined=(prlimit --memlock=0 setpriv --bounding-set=-all --no-new-privs env -i "PATH=$BUILD/bin:/usr/bin")
container=(unshare --pid --fork --kill-child --mount-proc "${confined[@]}")

# serve HOST [VARIABLE=VALUE...]: starts an rping server in a container, and waits until it listens.
serve() {
	local -n host=$1
	start serving "${host[@]}" "${container[@]}" "${@:2}" verbatim run -- rping -s -C 5 -S 2000
	await_listener 7174 "${host[@]}" env "${@:2}"
}

# ping_from HOST ADDRESS PORT [VARIABLE=VALUE...]: the server's client, in another container.
ping_from() {
	local -n host=$1
	run pinging "${host[@]}" "${container[@]}" "${@:4}" verbatim run -- \
		rping -c -a "$2" -p "$3" -C 5 -S 2000 -V -v
	expect pinging '^ping data: rdma-ping-4:'
	finish serving
}

echo "Compose: RoCE between two services, by name."
serve server VERBATIM_NETDEV=auto
ping_from client server 7174 VERBATIM_NETDEV=auto

echo "A shared volume."
mkdir volume
serve server "VERBATIM_FABRIC=$PWD/volume"
ping_from client server 7174 "VERBATIM_FABRIC=$PWD/volume"

echo "docker exec: the device comes from verbatim run, and reaches the container's program."
# A server that ended would take the container with it, and the client too.
start serving "${server[@]}" "${container[@]}" verbatim run -- rping -s -P -S 2000
await_listener 7174 "${server[@]}"
exec_in=(nsenter --all --target "$(pgrep --parent "$(pid_of serving)")" "${confined[@]}")
run_failing bare "${exec_in[@]}" ibv_devinfo -d vb_roce0
run joined "${exec_in[@]}" verbatim run -- rping -c -a 127.0.0.1 -C 1 -S 2000 -V
stop serving KILL

echo "iWARP comes in by a published port, and goes out through NAT."
serve server VERBATIM_DEVICE=iwarp
ping_from remote 10.8.0.1 9000 VERBATIM_DEVICE=iwarp
serve remote VERBATIM_DEVICE=iwarp
ping_from client 10.8.0.2 7174 VERBATIM_DEVICE=iwarp

echo "RoCE does neither, and both ends say why."
# The two attempts run at once, since each takes a connection's full timeout, 77 s.
PATIENCE=120
serve server VERBATIM_NETDEV=auto
start distant --netdev auto -- "${remote[@]}" rping -s -C 1
await_listener 7174 "${remote[@]}"
run_failing inward --netdev auto -- "${remote[@]}" rping -c -a 10.8.0.1 -C 1 &
inward=$!
run_failing outward --netdev auto -- "${client[@]}" rping -c -a 10.8.0.2 -C 1
wait "$inward"
expect inward 'no answer from 10.8.0.1 .*cannot cross NAT'
expect outward 'no answer from 10.8.0.2 .*cannot cross NAT'
await_output serving NAT
await_output distant NAT
