#!/bin/bash
# Loading topologies, joining a subnet that runs, and the refusals.
# devices: ib
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=subnet.sh
. "$HARNESS/subnet.sh"

# refused REGEX ARG...: `verbatim ARG...` must print the cause and exit 2.
refused() {
	local status=0
	verbatim "${@:2}" >refusal.log 2>&1 || status=$?
	((status == 2)) || fail "verbatim ${*:2} exited with status $status"
	expect refusal "$1"
	[[ ! -e started ]] || fail "the program was started"
}

# survives_a_round_trip FILE [OPTION...]: the options are ibnetdiscover's.
survives_a_round_trip() {
	run first --topology "$1" -- ibnetdiscover "${@:2}"
	run second --topology first.log -- ibnetdiscover "${@:2}"
	diff <(grep -v '^# Topology' first.log) <(grep -v '^# Topology' second.log)
}

run default ibstat
expect default 'State: Active'
run default ibswitches
(($(grep -c ^Switch default.log) == 1)) || fail "not one switch"

cat >mixed.topo <<'END'
vendid=0x2c9
devid=0xc738
Switch 36 "S-0002c90300000010" # "core; rack 1" enhanced port 0 lid 300 lmc 0
[7] "H-0002c90300000020"[2] # 4xFDR10
[8] "R-0002c90300000030"[1] # 12xDDR
[9] "edge"[1] # 2xHDR
[10] "edge"[2] w=1 s=1
Switch 4 "edge"
[3] "H-0002c90300000040"[1] # 4xFDR
devid=0x1003
Ca 2 "H-0002c90300000020" # "node7 mlx4_0"
[2](2c90300000022) "S-0002c90300000010"[7] # lid 40 lmc 2 "core" lid 300 4xFDR10
Ca 1 "H-0002c90300000040" # "node8 mlx4_0"
Rt 1 "R-0002c90300000030" # "gateway"
END
survives_a_round_trip "$FAT_TREE"
survives_a_round_trip mixed.topo --grouping
survives_a_round_trip mixed.topo --full
for fact in 'enhanced port 0 lid 300' 'lid 40 lmc 2 .*4xFDR10' 12xDDR 2xHDR 1xSDR '4xFDR ' ^Rt; do
	expect second "$fact"
done
VERBATIM_TOPOLOGY=$PWD/mixed.topo start_opensm node7
reject sm ERR
stop opensm

printf 'Hca 1 "a"\n[1] "b"[1]\nHca 1 "b"\n' >pair.topo
run back-to-back --topology pair.topo --node b -- saquery --src-to-dst 2:1
expect back-to-back 'dlid\.+1$'
run back-to-back --topology pair.topo --node a -- saquery --src-to-dst 1:2
expect back-to-back 'dlid\.+2$'
run piped --topology <(cat "$FAT_TREE") --node host3 -- smpquery -D nodedesc 0
expect piped host3

# Tools from before XDR see it only in sysfs, in a path's rate and in PortInfo's bytes.
printf 'Hca 1 "a"\n[1] "b"[1] # 4xXDR\nHca 1 "b"\n' >xdr.topo
run xdr --topology xdr.topo -- sh -ec 'cat /sys/class/infiniband/vb_ib0/ports/1/rate
	saquery --src-to-dst 1:2; smpdump -D 0 0x15 1; ibv_devinfo -v
	ibportstate -D 0 1 espeed 2 reset >/dev/null || true; ibstat'
expect xdr '^800 Gb/sec \(4X XDR\)'
expect xdr 'rate\.+0x97$'
expect xdr ' 2900 0000 1c30 8f0f'
expect xdr 'active_speed:.*\(128\)'
expect xdr 'Rate: 100$'

sed '/^Ca.*host2/s/Ca/Cb/' "$FAT_TREE" >broken.topo
refused "broken.topo: line $(grep -n ^Cb broken.topo | cut -d: -f1): expected a node" \
	run --topology broken.topo -- touch started
refused 'absent.topo: No such file' run --topology absent.topo -- touch started
refused 'no InfiniBand subnet runs' link down leaf1 3

# The holder never opens the device, and its subnet is there all the same.
hold_subnet --fabric lab
run joined --fabric lab --node 0x0276620000002040 -- smpquery -D nodedesc 0
expect joined host4
run dump --fabric lab -- ibnetdiscover
sed 's/$/\r/' dump.log >saved.topo
run same --fabric lab --topology saved.topo --node host2 -- ibstat
run dump --fabric lab --node host3 -- ibnetdiscover
run origin --fabric lab --topology dump.log -- smpquery -D nodedesc 0
expect origin host3
run apart --topology pair.topo -- ibstat
refused 'conflicts.*--fabric' run --fabric lab --topology pair.topo -- touch started
refused 'sm none conflicts' run --fabric lab --sm none -- touch started
refused '"host9".*"host1", "host2"' run --fabric lab --node host9 -- touch started
refused 'is a switch' run --fabric lab --node leaf1 -- touch started
refused 'no port 9' link --fabric lab down leaf1 9
refused 'no cable' link --fabric lab down leaf1 8
refused 'down or up' link --fabric lab sideways leaf1 3
reject dump verbatim:
verbatim link --fabric lab down host1 1
run unplugged --fabric lab -- ibstat
expect unplugged 'this port is down.*verbatim link.*--fabric'
stop holder
run afresh --fabric lab --topology pair.topo -- ibstat

# One run after another finds the subnet as it was left. They share a shell to keep the gaps short.
cat >script.sh <<'END'
set -e
on() { "$HARNESS/launch" --fabric script "$@"; }
on --topology "$1" -- true
on --node host4 -- smpquery -D nodedesc 0
verbatim link --fabric script down host4 1
on --node host4 -- cat /sys/class/infiniband/vb_ib0/ports/1/state
verbatim link --fabric script down host3 1
on --topology "$1" --node host3 -- cat /sys/class/infiniband/vb_ib0/ports/1/state
on --topology "$1" --node host3 -- cat /sys/class/infiniband/vb_ib0/ports/1/state
END
sh script.sh "$FAT_TREE" >script.log
[[ $(xargs <script.log) == *'host4 1: DOWN 1: DOWN 4: ACTIVE' ]] || fail "$(<script.log)"
refused '"host4".*no topology loaded' run --fabric other --node host4 -- touch started

# Someone at a terminal hears that a named fabric's topology is not there, or no longer.
script -qec 'verbatim run --fabric other -- true' /dev/null >typed.log
expect typed 'fabric other has no topology loaded.*stays for 5 s'
run scripted --fabric other -- true
reject scripted .

# ulimit -f also holds for the copy in memory.
(ulimit -f 1 && refused 'cannot read the topology.*File too large' run --topology "$FAT_TREE" -- true)
