#!/usr/bin/env bash
# Rules for packets on iWARP's stream.
# devices: iwarp
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=lab.sh
. "$HARNESS/lab.sh"

run late --fault 'delay packet=send by=50ms count=3' -- "$WITNESS" traffic send 5 9000
expect late 'all arrived'
(($(awk '$1 == "took" { print $2 }' late.log) >= 150)) || fail "the sends were not delayed"
exits 3 other --fault 'delay packet=read by=1min' -- "$WITNESS" traffic send 5 8

for markers in --mpa-markers --no-mpa-markers; do
	run damaged --explain $markers --fault 'corrupt packet=response nth=3' -- "$WITNESS" traffic read 5 9000
	expect damaged 'sends a Terminate: MPA: wrong CRC'
	expect damaged '^request 3: '
done
exits 3 unnoticed --no-mpa-crc --fault 'corrupt packet=data' -- "$WITNESS" traffic read 5 8
expect unnoticed 'all arrived'

run frames --pcap frames.pcap --fault 'delay packet=req,rep,dreq,drep by=100ms' -- "${BOTH_RPINGS[@]}"
expect frames 'fired 4 times'
verbatim trace frames.pcap >trace.log
awk '/MPA reply/ { exit $1 < 100 }' trace.log || fail "the reply was not delayed"

for rule in 'drop packet=data' 'duplicate packet=req' 'reorder packet=any'; do
	refuses 'makes no sense on iWARP' run --fault "$rule" true
done
refuses "iWARP cannot delay the packet 'rtu': the choices are req, rep," run --fault 'delay packet=rtu by=1s' true
