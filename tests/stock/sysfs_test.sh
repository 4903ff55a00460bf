#!/usr/bin/env bash
# The sysfs tree and the device files, as ordinary tools see them.
# devices: iwarp roce wire ib
# shellcheck disable=SC2016 # the inner shells expand these
# shellcheck source=../harness/lib.sh
. "$HARNESS/lib.sh"

class=/sys/class/infiniband
port=$class/$DEVICE/ports/1

run ls ls $class
[[ $(<ls.log) == "$DEVICE" ]] || fail "the tree lists other devices"
run long ls -lR $class /dev/infiniband
expect long '^crw-rw-rw- .* rdma_cm$'
expect long '^-r--r--r-- .* node_guid$'
reject long '^ls:'
run find find $class -name state -type f
expect find "^$port/state$"
run grep grep -r ACTIVE $class
expect grep "^$port/state:4: ACTIVE$"
run stat stat -c %F $class "$port/rate" /dev/infiniband/uverbs0
[[ $(<stat.log) == $'directory\nregular file\ncharacter special file' ]] || fail "wrong types"
run realpath realpath "$class//$DEVICE/./ports/../ports/1"
expect realpath "^$port$"

run devinfo ibv_devinfo
run guid cat "$class/$DEVICE/node_guid"
expect devinfo "node_guid:\s+$(<guid.log)"

for shell in sh bash; do
	run cd $shell -c 'cd "$1" && echo ports/* && cd ports/1 && cat phys_state && ls && env pwd &&
		cd ../../../.. && echo n*t' sh "$class/$DEVICE"
	expect cd '^ports/1$'
	expect cd '^5: LinkUp$'
	expect cd '^link_layer$'
	expect cd "^$port$"
	expect cd '^net$'
done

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
