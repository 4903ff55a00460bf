#!/usr/bin/env bash
# Rules for calls, requests, completions, QPs and the device, and the limits.
# devices: iwarp roce wire ib
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=lab.sh
. "$HARNESS/lab.sh"

took() {
	awk '$1 == "took" { print $2 }' "$1.log"
}

for operation in send write read atomic; do
	run plain "$WITNESS" traffic $operation 5 8
	expect plain 'all arrived'
	run error --fault "error op=$operation nth=4 status=REM_OP_ERR" -- "$WITNESS" traffic $operation 5 8
	expect error '^request 4: remote operation error'
done
exits 3 other --fault 'error op=read' -- "$WITNESS" traffic write 5 8
exits 3 other --fault 'error op=write nth-qp=2' -- "$WITNESS" traffic write 5 8
exits 3 other --fault 'error op=write peer=192.0.2.9' -- "$WITNESS" traffic write 5 8
exits 3 other --fault 'error op=write after=1min' -- "$WITNESS" traffic write 5 8
run first --fault 'error op=write nth-qp=1' -- "$WITNESS" traffic write 5 8
if [[ $CONFIG != ib ]]; then
	run_failing peer --fault 'fail call=rdma_connect peer=127.0.0.1' -- rdma_client -s 127.0.0.1
	expect peer 'rdma_connect: Cannot allocate memory'
fi
run receive --fault 'error op=recv nth=2' -- "$WITNESS" traffic send 5 8
expect receive '^(receive 2: local length|request 2: remote invalid request) error'
run receive --fault 'error op=recv nth=2 status=LOC_PROT_ERR' -- "$WITNESS" traffic send 5 8
expect receive '^(receive 2: local protection|request 2: remote operation) error'

for queue in send recv; do
	run held --fault "hold completion=$queue for=50ms count=3" -- "$WITNESS" traffic send 5 8
	expect held 'all arrived'
	(($(took held) >= 150)) || fail "three completions were not held for 50 ms each"
done

# The rules that inject by time.
exits 3 calm --fault 'disconnect after=1min' --fault 'qp-fatal after=1min' -- "$WITNESS" watch '' 0
reject calm '^(client|server|device):'
expect calm 'port: active'
run cut --fault 'disconnect after=50ms count=1' -- "$WITNESS" watch DISCONNECTED 2
expect cut 'client: RDMA_CM_EVENT_DISCONNECTED'
expect cut 'server: RDMA_CM_EVENT_DISCONNECTED'
run flushed --fault 'disconnect after=200ms nth-qp=1' -- "$WITNESS" watch 'client: Work Request Flushed' 4
run fatal --fault 'qp-fatal after=200ms nth-qp=1' -- "$WITNESS" watch 'client: Work Request Flushed' 4
expect fatal 'device: local work queue catastrophic error'
run overrun --fault 'cq-overrun after=200ms nth-qp=1' -- "$WITNESS" watch 'catastrophic' 1
expect overrun 'device: CQ error'

# These count from the start, so they are added once the connection is up.
inject() {
	start "$1" "$WITNESS" watch "$3" "$4"
	await_output "$1" connected
	verbatim fault add "$2" >added.log
	finish "$1"
}
inject late 'qp-fatal nth-qp=1' 'client: Work Request Flushed' 4
expect late 'device: local work queue catastrophic error'
inject down 'port-down' 'port error' 1
expect down 'port: down'
inject bounce 'port-down for=50ms' 'port active' 1
expect bounce 'device: port error'
expect bounce 'port: active'
inject removed device-removal DEVICE_REMOVAL 3
expect removed 'device: local catastrophic error'
[[ $(grep -c 'Flushed' removed.log) == 8 ]] || fail "not every receive was flushed"
expect removed 'query: Input/output error'
expect removed '^0 devices'

# Clearing the rules lets go of what they hold.
start held --fault 'hold completion=send for=60min count=1' -- "$WITNESS" traffic send 5 8
is_holding() {
	verbatim fault list | grep 'fired 1 time'
}
eventually is_holding
verbatim fault clear >cleared.log
finish held
expect held 'all arrived'

# Traffic stops for a short outage, and carries on.
run outage --fault 'port-down for=200ms' --fault 'hold completion=send for=20ms count=2' -- \
	"$WITNESS" traffic send 5 8
expect outage 'all arrived'

run free "$WITNESS" hoard 8192
expect free '^1000 regions'
expect free '^100 QPs'
run tight --memlock 4M --limit max_qp=64 -- "$WITNESS" hoard 1048576
expect tight '^4 regions: Cannot allocate memory'
expect tight '^64 QPs of 64: Cannot allocate memory'
run few --limit max_mr=5,MAX_QP=3 --limit max_pd=2 -- "$WITNESS" hoard 1
expect few '^5 regions'
expect few '^3 QPs of 3'
run short --limit max_msg_sz=1K -- "$WITNESS" traffic write 1 1025
expect short 'request 1: local length error'
