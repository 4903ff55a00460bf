#!/usr/bin/env bash
# The stock listing tools see exactly one device, with an active port.
# devices: iwarp roce wire ib
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"

run devices ibv_devices
expect devices "^\s+$DEVICE\s+[0-9a-f]{16}$"
[[ $(wc -l <devices.log) == 3 ]] || fail "more than one device is listed"

run info ibv_devinfo -v
expect info "hca_id:\s+$DEVICE"
expect info 'state:\s+PORT_ACTIVE'
expect info 'atomic_cap:\s+ATOMIC_(HCA|GLOB)'
case $CONFIG in
iwarp)
	expect info 'transport:\s+iWARP'
	expect info 'link_layer:\s+Ethernet'
	;;
ib)
	expect info 'link_layer:\s+InfiniBand'
	expect info 'port_lid:\s+[1-9]'
	;;
*)
	expect info 'link_layer:\s+Ethernet'
	expect info 'GID\[ +0\]:.*RoCE v2'
	;;
esac
