#!/usr/bin/env bash
# --check and --explain: each mistake is named, and its absence is not.
# devices: iwarp roce wire ib
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=lab.sh
. "$HARNESS/lab.sh"

is_clean() {
	run clean --check -- "$MISUSE" "$@"
	reject clean 'verbatim:'
}

# catches REGEX SCENE [ARG...]
catches() {
	exits 4 found --check -- "$MISUSE" "$2" wrong "${@:3}"
	expect found "error: $1"
	is_clean "$2" right "${@:3}"
}

names_place() {
	expect found "^    $1 in $2 \\(.*\\.c:[0-9]+\\)$"
	expect found '^      from scene_play \(.*scene\.c:[0-9]+\)$'
}

catches 'a send buffer changed before its completion: the request with wr_id 0 on QP 0x' changed
names_place posted end_post
catches 'a send buffer changed before its completion' relayed
catches 'a region was deregistered while work refers to it: the receive with wr_id 0x7' deregistered
names_place 'region registered' deregistered
names_place deregistered deregistered
catches 'memory was unmapped while work refers to it' unmapped
names_place unmapped unmapped
catches 'a request uses a stale region: .* a receive into .* given up by munmap' unmapped touched
names_place 'region registered' unmapped
names_place unmapped unmapped
if [[ ! -s $BUILD/tests/sanitizer-runtime ]]; then # whose allocator keeps the block
	catches 'a request uses a stale region' cached
	names_place unmapped cached
fi
catches 'the send queue of QP 0x[0-9a-f]+ can never drain' unsignalled
names_place 'QP created' create_qp
catches 'CQ [0-9]+ overran' overrun
if [[ $CONFIG == roce ]]; then
	catches 'destroying a completion queue is stuck on 1 event' unacknowledged
	names_place created unacknowledged
	catches 'destroying the rdma_cm ID 0x[0-9a-f]+ is stuck' unacknowledged_cm
	names_place destroyed unacknowledged_cm
fi

for offset in 0 1023; do
	exits 4 found --check -- "$MISUSE" overlapping $offset
	expect found 'posted receives overlap: the receive with wr_id 0x2 .* wr_id 0x1 still has'
done
is_clean overlapping 1024

exits 4 found --check -- "$MISUSE" unexpected never
expect found 'error: a send found no receive on QP 0x[0-9a-f]+, and was never delivered'
run found --check -- "$MISUSE" unexpected late
expect found 'warning: a send found no receive .* got through on a retry'
is_clean unexpected early

run found --check -- "$MISUSE" leaked wrong
expect found 'warning: leak: 3 memory regions were not destroyed when the program exited'
names_place created leaked
is_clean leaked right
run unchecked "$MISUSE" changed wrong
reject unchecked 'verbatim:'

explains() {
	run explained --explain -- "$MISUSE" refused "$1"
	expect explained "$2"
}
explains bounds 'write to 0x[0-9a-f]+\+64 ends 1 byte past region 0x[0-9a-f]+ \(1024 bytes\)'
if [[ $CONFIG == iwarp ]]; then
	expect explained 'the peer sent a Terminate: DDP: access outside the region'
else
	expect explained 'write with wr_id 0x3c0 fails with REM_ACCESS_ERR: the peer refused'
fi
expect explained 'enters Error, which ends 1 request with WR_FLUSH_ERR'
explains key 'write to .* uses key 0x1a2b, which no region or window has'
explains rights 'needs IBV_ACCESS_REMOTE_WRITE, which was not given to region'
explains length 'recv with wr_id 0 fails with LOC_LEN_ERR: the message is longer than its 16 bytes'
run explained --explain -- "$MISUSE" refused nothing
reject explained 'fails with|region'
run explained --explain -- "$MISUSE" unpolled wrong
expect explained 'discards 1 successful completion that the program never polled'
run explained --explain -- "$MISUSE" unpolled right
reject explained 'never polled'
run explained --explain -- "$MISUSE" unmapped wrong touched
expect explained 'a request uses a stale region: .* given up by munmap'
expect explained '^    region registered at .*/lab_misuse\+0x'
expect explained '^    unmapped at .*/lab_misuse\+0x'
run unexplained "$MISUSE" refused bounds
reject unexplained 'verbatim:'
run_failing nobody --explain -- rping -c -a 127.0.0.1 -p 9
expect nobody 'the connection with 127.0.0.1:9 was rejected: nothing listens there'
