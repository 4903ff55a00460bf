#!/usr/bin/env bash
# rdma-core's own suite, unmodified, less the tests of particular vendors' hardware.
# devices: iwarp roce ib
# timeout: 600
# shellcheck source=apps.sh
. "$TOP/tests/apps/apps.sh"

cp -r /usr/share/doc/rdma-core/tests tests
gunzip -r tests
rm -f tests/test_{mlx5_,efa,cuda}*

# Newer suites ask iproute2's rdma, which needs the kernel, for the interface. Given no links, they
# look in sysfs.
mkdir bin
printf '#!/bin/sh\necho []\n' >bin/rdma
chmod +x bin/rdma
PATH=$PWD/bin:$PATH

PATIENCE=500
status=0
vb /usr/bin/python3 tests/run_tests.py --dev "$DEVICE" --gid 0 -v >suite.log 2>&1 || status=$?
expect suite '^Ran [0-9]+ tests'

total=$(sed -nE 's/^Ran ([0-9]+) tests.*/\1/p' suite.log)
skipped=$(sed -nE 's/^(OK|FAILED) .*skipped=([0-9]+).*/\2/p' suite.log)
failed=$(grep -cE '^(ERROR|FAIL): ' suite.log || true)
passed=$((total - skipped - failed))
echo "$DEVICE: $passed passed, $failed failed, $skipped skipped"
sed -nE "s/.* skipped '(.*)'$/\1/p" suite.log | sort | uniq -c

if [[ $CONFIG == iwarp ]]; then
	# iWARP connects only through rdma_cm, and has no ACK timeout, RTR state or UD.
	by_hand=$(grep -c 'Error: Failed to modify QP state to RTS' suite.log)
	not_iwarp=$(grep -cE '^ERROR: test_rdmacm_async_(traffic|traffic_external_qp|udp_traffic) ' suite.log)
	((failed == by_hand + not_iwarp && passed >= 44)) || fail "a test failed that should pass"
else
	((status == 0 && passed >= 135)) || fail "the suite exited with status $status"
fi
