#!/usr/bin/env bash
# The soak on one host.
# devices: iwarp roce wire ib
# timeout: 7200
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=../soak/soak.sh
. "$TOP/tests/soak/soak.sh"

# A fault rule turns shared memory's shortcuts off, so half of the workers have none.
place_worker() {
	wrapper=(env)
	[[ $CONFIG != wire ]] || wrapper+=(VERBATIM_LOSS=5)
	if [[ $CONFIG != iwarp ]] && (($1 >= workers / 2)); then
		wrapper=(env 'VERBATIM_FAULT=drop packet=any rate=5%')
	fi
}

for ((rank = 0; rank < workers; rank++)); do
	addresses+=(127.0.0.1)
done
soak
