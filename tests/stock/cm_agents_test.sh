#!/usr/bin/env bash
# An agent keeps its class against other processes, also after the hub has been killed.
# devices: ib
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=fabric.sh
. "$HARNESS/fabric.sh"

is_served() {
	vb ibping -c 1 -f -t 200 "$(vb ibstat | awk '/Base lid/ { print $3 }')" >ping.log
	grep -q ' 1 received' ping.log
}

start server ibping -S
eventually is_served
run_failing rival ibping -S
kill -KILL "$(hubs)"
eventually is_served
run_failing rival ibping -S
stop server
