#!/usr/bin/env bash
# rstream and rcopy carry checked data over the stock rsockets.
# devices: iwarp roce wire ib
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"

for size in 64 4096 300000; do
	options=(-p 7473 -S "$size" -C 10 -I 2 -T v)
	pair rdma 7473 rstream -b 127.0.0.1 "${options[@]}" --- rstream -s 127.0.0.1 "${options[@]}"
	expect client '^custom '
	reject client 'fail|error'
done

head -c 3000000 /dev/urandom >original
start server rcopy -p 7474
await_rdma 7474
run client rcopy original "127.0.0.1:$PWD/copy" -p 7474
eventually cmp original copy
stop server
