#!/usr/bin/env bash
# The lab in a process with two devices of each kind.
# devices: mixed
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=lab.sh
. "$HARNESS/lab.sh"

# counts NAME NUMBER REGEX
counts() {
	[[ $(grep -cE -- "$3" "$1.log") == "$2" ]] || fail "$1 does not have $2 of: $3"
}

run all_down --fault port-down -- lab_devices ports 6
counts all_down 6 'is down$'
expect all_down 'fired 6 times'
run one_down --fault 'port-down device=vb_ib1' --fault 'device-removal device=VB_IWARP0' -- \
	lab_devices ports 2
expect one_down '^event on vb_ib1: port error'
expect one_down '^vb_ib1 is down'
expect one_down '^vb_iwarp0 is Input/output error'
counts one_down 4 'is active$'

start removed lab_devices removal
await_output removed ready
verbatim fault add 'device-removal device=vb_roce0'
finish removed

for kind in roce iwarp ib; do
	run replugged --device $kind --fault 'device-removal after=50ms for=50ms' -- lab_devices replug
done

run one_fails --fault 'fail call=ibv_reg_mr device=vb_roce1 errno=EPERM' -- lab_devices regions
expect one_fails '^vb_roce1: Operation not permitted'
counts one_fails 5 registered
exits 3 absent --fault 'fail call=ibv_reg_mr device=vb_roce2' -- lab_devices regions
refuses 'makes no sense on iWARP' run --fault 'drop packet=data device=vb_iwarp1' -- true

run tight --memlock 256K -- lab_devices regions
counts tight 4 registered
run leaks --check -- lab_devices regions
expect leaks 'leak: 1 memory region was not destroyed'

start live --fault 'drop packet=send count=1 device=vb_ib0' -- lab_devices traffic stay
await_output live 'all arrived'
verbatim status >status.log
counts status 6 '^lab_devices\[[0-9]+\] on vb_[a-z]+[01], port active'
counts status 1 'fault, fired 1 time'
verbatim status --json >status.json
python3 - <<'PYTHON'
import json

devices = {entry["device"]: entry for entry in json.load(open("status.json"))["processes"]}
assert [len(d["qps"]) for d in devices.values()] == [2, 2, 0, 2, 0, 2]
assert [len(d["regions"]) for d in devices.values()] == [2, 2, 0, 2, 0, 2]
assert devices["vb_iwarp0"]["counters"]["sent_packets"] == 0
assert devices["vb_ib0"]["counters"]["drops"] >= 1 and devices["vb_ib0"]["counters"]["retries"] >= 1
assert devices["vb_ib1"]["counters"]["sent_packets"] >= 12
PYTHON
! verbatim fault add port-down device=vb_roce2 2>added.log || fail "a rule was added for no device"
expect added 'selects none'
stop live

# One file holds all three kinds.
run captured --pcap all.pcap -- sh -c "lab_devices traffic && verbatim run --device iwarp -- $WITNESS traffic send 1 8"
verbatim trace all.pcap >trace.log
counts trace 2 ': RoCE connection'
counts trace 2 ': InfiniBand connection'
counts trace 1 ': iWARP connection'
tshark -r all.pcap --disable-protocol rpcordma -o tcp.try_heuristic_first:TRUE \
	-T fields -e frame.protocols >protocols.log 2>tshark.log
expect protocols '^erf:eth:ethertype:ip(v6)?:udp:infiniband'
expect protocols '^erf:infiniband'
expect protocols '^erf:eth:ethertype:ip:tcp:iwarp_mpa'
reject protocols malformed
