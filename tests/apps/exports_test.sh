#!/usr/bin/env bash
# Our libibverbs offers all that Debian's and conda-forge's do: one missing name or version would
# keep a program that links a vendor's library from loading.
# shellcheck source=apps.sh
. "$TOP/tests/apps/apps.sh"

# Prints name@version for the public symbols. Private ones are bare names, and their versions are
# lines of their own, since we define them without one.
exports() {
	nm --dynamic --defined-only "$1" |
		awk '$2 == "A" || $3 ~ /@@/ || $3 !~ /@/ { sub(/@@IBVERBS_PRIVATE.*/, "", $3); print $3 }' | sort -u
}

exports "$BUILD/lib/verbatim/libibverbs.so.1" >ours
covers() {
	exports "$1" >theirs
	(($(wc -l <theirs) > 100)) || fail "cannot read the exports of $1"
	comm -13 ours theirs >missing.log
	[[ ! -s missing.log ]] || fail "we lack these exports of $1"
}

covers "$(cc -print-file-name=libibverbs.so.1)"
use_conda
covers "$CONDA/lib/libibverbs.so.1"
