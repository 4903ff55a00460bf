# shellcheck shell=bash
# Helpers for the tests of `verbatim hosts`. Source it after lib.sh.
# shellcheck source=lab.sh
. "$HARNESS/lab.sh"

[[ -n ${HOST_ADDR:-} ]] || skip "needs namespaces"
unshare --map-current-user --net true || skip "needs user namespaces"

# scenes N [OPTION...] -- FUNCTION...: calls each of the test's functions on the first of N new hosts.
scenes() {
	local options=() scene
	while [[ $1 != -- ]]; do
		options+=("$1")
		shift
	done
	for scene in "${@:2}"; do
		{
			echo ". \"\$HARNESS/lib.sh\"; trap - EXIT"
			declare -f
			echo "$scene"
		} >scene.sh
		run "$scene" -- verbatim hosts "${options[@]}" -- bash scene.sh
	done
}
