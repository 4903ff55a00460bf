#!/usr/bin/env bash
# A named fabric is its user's alone; a folder's fabric spans users and containers.
# devices: roce
# needs: root
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=fabric.sh
. "$HARNESS/fabric.sh"

alice=() bob=() first=() second=()
as_user alice 1001
as_user bob 1002
chmod 755 .

echo "Users do not see each other's default fabric."
start server "${alice[@]}" rping -s -p 7001 -C 1
await_listener 7001 "${alice[@]}"
run_failing stranger "${bob[@]}" rping -c -a 127.0.0.1 -p 7001 -C 1
expect stranger REJECTED
run client "${alice[@]}" rping -c -a 127.0.0.1 -p 7001 -C 1 -V
finish server

echo "Nor can they join it, or pose as its hub."
tool=$BUILD/tests/programs/fabric_tool
start server "${alice[@]}" rping -s -p 7001 -C 1
await_listener 7001 "${alice[@]}"
admitted='Protocol not supported' # the hub went on to look for the hello's build
[[ $("${alice[@]}" "$tool" greet "verbatim/$BUILD_ID/1001/default/0" /) == "$admitted" ]]
[[ $("${bob[@]}" "$tool" greet "verbatim/$BUILD_ID/1001/default/0" /) == 'no answer' ]]
[[ $("$tool" greet "verbatim/$BUILD_ID/1001/default/0" /) == 'no answer' ]]
if "${bob[@]}" ls "/proc/$(hubs)/fd"; then fail "another user can reach the hub's descriptors"; fi
stop server
start impostor "${bob[@]}" "$tool" listen "verbatim/$BUILD_ID/1001/posed/0"
await_output impostor listening
run_failing victim --fabric posed -- "${alice[@]}" ibv_devinfo
expect victim "poses as its hub"
stop impostor

echo "A program that drops its privileges is still served, and so is its child."
start server rping -s -p 7001 -P
await_listener 7001
run dropper "$tool" drop-and-connect 7001
stop server

echo "A root server serves an ordinary user through a folder."
eventually no_hub
mkdir -m 777 open
export VERBATIM_FABRIC=$PWD/open
start server rping -s -p 7001 -C 3
await_listener 7001
run client "${bob[@]}" rping -c -a 127.0.0.1 -p 7001 -C 3 -V
finish server

echo "Containers share memory, each with its own network, PIDs, mounts and user."
new_host first
new_host second
"${first[@]}" ip address add 10.1.0.1/16 dev lo
"${second[@]}" ip address add 10.2.0.1/16 dev lo
container=(unshare --pid --fork --kill-child --mount-proc)
start server "${first[@]}" "${container[@]}" "${alice[@]}" rping -s -p 7001 -S 60000
await_listener 7001
start client "${second[@]}" "${container[@]}" "${bob[@]}" rping -c -a 127.0.0.1 -p 7001 -S 60000 -V -v
await_traffic client
for pid in $(pgrep --exact rping); do
	grep -q verbatim-link "/proc/$pid/maps" || fail "process $pid has no shared memory"
done
kill -KILL "$(pgrep --parent "$(pid_of client)")"
await_output server DISCONNECT
eventually no_hub

echo "A container is reached by its own address, though no network leads there."
"${second[@]}" ip link add out type veth peer name nowhere
"${second[@]}" ip -batch - <<<$'link set out up\nlink set nowhere up\nroute add default dev out'
start server "${first[@]}" "${alice[@]}" rping -s -a 10.1.0.1 -p 7001 -C 3
await_listener 7001
run client "${second[@]}" "${bob[@]}" rping -c -a 10.1.0.1 -p 7001 -C 3 -V
finish server
eventually no_hub
[[ -z $(ls -A open) ]] || fail "the hub left $(ls -A open)"

echo "Joining takes the right to read the folder, and being its hub the right to write there."
VERBATIM_FABRIC=$PWD/alices
install -d -m 755 -o 1001 alices
run_failing usurper "${bob[@]}" ibv_devinfo
expect usurper 'Permission denied'
start server "${alice[@]}" rping -s -p 7001 -C 1
await_listener 7001 "${alice[@]}"
socket=./alices/verbatim-hub.socket
[[ $("${bob[@]}" "$tool" greet $socket alices) == "$admitted" ]]
chmod 711 alices
[[ $("${bob[@]}" "$tool" greet $socket alices) == 'Permission denied' ]]
[[ $("${bob[@]}" "$tool" greet $socket .) == 'Permission denied' ]]
stop server
eventually no_hub

echo "The folder's permissions decide who may join, however long its path."
VERBATIM_FABRIC=$PWD/closed-$(printf %0120d 0)
install -d -m 700 -o 1001 "$VERBATIM_FABRIC"
start server "${alice[@]}" rping -s -p 7001 -C 1
await_listener 7001
run_failing stranger "${bob[@]}" ibv_devinfo
expect stranger 'Permission denied'

echo "A killed hub's socket is replaced."
kill -KILL "$(hubs)"
await_listener 7001
run client "${alice[@]}" rping -c -a 127.0.0.1 -p 7001 -C 1 -V
finish server
