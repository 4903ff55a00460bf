#!/usr/bin/env bash
# A clone builds, here with clang, and installs: by make as under sudo, and by the GitHub action.
# needs: root
# timeout: 600
# shellcheck source=installed.sh
. "$TOP/tests/install/installed.sh"

clone="$PWD/a clone"
git -c safe.directory='*' clone --quiet "file://$TOP" "$clone"
chown -R nobody: "$clone"
hide_checkout
unset MAKEFLAGS BUILD
export CC=clang CMAKE_FLAGS=-DVERBATIM_WERROR=ON SUDO_USER=nobody SUDO_UID=65534

echo "sudo make install leaves the clone its owner's, and uninstall leaves no file."
staged=(--directory "$clone" "DESTDIR=$PWD/a stage" PREFIX=/opt/rdma)
(umask 077 && make "${staged[@]}" install) >make.log 2>&1
as_nobody 'a stage/opt/rdma/bin/verbatim' --version
find "$clone" ! -user nobody >foreign.log
reject foreign .
make "${staged[@]}" uninstall >>make.log 2>&1
find 'a stage' ! -type d -o -name '*verbatim*' >left.log
reject left .

echo "The action gives later steps the device, with its options."
export RUNNER_TEMP=$PWD GITHUB_ENV=$PWD/job-env GITHUB_PATH=$PWD/job-path GITHUB_STATE=$PWD/job-state

# action main|post: runs that end of action.yml, as GitHub's runner does.
action() {
	local state=()
	[[ $1 == main ]] || mapfile -t state < <(sed 's/^/STATE_/' job-state)
	env "${state[@]}" node "$clone/$(sed -n "s/^  $1: //p" "$clone/action.yml")" >"$1.log" 2>&1
}

# begin_job OPTIONS. The runner reads NAME<<END, the lines of a value, and END.
begin_job() {
	local name end value line
	rm -f job-env job-path job-state
	INPUT_OPTIONS=$1 action main
	job_env=("PATH=$(<job-path):$PATH")
	while IFS='<' read -r name _ end; do
		value=
		while read -r line && [[ $line != "$end" ]]; do
			value+=${value:+$'\n'}$line
		done
		job_env+=("$name=$value")
	done <job-env
}

step() {
	env "${job_env[@]}" bash -ec "$1" >step.log 2>&1
}

begin_job "--device iwarp --limit max_qp=64 --limit max_cq=32 --fault 'fail call=ibv_alloc_pd'"
step 'ibv_devinfo -v; ! rping -c -a 127.0.0.1'
expect step vb_iwarp0
expect step 'max_qp:\s+64$'
expect step 'max_cq:\s+32$'
echo 'int main(void) { return 0; }' | gcc -fsanitize=address -o sanitized -x c -
step 'ASAN_OPTIONS=detect_leaks=0 ./sanitized'
action post
expect post 'fired 1 time: fail call=ibv_alloc_pd'

echo "Its subnet lasts, and a rule that never fires fails the job."
cp "$clone/examples/fat-tree.topo" .
begin_job "--device ib --topology fat-tree.topo --fault qp-fatal"
step 'sleep 6; ibhosts'
expect step host4
! action post || fail "the job passed"
expect post 'without meeting every fault'

echo "So does a finding."
cat >leak.c <<'END'
#include <infiniband/verbs.h>
int main(void) { return !ibv_alloc_pd(ibv_open_device(*ibv_get_device_list(0))); }
END
gcc -o leak leak.c -libverbs
begin_job --check=strict
step ./leak
! action post || fail "the job passed"
expect post 'leak: 1 protection domain'
rm -rf "$clone"

check_installation "$(dirname "$(<job-path)")"
