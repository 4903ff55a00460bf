#!/usr/bin/env bash
# rdma-core's own suite, unmodified, less the tests of particular vendors' hardware.
# devices: iwarp roce ib
# timeout: 600
# shellcheck source=apps.sh
. "$TOP/tests/apps/apps.sh"

cp -r /usr/share/doc/rdma-core/tests tests
gunzip -r tests
rm -f tests/test_{mlx5_,efa,cuda}*

PATIENCE=500
status=0
vb /usr/bin/python3 tests/run_tests.py --dev "$DEVICE" --gid 0 -v >suite.out 2>&1 || status=$?
cat suite.out
exit $status
