#!/usr/bin/env bash
# libibverbs' pingpong examples, polling and sleeping, with their data checks.
# devices: roce wire ib
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"

route=(-g 0)
[[ $CONFIG != ib ]] || route=()

pingpong() {
	twins tcp 18515 "$@" -d "$DEVICE" -n 100 -c
	expect client '^100 iters in'
	reject server 'invalid data'
}

for program in ibv_{rc,uc,ud,srq}_pingpong; do
	pingpong "$program" "${route[@]}"
	pingpong "$program" "${route[@]}" -e
done
for mtu in 256 512 1024 2048 4096; do
	pingpong ibv_rc_pingpong "${route[@]}" -e -m "$mtu" -s 20000
done

run info ibv_devinfo -v
mapfile -t indexes < <(sed -nE 's/.*GID\[ *([0-9]+)\].*/\1/p' info.log)
((${#indexes[@]})) || fail "no GID is listed"
for index in "${indexes[@]}"; do
	pingpong ibv_rc_pingpong -e -g "$index"
	pingpong ibv_ud_pingpong -e -g "$index"
done
