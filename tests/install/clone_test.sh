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
export RUNNER_TEMP=$PWD GITHUB_ENV=$PWD/job-env GITHUB_PATH=$PWD/job-path
OPTIONS="--device iwarp --limit max_qp=64 --limit max_cq=32 --fault 'fail call=ibv_alloc_pd'" \
	"$clone/scripts/github-action" >action.log 2>&1
rm -rf "$clone"

# Reads NAME<<END, the lines of a value, and END, as GitHub's runner does.
job_env=()
while IFS='<' read -r name _ end; do
	value=
	while read -r line && [[ $line != "$end" ]]; do
		value+=${value:+$'\n'}$line
	done
	job_env+=("$name=$value")
done <job-env
as_nobody env "${job_env[@]}" sh -c 'ibv_devinfo -v; ! rping -c -a 127.0.0.1' >step.log 2>&1
expect step vb_iwarp0
expect step 'max_qp:\s+64$'
expect step 'max_cq:\s+32$'
expect step 'fired 1 time: fail call=ibv_alloc_pd'
check_installation "$(dirname "$(<job-path)")"
