#!/usr/bin/env bash
# Four Open MPI ranks on two hosts, which are network namespaces joined by a veth pair.
# devices: roce
# needs: root
# shellcheck source=apps.sh
. "$TOP/tests/apps/apps.sh"

build_mpi_check
export AS_NOBODY=1 VERBATIM_NETDEV=test0

# The second host takes the far end of test0, and runs the shell lines that come through a pipe.
mkfifo -m 666 remote-shell
cat >second-host <<END
hostname second
until ip link set test0-end name test0 2>/dev/null; do sleep 0.02; done
mount -t sysfs sysfs /sys
ip link set lo up
ip link set test0 up
ip address add 10.99.0.2/24 dev test0
echo ready
${as_nobody[*]} "$HARNESS/launch" -- sh <remote-shell
exec sleep infinity # keeps the link, whose counters we read below
END
unshare --net --uts --mount sh -c 'echo unshared; exec sh -e second-host' >second.log 2>&1 &
job_pid[second]=$!
await_output second unshared
ip link set test0-end netns "${job_pid[second]}"
await_output second ready

# Stands in for ssh: HOST COMMAND...
printf '#!/bin/sh\nshift\necho "$*" >%s/remote-shell\n' "$PWD" >agent
chmod +x agent

run mpirun mpirun "${MPI_OPTIONS[@]}" --mca plm_rsh_agent "$PWD/agent" \
	--host "$HOST_ADDR:2,10.99.0.2:2" ./mpi_check
expect_four_ranks
sent=$(</sys/class/net/test0/statistics/tx_bytes)
((sent > 2000000)) || fail "only $sent bytes crossed the link"
