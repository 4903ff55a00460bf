#!/usr/bin/env bash
# Devices with several ports, and a host's adapters by --node.
# devices: roce ib
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=lab.sh
. "$HARNESS/lab.sh"

export VERBATIM_DEVICE=$CONFIG,ports=2
ports=/sys/class/infiniband/$DEVICE/ports
gid=()
[[ $CONFIG == ib ]] || gid=(-g 0)

packets() {
	vb cat "$ports/$1/counters/port_xmit_packets"
}

run info ibv_devinfo
expect info 'phys_port_cnt:\s+2$'
[[ $(grep -c hca_id info.log) == 1 && $(grep -c PORT_ACTIVE info.log) == 2 ]] || fail "not one device with two ports"
(($(packets 1) + $(packets 2) == 0))
for program in ibv_rc_pingpong ibv_ud_pingpong; do
	twins tcp 18515 $program "${gid[@]}" -i 2 -n 50 -s 512
done
(($(packets 1) == 0 && $(packets 2) >= 300)) || fail "the ports count $(packets 1) and $(packets 2) packets"
pair tcp 18515 ibv_rc_pingpong "${gid[@]}" -i 1 -n 50 --- ibv_rc_pingpong "${gid[@]}" -i 2 -n 50 127.0.0.1
(($(packets 1) >= 50))
run_failing third ibv_rc_pingpong -i 3

echo "A rule picks its port."
start watch --fault 'port-down port=2' -- ibv_asyncwatch
await_output watch 'PORT_ERR.*port 2'
stop watch
reject watch 'port 1'
exits 3 spared --fault 'error op=send port=1' -- sh -c \
	"ibv_rc_pingpong ${gid[*]} -i 2 -n 5 & until ibv_rc_pingpong ${gid[*]} -i 2 -n 5 127.0.0.1; do sleep 0.05; done; wait"
refuses 'cannot have ports=9: it takes a number from 1 to 8' run --device roce,ports=9 -- true
refuses 'cannot have both netdev= and ports=' run --device roce,ports=2,netdev=lo -- true
[[ $CONFIG == ib ]] || exit 0

run stat ibstat
[[ $(grep -E 'Base lid|Port GUID' stat.log | sort -u | wc -l) == 4 ]] || fail "the ports share a LID or a GUID"
run second smpquery -P 2 -D nodeinfo 0
expect second '^LocalPort:\.+2$'

cat >site.topo <<'END'
Switch 8 "leaf"
Ca 2 "b" # "gpu17 mlx5_1"
[2] "leaf"[1]
Ca 2 "a" # "gpu17 mlx5_0"
[1] "leaf"[2]
[2] "leaf"[3]
Ca 1 "c" # "gpu18 mlx5_0"
[1] "leaf"[4]
END
export VERBATIM_DEVICE=ib VERBATIM_TOPOLOGY=$PWD/site.topo
links_of() {
	vb "$@" -- rdma link | grep -oP '^link \K\S+| state \K\S+' | xargs
}
[[ $(links_of --node gpu17) == 'vb_ib0/1 ACTIVE vb_ib0/2 ACTIVE vb_ib1/1 DOWN vb_ib1/2 ACTIVE' ]]
[[ $(links_of --node gpu17 --device ib,ports=2) == 'vb_ib0/1 ACTIVE vb_ib0/2 ACTIVE vb_ib1/1 DOWN vb_ib1/2 ACTIVE' ]]
[[ $(links_of --node 'gpu17 mlx5_1') == 'vb_ib0/1 ACTIVE' ]]
pair tcp 18515 --node gpu17 -- ibv_rc_pingpong -d vb_ib1 -i 2 -n 50 --- --node gpu18 -- ibv_rc_pingpong -n 50 127.0.0.1
run_failing narrow --node gpu18 --device ib,ports=2 -- ibv_devinfo
expect narrow '"gpu18 mlx5_0" has no port 2'
