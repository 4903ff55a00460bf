#!/usr/bin/env bash
# UCX's tagged, one-sided and atomic operations over its verbs transports.
# devices: roce wire ib
# shellcheck source=apps.sh
. "$TOP/tests/apps/apps.sh"

ucx_tests

cc -o ucx_cm "$TOP/tests/apps/ucx_cm.c" -lucp -lucs
export UCX_SOCKADDR_TLS_PRIORITY=rdmacm
pair rdma 7477 ./ucx_cm server "$ADDR" 7477 --- ./ucx_cm client "$ADDR" 7477
expect client 'echo is right'
