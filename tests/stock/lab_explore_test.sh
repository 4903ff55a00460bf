#!/usr/bin/env bash
# `verbatim explore`, and the walk through docs/testing-your-program.md.
# devices: roce
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=lab.sh
. "$HARNESS/lab.sh"

explore() {
	timeout "$PATIENCE" verbatim explore "${@:2}" >explore.log 2>&1 && status=0 || status=$?
	((status == $1)) || fail "explore exited with status $status, not $1"
}

explore 0 -- "$MISUSE" careless right
expect explore '^\[4/4\] lab_misuse: fail call=ibv_reg_mr nth=1 \.\.\. ok, exit 1$'
expect explore '^4 runs: 0 crashed, 0 hung$'

# The script hides the crash, as one with a server in the background does.
explore 1 --timeout 3 -- sh -c "$MISUSE careless wrong; exit 0"
expect explore 'ibv_alloc_pd nth=1 \.\.\. HANG'
expect explore 'ibv_reg_mr nth=1 \.\.\. CRASH: Aborted'
expect explore '^    lab_misuse\[[0-9]+\]: error: Aborted$'
expect explore '^      from careless \(.*lab_misuse.c:[0-9]+\)$'
expect explore '^4 runs: 1 crashed, 1 hung$'
(ulimit -c 0 && eval "$(grep 'verbatim run.*ibv_reg_mr' explore.log)") >repeated.log 2>&1
expect repeated Aborted
# Two processes crash in one place.
explore 1 --timeout 1 --jobs 4 -- sh -c "$MISUSE careless wrong; $MISUSE careless wrong"
expect explore 'with the backtrace of run 4$'
expect explore '^They have 1 different backtrace.$'
refuses 'must pass with no fault' explore -- false
refuses 'makes no RDMA call' explore -- true

source=$TOP/examples/lab/goodbye.c
cc -g -o goodbye "$source" -lrdmacm -libverbs -pthread
run lucky ./goodbye
exits 1 unlucky --fault 'drop packet=data count=1' -- ./goodbye
expect unlucky 'the server got: Work Request Flushed Error'
sed 's/^\tMUST(!rdma_disconnect(id));/MUST(rdma_get_send_comp(id, \&(struct ibv_wc){ 0 }) == 1);&/' \
	"$source" >fixed.c
cc -g -o fixed fixed.c -lrdmacm -libverbs -pthread
run fixed --check --fault 'drop packet=data count=1' -- ./fixed
expect fixed 'the server got: goodbye'

# These programs lack a sanitizer's runtime.
[[ -s $BUILD/tests/sanitizer-runtime ]] || {
	explore 0 -- sh -c "mkdir lock || exit 1; $MISUSE careless right; sleep 0.2; rmdir lock"
	(($(nproc) == 1)) || expect explore 'the runs take turns'
	# Connection messages are tried too: late on iWARP, which is quicker than lost.
	explore 0 --device iwarp --each 0 -- ./fixed
	expect explore 'fixed: delay packet=rep by=500ms nth=1 \.\.\. ok, exit 0'
}
