#!/usr/bin/env bash
# 32 processes share the device at once: all 16 servers listen before any client starts.
# devices: iwarp roce wire ib
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"

ports=({7200..7215})
for port in "${ports[@]}"; do
	start "server$port" rping -s -a 127.0.0.1 -p "$port" -C 200 -V
done
for port in "${ports[@]}"; do
	await_rdma "$port"
done
for port in "${ports[@]}"; do
	start "client$port" rping -c -a 127.0.0.1 -p "$port" -C 200 -V
done
for port in "${ports[@]}"; do
	finish "client$port"
	finish "server$port"
	reject "client$port" 'mismatch|fail'
done
