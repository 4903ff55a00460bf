# shellcheck shell=bash
# Helpers for the tests of the lab. Source it after lib.sh.

# By name alone, which a `sh -c` line can hold wherever the checkout is.
# shellcheck disable=SC2034 # for the tests
PATH=$PATH:$BUILD/tests/programs WITNESS=lab_witness MISUSE=lab_misuse

# exits STATUS NAME [OPTION... --] PROGRAM [ARG...]: as run, but it must exit with that status.
exits() {
	local status=0
	echo "+ ${*:3}"
	vb "${@:3}" >"$2.log" 2>&1 || status=$?
	((status == $1)) || fail "$2 exited with status $status, not $1"
}

# refuses REGEX COMMAND [ARG...]: a verbatim command must exit 2, and say why.
refuses() {
	local status=0
	verbatim "${@:2}" >refusal.log 2>&1 || status=$?
	((status == 2)) || fail "verbatim ${*:2} exited with status $status"
	expect refusal "$1"
}

# A command that runs both ends of rping, with $RPING as their options.
BOTH_RPINGS=(sh -c "rping -s -a 127.0.0.1 \$RPING & verbatim wait --port 7174 &&
	rping -c -a 127.0.0.1 -v \$RPING && wait \$!")
export RPING='-C 3 -V'
