#!/usr/bin/env bash
# Stock programs between vb_iwarp0 and Linux's siw, with each side as the server.
# devices: iwarp
# needs: root
# timeout: 600
# shellcheck source=peer.sh
. "$TOP/tests/interop/peer.sh"

rping_both_roles
greeter_both_roles
both_roles 7471 'ucmatose -b @ -c 4' 'ucmatose -s @ -c 4' 'return status 0'
for program in ib_{send,write,read}_{lat,bw}; do
	perftest_both_roles "$program -R"
done

VERBATIM_MPA_CRC=off kernel_serves 7174 'rping -s -C 3 -V' "rping -c -a $THEIRS -C 3 -V"
# Sends only: in revision 1, which carries no read depths, rping on siw fails to post its Read.
VERBATIM_MPA_REVISION=1 kernel_serves 7471 ucmatose "ucmatose -s $THEIRS"
expect client 'return status 0'

run_failing refused rping -c -a "$THEIRS" -p 9 -C 1
expect refused RDMA_CM_EVENT_REJECTED

echo "siw's own server fails a client's last Send too, if it runs while that is inside sendmsg."
# Preemption is patched in, which QEMU does safely only on one processor.
guest 'echo 0 >/sys/devices/system/cpu/cpu1/online'
guest 'mount -t debugfs none /sys/kernel/debug; echo full >/sys/kernel/debug/sched/preempt'
last_send="timeout $PATIENCE $BUILD/tests/programs/last_send"
guest "chrt --fifo 50 $last_send server $THEIRS 7500" &
eventually guest "ss -Hlt sport = 7500 | grep -q ."
guest "chrt --idle 0 $last_send client $THEIRS 7500" >client.log
wait $!
expect client 'local QP operation error'
