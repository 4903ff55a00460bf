#!/usr/bin/env bash
# --chaos: each program of examples/races fails under most seeds, and under none once it is fixed.
# devices: roce iwarp ib
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=lab.sh
. "$HARNESS/lab.sh"

seeds=${SEEDS:-6}

for source in "$TOP"/examples/races/*.c; do
	name=$(basename "$source" .c) failures=0
	[[ $name != lost_datagram || $CONFIG != iwarp ]] || continue
	cc -o "$name" "$source" -lrdmacm -libverbs
	for ((seed = 1; seed <= seeds; seed++)); do
		run fixed --chaos --seed "$seed" -- "./$name" fixed >/dev/null
		vb --chaos --seed "$seed" -- "./$name" >racy.log 2>&1 && status=0 || status=$?
		((status < 2)) || fail "$name exited with status $status under seed $seed"
		failures=$((failures + status))
	done
	echo "$name: $failures of $seeds"
	# The one that needs two threads at once may find only one processor.
	((2 * failures >= seeds)) || [[ $name == last_byte && $failures -gt 0 ]] || fail "$name was too lucky"
done

exits 1 told --chaos --explain -- ./failed_opcode
expect told '^verbatim: the program failed under --chaos --seed [0-9]+$'
expect told "^verbatim: this seed's adapter "
expect told 'on QP 0x[0-9a-f]+ of process [0-9]+, chaos put rubbish in the opcode'
run checked --chaos --seed 1 --check -- ./missing_fence fixed

exits 1 explored -- verbatim explore --chaos 3 --seed 7 --report seeds.json -- ./failed_opcode
expect explored '^\[3/3\] seed 9 \.\.\. FAIL: exit 1$'
expect explored '^    verbatim run .*--chaos --seed 9 -- ./failed_opcode$'
[[ $(grep -c '"result": "failed"' seeds.json) == 3 ]]
run explored -- verbatim explore --chaos 3 -- ./failed_opcode fixed
