#!/usr/bin/env bash
# The same build of verbatim serves conda-forge's current rdma-core, UCX and libfabric.
# devices: iwarp roce wire ib
# shellcheck source=apps.sh
. "$TOP/tests/apps/apps.sh"

use_conda

run info ibv_devinfo -v
expect info "hca_id:\s+$DEVICE"
pair rdma 7174 rping -s -C 10 -V --- rping -c -a "$ADDR" -C 10 -V
pair rdma 7471 ucmatose --- ucmatose -s "$ADDR"
pair rdma 7471 rstream -S 4096 -C 10 -I 2 -T v --- rstream -s "$ADDR" -S 4096 -C 10 -I 2 -T v
libfabric_tests msg rdm

if [[ $CONFIG != iwarp ]]; then
	twins tcp 18515 ibv_rc_pingpong -g 0 -n 100 -c -e
	unless_chaos pair rdma 7174 udaddy --- udaddy -s "$ADDR"
	unless_chaos libfabric_tests dgram
	ucx_tests
fi
