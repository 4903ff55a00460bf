#!/usr/bin/env bash
# Stock programs between vb_roce0 and Linux's rxe, with each side as the server.
# devices: roce
# needs: root
# timeout: 600
# shellcheck source=peer.sh
. "$TOP/tests/interop/peer.sh"

rping_both_roles
greeter_both_roles
both_roles 7471 'ucmatose -b @ -c 4' 'ucmatose -s @ -c 4' 'return status 0'
for program in ib_{send,write,read,atomic}_{lat,bw}; do
	perftest_both_roles "$program -R"
done

run_failing refused rping -c -a "$THEIRS" -p 9 -C 1
expect refused 'RDMA_CM_EVENT_REJECTED, error 8'

for family in 4 6; do
	use_family "$family"
	both_roles 7174 'udaddy -b @' 'udaddy -s @' 'return status 0'
done

# perftest 4.5 takes no IPv6 address, so these meet over IPv4 and use the IPv6 GIDs for the data.
gid_index() {
	sed -nE "s/.*GID\[ *([0-9]+)\]:\s+$1,.*/\1/p"
}
ours=$(vb ibv_devinfo -v | gid_index "$OURS")
theirs=$(guest 'ibv_devinfo -v' | gid_index "$THEIRS")
use_family 4
for line in ib_{send,write}_bw 'ib_read_bw -o 16' 'ib_send_lat -c UC' 'ib_send_lat -c UD'; do
	line="$line -F -n 50 -x"
	kernel_serves 18515 "$line $theirs" "$line $ours $THEIRS"
	expect client '^ +[0-9]+ +50 '
	kernel_connects 18515 "$line $ours" "$line $theirs $OURS" tcp
	expect client '^ +[0-9]+ +50 '
done
