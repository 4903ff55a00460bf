#!/usr/bin/env bash
# Rules for packets: datagrams show each effect as it is, and connections survive it.
# devices: roce wire ib
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=lab.sh
. "$HARNESS/lab.sh"

# arrives RULE LEAST NUMBERS
arrives() {
	run numbers --fault "$1" -- "$WITNESS" datagrams 6 "$2"
	expect numbers "^got $3\\.$"
}

run numbers "$WITNESS" datagrams 6 6
expect numbers '^got 1 2 3 4 5 6\.$'
arrives 'drop packet=data nth=2 count=2' 4 '1 4 5 6'
arrives 'drop packet=send every=3 count=2' 4 '1 2 4 5'
arrives 'corrupt packet=data nth=5' 5 '1 2 3 4 6'
arrives 'duplicate packet=data nth=3' 7 '1 2 3 3 4 5 6'
arrives 'reorder packet=data nth=2 by=1min' 6 '1 3 2 4 5 6'
arrives 'delay packet=data nth=1 by=500ms' 6 '2 3 4 5 6 1'
exits 3 other --fault 'drop packet=write,ack,cm' -- "$WITNESS" datagrams 6 6

for attempt in 1a 1b 2a; do
	run $attempt --fault 'drop packet=data rate=50%' --seed "${attempt:0:1}" -- "$WITNESS" datagrams 60 0
done
[[ $(grep ^got 1a.log) == "$(grep ^got 1b.log)" ]] || fail "one seed made different choices"
[[ $(grep ^got 1a.log) != "$(grep ^got 2a.log)" ]] || fail "two seeds made the same choices"
count=$(grep ^got 1a.log | wc -w)
((count > 15 && count < 45)) || fail "a rate of 50% let $count of 60 through"

for operation in send write read atomic; do
	run storm --seed 1 --fault 'drop packet=data,ack nth=3' --fault 'corrupt packet=data nth=7' \
		--fault 'duplicate packet=data,ack rate=20%' --fault 'reorder packet=data,ack rate=20% by=1ms' \
		--fault 'delay packet=data,ack rate=20% by=1ms' -- \
		"$WITNESS" traffic $operation 30 "$([[ $operation == atomic ]] && echo 8 || echo 70000)"
	expect storm 'all arrived'
done
run lost --explain --fault 'drop packet=data' -- "$WITNESS" traffic write 1 8
expect lost 'request 1: transport retry counter exceeded'
expect lost 'fails with RETRY_EXC_ERR: QP 0x[0-9a-f]+ did not answer'

# Connection messages. A delayed one still arrives when its sender has exited meanwhile.
run cm --pcap cm.pcap --fault 'duplicate packet=req' --fault 'delay packet=drep by=300ms' -- "${BOTH_RPINGS[@]}"
verbatim trace cm.pcap >trace.log
expect trace 'again: REQ'
expect trace ' DREP '
run rtu --pcap rtu.pcap --fault 'drop packet=rtu count=1' -- "${BOTH_RPINGS[@]}"
expect rtu 'fired 1 time: drop packet=rtu count=1'
expect rtu 'rdma-ping-2'
