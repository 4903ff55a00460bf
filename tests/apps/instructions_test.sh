#!/usr/bin/env bash
# A small message takes no more instructions than docs/performance.md says, give or take a compiler.
# devices: roce ib
# shellcheck source=apps.sh
. "$TOP/tests/apps/apps.sh"

[[ $(uname -m) == x86_64 ]] || skip "the counts are of x86-64's instructions"

# at_most COUNT WORD...
at_most() {
	local count
	count=$("$TOP/bench/count-instructions" "${@:2}")
	echo "${*:2}: $count"
	((count > 100 && count <= $1)) || fail "${*:2} takes $count instructions, against $1"
}

at_most 630 stream
at_most 630 stream inline
at_most 630 stream srq
at_most 660 stream write-imm
at_most 755 stream extended
at_most 735 stream extended inline
at_most 825 stream ud
at_most 1400 pingpong
at_most 1400 pingpong inline
at_most 1400 pingpong srq
at_most 1430 pingpong write-imm
at_most 1545 pingpong extended
at_most 1525 pingpong extended inline
at_most 1225 pingpong ud
