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
vb /usr/bin/python3 tests/run_tests.py --dev "$DEVICE" --gid 0 -v >suite.log 2>&1 || status=$?
expect suite '^Ran [0-9]+ tests'

total=$(sed -nE 's/^Ran ([0-9]+) tests.*/\1/p' suite.log)
skipped=$(sed -nE 's/^(OK|FAILED) .*skipped=([0-9]+).*/\2/p' suite.log)
failed=$(grep -cE '^(ERROR|FAIL): ' suite.log || true)
passed=$((total - skipped - failed))
echo "$DEVICE: $passed passed, $failed failed, $skipped skipped"
sed -nE "s/.* skipped '(.*)'$/\1/p" suite.log | sort | uniq -c

# output_of TEST: what it printed as it ran, and its traceback.
output_of() {
	awk -v name="$1" '/^(test_|ERROR: |FAIL: )/ { mine = $1 == name || $2 == name } mine' suite.log
}

if [[ $CONFIG == iwarp ]]; then
	expected=$TOP/tests/apps/rdma_core_iwarp_failures.txt
	awk '/^(ERROR|FAIL): / { print $2 }' suite.log | sort >failed.txt
	grep '^test_' "$expected" | sort | diff - failed.txt >difference.log ||
		fail "the failures (>) are not the expected ones (<)"
	while read -r word rest; do
		case $word in
		symptom:) symptom=$rest ;;
		test_*) grep -qE "$symptom" <<<"$(output_of "$word")" || fail "$word failed in another way" ;;
		esac
	done <"$expected"
	((passed >= 43)) || fail "a test was skipped that should pass"
else
	((status == 0 && passed >= 135)) || fail "the suite exited with status $status"
fi
