#!/usr/bin/env bash
# UCX's tagged, one-sided and atomic operations over its verbs transports.
# devices: roce wire ib
# shellcheck source=apps.sh
. "$TOP/tests/apps/apps.sh"

ucx_tests

# UCX patches libc as it loads, which may be before the first registration or after it.
if [[ ! -s $BUILD/tests/sanitizer-runtime ]]; then
	LD_PRELOAD=libucs.so.0 run before "$BUILD/tests/programs/freed_pages" libucs.so.0
	run after "$BUILD/tests/programs/freed_pages" libucs.so.0
fi

cc -o ucx_cm "$TOP/tests/apps/ucx_cm.c" -lucp -lucs
export UCX_SOCKADDR_TLS_PRIORITY=rdmacm
pair rdma 7477 ./ucx_cm server "$ADDR" 7477 --- ./ucx_cm client "$ADDR" 7477
expect client 'echo is right'
