#!/usr/bin/env bash
# What the launcher does about rules: refusals, seeds, counts, exit status and signals.
# devices: roce
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=lab.sh
. "$HARNESS/lab.sh"

refuses "'explode' is not an action: the actions are fail, error," run --fault explode touch ran
refuses "packet cannot be 'rut': the choices are req, mra" run --fault 'drop packet=rut' touch ran
refuses "'drop' makes no sense on iWARP" run --device iwarp --fault 'drop packet=data' touch ran
printf '# fine\ndrop packet=rtu\n\nfail call=ibv_reg_mr nht=3\n' >bad.rules
refuses "bad.rules:4: .*'nht' is not a selector of fail: .* nth=" run --faults bad.rules touch ran
refuses "No such file" run --faults missing.rules touch ran
refuses "'max_qps' is not a limit: the limits are max_qp," run --limit max_qps=1 touch ran
refuses "max_sge cannot be '33'" run --limit max_sge=33 touch ran
refuses "memlock cannot be 'lots'" run --memlock lots touch ran
refuses "seed cannot be 'x'" run --seed x touch ran
refuses "cannot write the capture" run --pcap no/such/folder touch ran
refuses "'explode' is not an action" env --fault explode
[[ ! -e ran ]] || fail "a program ran although its options were refused"

# A rule that never fires spoils a pass, and nothing else.
idle=(--fault 'drop packet=rtu')
exits 3 idle "${idle[@]}" -- true
expect idle '^verbatim: seed [0-9]+ '
expect idle 'never fired: drop packet=rtu'
exits 7 failing "${idle[@]}" --seed 1 -- sh -c 'exit 7'
reject failing seed
exits 127 missing "${idle[@]}" -- no-such-program
exits $((128 + $(kill -l USR2))) killed "${idle[@]}" -- sh -c 'kill -USR2 $$'
[[ $(echo input | vb --check -- cat) == input ]] || fail "standard input did not reach the program"

# Signals reach the program, and it does not outlive the launcher.
start trapping --check -- sh -c 'trap "echo caught; exit 0" USR1; echo ready; while sleep 0.05; do :; done'
await_output trapping ready
kill -USR1 "$(pid_of trapping)"
finish trapping
expect trapping caught
start orphan --check -- sh -c 'echo "pid $$"; exec sleep 600'
await_output orphan pid
stop orphan KILL
has_ended() {
	[[ $(ps -o stat= -p "$1") != [RS]* ]]
}
eventually has_ended "$(awk '{ print $2 }' orphan.log)"

# Each process counts for itself, and the run adds up; a launcher inside joins in.
third=(--fault 'error op=write nth=3')
writes="$WITNESS traffic write 5 64"
run sum "${third[@]}" -- sh -c "$writes; verbatim run -- $writes; $writes 200>&-"
expect sum 'fired 3 times: error op=write nth=3'

# Selecting processes.
run rank --fault 'error op=write env=RANK=1' -- sh -c "RANK=0 $writes >0.log; RANK=1 $writes >1.log"
expect 0 'all arrived'
expect 1 '^request 1: '
run second --fault 'error op=write process=2' -- sh -c "$writes >0.log; $writes >1.log"
expect 0 'all arrived'
expect 1 '^request 1: '
run named --fault 'error op=write program=lab_witness' -- sh -c "$writes"
exits 3 unnamed --fault 'error op=write program=rping' -- sh -c "$writes"

# A file as Windows saves it, and one that is a pipe.
printf '\xef\xbb\xbf# faults\r\nERROR Op=Write NTH=2 status=rem_access_err # why\r\n' >windows.rules
run file --faults windows.rules -- sh -c "$writes"
expect file 'request 2: remote access error'
run pipe --faults <(echo 'error op=write nth=4') -- sh -c "$writes"
expect pipe '^request 4: '

# With no launcher, a process reports for itself.
run shell sh -c "eval \"\$(verbatim env --fault 'error op=write nth=2')\"; $writes"
expect shell '^request 2: '
expect shell 'lab_witness\[[0-9]+\]: fired 1 time'

# Every call can fail, once here, and with its own errno.
calls=$BUILD/tests/programs/lab_calls
run undisturbed "$calls" everything
[[ ! -s undisturbed.log ]] || fail "a call failed with no rule"
refuses 'the choices are' run --fault 'fail call=' true
rules=()
read -ra names < <(sed 's/.*the choices are //; s/,//g' refusal.log)
for name in "${names[@]}"; do
	rules+=(--fault "fail call=$name nth=1 errno=EPERM")
done
run each "${rules[@]}" -- "$calls" everything
[[ $(grep -E '^(ibv|rdma)_.*: Operation not permitted' each.log | sort -u | wc -l) == $((${#rules[@]} / 2)) ]] ||
	fail "not every call failed"
run plausible --fault 'fail call=rdma_listen count=2' -- "$calls" everything
[[ $(grep -c 'rdma_listen: Address already in use' plausible.log) == 2 ]] || fail "count=2 was not kept"
