#!/usr/bin/env bash
# librdmacm's connection examples: many connections, migration, and the synchronous calls.
# devices: iwarp roce wire ib
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"

for options in '' '-c 16 -S 4096' -m; do
	read -r -a extra <<<"$options"
	pair rdma 7471 ucmatose "${extra[@]}" --- ucmatose -s 127.0.0.1 "${extra[@]}"
	expect server 'return status 0'
	expect client 'return status 0'
done

pair rdma 7472 rdma_server -s 127.0.0.1 -p 7472 --- rdma_client -s 127.0.0.1 -p 7472
expect server 'rdma_server: end 0'
expect client 'rdma_client: end 0'
