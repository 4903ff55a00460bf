#!/usr/bin/env bash
# The sysfs tree and the device files, as ordinary tools see them.
# devices: iwarp roce wire ib
# shellcheck disable=SC2016 # the inner shells expand these
# shellcheck source=../harness/lib.sh
. "$HARNESS/lib.sh"

class=/sys/class/infiniband
port=$class/$DEVICE/ports/1
home=/sys/devices/pci7662:01/7662:01:00.0

run ls ls $class
[[ $(<ls.log) == "$DEVICE" ]] || fail "the tree lists other devices"
run long ls -lR "$class/$DEVICE/" /dev/infiniband
expect long '^crw-rw-rw- .* rdma_cm$'
expect long '^-r--r--r-- .* node_guid$'
reject long '^ls:'
run find find "$class/$DEVICE/" -name state -type f
expect find "^$port/state$"
run grep grep -r ACTIVE "$class/$DEVICE"
expect grep "^$port/state:4: ACTIVE$"
run stat stat -c %F $class "$port/rate" /dev/infiniband/uverbs0
[[ $(<stat.log) == $'directory\nregular file\ncharacter special file' ]] || fail "wrong types"
run realpath realpath "$class//$DEVICE/./ports/../ports/1"
expect realpath "^$home/infiniband/$DEVICE/ports/1$"

run devinfo ibv_devinfo
run guid cat "$class/$DEVICE/node_guid"
expect devinfo "node_guid:\s+$(<guid.log)"

for shell in sh bash; do
	run cd $shell -c 'cd "$1" && echo ports/* && cd ports/1 && cat phys_state && ls && env pwd &&
		cd ../../../.. && echo n*t' sh "$class/$DEVICE"
	expect cd '^ports/1$'
	expect cd '^5: LinkUp$'
	expect cd '^link_layer$'
	expect cd "^($class|$home/infiniband)/$DEVICE/ports/1$"
	expect cd '^net$'
done

echo "The directories above have the tree's entries beside the host's."
run parents sh -c 'ls /sys/class /dev /sys/devices /sys/bus/pci/devices/ /sys/class/misc; find /sys/class -maxdepth 2'
for name in net infiniband_verbs null system pci7662:01 7662:01:00.0 rdma_cm "$class/$DEVICE"; do
	expect parents "^$name$"
done
run links sh -c 'readlink "$1" "$1/device"; readlink -e "$1/device/driver" /sys/class/pci_bus/7662:01/../../7662:01:00.0' \
	sh "$class/$DEVICE"
expect links "^../../devices/pci7662:01/7662:01:00.0/infiniband/$DEVICE$"
expect links '^/sys/bus/pci/drivers/rdma_verbatim$'
expect links "^$home$"
run lstopo lstopo-no-graphics -v
expect lstopo "OpenFabrics.*\"$DEVICE\""
run lspci lspci -Dnv -s 7662::
expect lspci '^7662:01:00.0 020[07]: 7662:0001'
reject lspci '^pcilib:|^lspci: [^U]'

echo "A port's counters are those of every process, also of one that has ended."
counter() {
	vb cat "$port/counters/port_xmit_data"
}
(($(counter) == 0)) || fail "nothing was sent yet"
pair rdma 7174 rping -s -C 10 -S 4000 --- rping -c -a 127.0.0.1 -C 10 -S 4000
sent=$(counter)
((sent >= 20000 && sent < 25000 && sent == $(counter))) || fail "80,000 bytes count as $sent words"

run ibstatus ibstatus
expect ibstatus "device '$DEVICE' port 1 status"
expect ibstatus 'rate:\s+[0-9.]+ Gb/sec'

run_failing absent cat $class/mlx5_0/node_guid "$port/state/x" "$port/gids/9999"
expect absent 'mlx5_0/node_guid: No such file'
expect absent 'state/x: Not a directory'
expect absent '9999: No such file'
run_failing write sh -c 'echo 1 >"$1"' sh "$port/state"
expect write 'Permission denied'

run folder sh -c 'cd "$1" && readlink /proc/self/cwd' sh $class
expect folder ' \(deleted\)$'
