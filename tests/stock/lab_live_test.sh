#!/usr/bin/env bash
# `verbatim status` and `verbatim fault`, on programs that were started with no lab option.
# devices: iwarp roce wire ib
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=lab.sh
. "$HARNESS/lab.sh"

declare -A links=([iwarp]=tcp [roce]=shm [wire]=udp [ib]=shm)

verbatim status >status.log
expect status 'no program has a QP'
! verbatim fault add qp-fatal 2>added.log || fail "a rule was added to nobody"

start server rping -s -a 127.0.0.1
await_rdma 7174
start client rping -c -a 127.0.0.1
has_traffic() {
	[[ $(verbatim status | grep -cE "RC +RTS +${links[$CONFIG]} .*(127.0.0.1|LID)") == 2 ]]
}
eventually has_traffic
client=$(pid_of client)

verbatim status --pid "$client" >status.log
expect status "^rping\\[$client\\] on $DEVICE, port active"
expect status '0x[0-9a-f]+ +0x[0-9a-f]+ +64 +local_write, remote_write, remote_read'
verbatim status --fabric other >status.log
expect status 'no program has a QP'
{ verbatim status --watch --json || true; } | head -n 2 >watch.log
python3 - <<'PYTHON'
import json

first, second = (json.loads(line)["processes"] for line in open("watch.log"))
assert [p["program"] for p in first] == ["rping", "rping"]
assert all(p["per_second"]["sent_bytes"] > 0 for p in second)
assert second[0]["counters"]["received_bytes"] > first[0]["counters"]["received_bytes"]
assert first[0]["qps"][0]["peer_qpn"] in (None, first[1]["qps"][0]["qpn"])
PYTHON

verbatim fault add delay packet=data by=1ms --pid "$client" >added.log
expect added "^rping\\[$client\\]: added: delay packet=data by=1ms$"
has_fired() {
	verbatim fault list | grep -E "^rping\\[$client\\]: fired [1-9]"
}
eventually has_fired
verbatim fault clear >cleared.log
expect cleared 'cleared 1 rule$'
[[ -z $(verbatim fault list) ]] || fail "a rule is left"
eventually has_traffic
refuses "'dely' is not an action" fault add dely packet=data
refuses "does not take 'remove'" fault remove
[[ $CONFIG != iwarp ]] || refuses 'makes no sense on iWARP' fault add drop packet=data

# A signal takes a while to reach every thread.
has_stopped() {
	[[ $(ps -L -o state= -p "$client" | sort -u) == T ]]
}
if [[ $CONFIG == roce ]]; then
	kill -STOP "$client"
	eventually has_stopped
	verbatim status >status.log
	kill -CONT "$client"
	expect status "process $client does not answer"
fi

qp=$(verbatim status --pid "$client" | awk '$2 == "RC" { print $1 }')
verbatim fault add "error op=send qp=$qp status=REM_OP_ERR" --pid "$client" >added.log
await_output client 'cq completion failed status 11'
