#!/usr/bin/env bash
# Where the kernel may refuse a page at its first touch, a link's pages are all taken when it is made.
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
	link=$(find "/proc/$(pid_of client)/map_files" -lname '*verbatim-link*')
	read -r blocks size < <(stat --dereference --format='%b %s' "$link")
	(((blocks * 512 >= size) == (mode == 2))) || fail "mode $mode: $blocks blocks for $size bytes"
	stop client KILL
	await_output server DISCONNECT
	eventually no_hub
done
