#!/usr/bin/env bash
# Where the kernel may refuse a page at its first touch, shared memory is all taken when it is made.
# devices: roce
# needs: root
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=fabric.sh
. "$HARNESS/fabric.sh"

# Only this mount namespace sees the setting change. /dev/shm plays no part, so it may be full.
touch mode
mount --bind mode /proc/sys/vm/overcommit_memory
mount -t tmpfs -o ro,size=4k tmpfs /dev/shm

for mode in 0 2; do
	echo $mode >mode
	start server rping -s -p 7001
	await_listener 7001
	start client rping -c -a 127.0.0.1 -p 7001 -v
	await_traffic client
	for kind in link connections; do
		file=$(find "/proc/$(pid_of client)/map_files" -lname "*verbatim-$kind*")
		read -r blocks size < <(stat --dereference --format='%b %s' "$file")
		(((blocks * 512 >= size) == (mode == 2))) || fail "mode $mode: $kind has $blocks blocks for $size bytes"
	done
	stop client KILL
	await_output server DISCONNECT
	eventually no_hub
done
