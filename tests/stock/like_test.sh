#!/usr/bin/env bash
# --like, on descriptions in the form and with the figures of real adapters'.
# devices: none
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=lab.sh
. "$HARNESS/lab.sh"

[[ -n ${HOST_ADDR:-} ]] || skip "needs namespaces"

# device NAME TRANSPORT PORTS FLAGS MAX_QP MAX_SGE ATOMICS MAX_SRQ [LINE]
device() {
	printf '%s\n' "hca_id:	$1" "	transport:			$2" '	vendor_id:			0x02c9' "	phys_port_cnt:			$3" \
		"	max_qp:				$5" "	device_cap_flags:		$4" '					RC_RNR_NAK_GEN' \
		'					Unknown flags: 0xC8480000' "	max_sge:			$6" "	atomic_cap:			$7" "	max_srq:			$8" "${9:-}"
}

# port NUMBER STATE MTU LAYER GID_TABLE WIDTH SPEED [GID...]
port() {
	printf '\t\t%s\n' "port:	$1" "	state:			$2" '	max_mtu:		4096 (5)' "	active_mtu:		$3" "	link_layer:		$4" \
		'	max_msg_sz:		0x40000000' "	gid_tbl_len:		$5" "	active_width:		$6" "	active_speed:		$7" "${@:8}"
}

up='PORT_ACTIVE (4)'
{
	echo '[root@gpu17 ~]# ibv_devinfo -v'
	device mlx5_0 'InfiniBand (0)' 1 0xed721c36 262144 30 'ATOMIC_HCA (1)' 8388608
	port 1 'PORT_DOWN (1)' '1024 (3)' Ethernet 255 '4X (2)' '10.0 Gbps (4)'
	device mlx5_1 'InfiniBand (0)' 1 0xed721c36 262144 30 'ATOMIC_HCA (1)' 8388608 '		ODP_SUPPORT'
	port 1 "$up" '1024 (3)' Ethernet 255 '2X (16)' '50.0 Gbps (64)' \
		'GID[  0]:		fe80:0000:0000:0000:0e42:a1ff:fe00:0001, RoCE v1' 'GID[  1]:		fe80::e42:a1ff:fe00:1, RoCE v2' \
		'GID[  4]:		0000:0000:0000:0000:0000:ffff:c000:0207, RoCE v1' 'GID[  5]:		::ffff:192.0.2.7, RoCE v2' \
		'GID[  9]:		2001:db8::7, RoCE v2' 'GID[ 10]:		2001:db8::8, RoCE v2' 'GID[ 11]:		2001:db8::9, RoCE v2'
	device mlx5_2 'InfiniBand (0)' 1 0xe97e1c36 131072 30 'ATOMIC_HCA (1)' 8388608
	port 1 "$up" '4096 (5)' InfiniBand 8 '4X (2)' '100.0 Gbps (128)' 'GID[  0]:		fe80:0000:0000:0000:0e42:a103:0000:0002'
} >mlx5.txt
{
	device irdma0 'InfiniBand (0)' 1 0x01221000 4092 6 'ATOMIC_NONE (0)' 0
	port 1 "$up" '1024 (3)' Ethernet 32 '4X (2)' '25.0 Gbps (32)' 'GID[  0]:		fe80::1, RoCE v2' 'GID[  1]:		::ffff:192.0.2.7, RoCE v2'
} >irdma.txt
{
	device cxgb4_0 'iWARP (1)' 2 0x00228000 65536 4 'ATOMIC_NONE (0)' 1024
	port 1 'PORT_DOWN (1)' '1024 (3)' Ethernet 1 '4X (2)' '25.0 Gbps (32)'
	port 2 "$up" '4096 (5)' Ethernet 1 '4X (2)' '25.0 Gbps (32)'
} >cxgb4.txt
{
	device bnxt_re2 'InfiniBand (0)' 1 0x01225d81 131073 6 'ATOMIC_GLOB (2)' 65536 \
		"$(printf '\t%s\n' 'max_qp_wr:	4351' 'max_qp_rd_atom:	126' 'max_cqe:	8388607')"
	port 1 "$up" '4096 (5)' Ethernet 256 '4X (2)' '25.0 Gbps (32)' \
		'GID[  0]:	fe80:0000:0000:0000:b226:28ff:fe00:0001, IB/RoCE v1' 'GID[  1]:	fe80::b226:28ff:fe00:1, RoCE v2' \
		'GID[  2]:	0000:0000:0000:0000:0000:ffff:c000:0207, IB/RoCE v1' 'GID[  3]:	::ffff:192.0.2.7, RoCE v2'
} >bnxt_re.txt

run roce --like mlx5.txt -- verbatim run -- ibv_devinfo -v -d mlx5_1
[[ $(grep -c 'cannot imitate' roce.log) == 1 ]] || fail "it did not say once what it lacks"
expect roce 'cannot imitate .*max_qp above 16384.*path migration.*RoCEv1'
reject roce 'AUTO_PATH_MIG|0x02c9|GID\[  [236]\]'
for line in 'max_sge:\s+30' 'max_qp:\s+16384' 'active_mtu:\s+1024' 'gid_tbl_len:\s+255' 'width:\s+2X' 'speed:\s+50.0' \
	'ATOMIC_HCA' ODP_SUPPORT 'GID\[  0\]:\s+fe80:.*:0099, RoCE v1' "GID\[  5\]:\s+::ffff:$HOST_ADDR, RoCE v2" 'GID\[ 11\]:\s+2001:db8::9'; do
	expect roce "$line"
done
run status --like <(sed 's/^/> /; s/$/\r/' mlx5.txt) -- ibstatus
expect status 'state:\s+1: DOWN'
expect status 'rate:\s+400 Gb/sec \(4X NDR\)'
run subnet --like mlx5.txt -- iblinkinfo
expect subnet '4X +106.25 Gbps'

export VERBATIM_LIKE=$PWD/mlx5.txt
for gid in 0 5 11; do
	twins tcp 18515 ibv_rc_pingpong -d mlx5_1 -g $gid -n 20
done
for VERBATIM_LIKE in "$PWD"/{mlx5,irdma,cxgb4,bnxt_re}.txt; do
	pair rdma 7174 rping -s -C 3 -V --- rping -c -a "$HOST_ADDR" -C 3 -V
done
run broadcom ibv_devinfo -v
for line in 'max_qp_rd_atom above 16' 'max_qp_wr:\s+4351' ATOMIC_GLOB 'GID\[  2\]:.*RoCE v1' "GID\[  3\]:\s+::ffff:$HOST_ADDR, RoCE v2"; do
	expect broadcom "$line"
done
VERBATIM_LIKE=$PWD/irdma.txt
run intel ibv_devinfo -v
reject intel 'XRC$|ODP_SUPPORT|device memory'
expect intel 'ATOMIC_NONE'
run_failing shared ibv_srq_pingpong -g 1
expect shared "Couldn't create SRQ"
unset VERBATIM_LIKE

refuses 'give one' run --like mlx5.txt --device ib -- true
refuses 'has no limits: that takes ibv_devinfo.s -v' run --like <(grep -v cap_flags irdma.txt) -- true
refuses 'cxgb4_0 is cut short' run --like <(head -n -9 cxgb4.txt) -- true
refuses 'irdma0 is there twice' run --like <(cat irdma.txt irdma.txt) -- true
refuses "max_qp cannot be '4,092'" run --like <(sed s/4092/4,092/ irdma.txt) -- true
refuses 'there is no hca_id line' run --like /dev/null -- true
refuses 'larger than 4 MiB' run --like /dev/zero -- true
