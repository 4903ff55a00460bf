# shellcheck shell=bash
# lib.sh, and the runs that Debian's and conda-forge's builds of a program share.
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"

[[ -v HOST_ADDR ]] || skip "needs a network namespace of its own"
# UCX and libfabric pass over loopback addresses.
ADDR=$HOST_ADDR
CONDA=$BUILD/conda

# For a step whose program has a race of its own, which docs/chaos.md describes.
unless_chaos() {
	if [[ -v VERBATIM_CHAOS ]]; then echo "left out under chaos: $*"; else "$@"; fi
}

use_conda() {
	[[ -x $CONDA/bin/ucx_perftest ]] || skip "conda-forge's builds are not installed"
	PATH=$CONDA/bin:$PATH
}

ucx_tests() {
	local test program=(ucx_perftest)
	export UCX_TLS=rc_verbs,ud_verbs
	[[ $(ucx_perftest -h 2>&1) != *'enable MPI mode'* ]] || program+=(-P 0)
	for test in tag_lat 'tag_bw -s 300000' ucp_put_lat 'ucp_put_bw -s 65536' 'ucp_get -s 65536' \
		ucp_add ucp_fadd ucp_swap ucp_cswap ucp_am_lat stream_bw; do
		# shellcheck disable=SC2086
		pair tcp 13337 "${program[@]}" --- "${program[@]}" "$ADDR" -n 100 -w 10 -t $test
		expect client '^Final: +100 '
		reject client 'ERROR|WARN'
	done
}

# On a disconnect, libfabric's rdm endpoints destroy their QP before they drain its CQ. An end that
# is descheduled just then loses the closing message, as it would on hardware, and is run again.
fi_pingpong_twins() {
	local twins=(twins tcp 47592 --explain -- fi_pingpong "$@")
	(trap end_test EXIT && "${twins[@]}") && return
	grep -q 'never polled' server.log client.log || fail "fi_pingpong $*"
	"${twins[@]}"
}

# libfabric_tests ENDPOINT_TYPE...
libfabric_tests() {
	local type size
	for type; do
		for size in 64 1024 65536; do
			[[ $type != dgram ]] || ((size <= 1024)) || continue
			fi_pingpong_twins -p verbs -e "$type" -I 50 -S "$size" -c
			expect client ' 50 +=50 '
		done
	done
}

# Messages this long go through the registration cache.
libfabric_cache_tests() {
	local monitor
	for monitor in memhooks userfaultfd; do
		FI_MR_CACHE_MONITOR=$monitor FI_MR_CACHE_MAX_COUNT=1024 \
			fi_pingpong_twins -p verbs -e rdm -I 50 -S 1048576 -c
		expect client ' 50 +=50 '
	done
}

# Debian's configuration switches UCX off, and UCX would rather use its own shared memory.
# shellcheck disable=SC2034
MPI_OPTIONS=(--mca pml ucx --mca osc ucx --mca pml_ucx_devices any --mca btl self --bind-to none
	--mca mpi_yield_when_idle 1 -x 'UCX_TLS=rc_verbs,ud_verbs,self' -x DEVICE)

build_mpi_check() {
	mpicc -O2 -o mpi_check "$TOP/tests/apps/mpi_check.c"
}

expect_four_ranks() {
	[[ $(grep -c 'of 4: all results are right' mpirun.log) == 4 ]] || fail "not every rank finished"
}
