#!/usr/bin/env bash
# The rest of rsockets: riostream, udpong, and an ordinary TCP program under librspreload.
# devices: iwarp roce wire ib
# shellcheck source=apps.sh
. "$TOP/tests/apps/apps.sh"

riostream_test() {
	local options=(-S 4096 -C 10 -I 2 -T v)
	pair rdma 7471 riostream "${options[@]}" --- riostream -s "$ADDR" "${options[@]}"
	expect client '^custom '
}

# Datagram rsockets make an address handle without a GID, which every RoCE device refuses.
udpong_test() {
	start server udpong -b "$ADDR"
	eventually listens udp 7174
	run client udpong -s "$ADDR" -S 256 -C 50 -T echo
	expect client '^custom '
	stop server
}

unless_chaos riostream_test
[[ $CONFIG != ib ]] || unless_chaos udpong_test

preload=$(cc -print-file-name=rsocket/librspreload.so.1)
cc -o tcp_copy "$TOP/tests/apps/tcp_copy.c"
head -c 2000000 /dev/urandom >original
LD_PRELOAD=$preload start server sh -c "exec ./tcp_copy receive $ADDR 7479 >copy"
await_rdma 7479
LD_PRELOAD=$preload vb ./tcp_copy send "$ADDR" 7479 <original
finish server
cmp original copy
