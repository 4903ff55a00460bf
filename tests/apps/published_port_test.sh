#!/usr/bin/env bash
# iWARP works through a relay that changes the address and port, as Docker's published ports do,
# and from a cleared environment, as under sudo or docker exec.
# devices: iwarp
# shellcheck source=apps.sh
. "$TOP/tests/apps/apps.sh"

socat TCP-LISTEN:9000,bind=127.0.0.1 "TCP:$ADDR:7174" 2>relay.log &
job_pid[relay]=$!
await_tcp 9000
pair rdma 7174 rping -s -a "$ADDR" -C 10 -S 60000 -V --- \
	env -i "$BUILD/bin/verbatim" run --device iwarp -- rping -c -a 127.0.0.1 -p 9000 -C 10 -V -v
expect client '^ping data: rdma-ping-9:'
