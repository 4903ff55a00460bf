#!/usr/bin/env bash
# The GitHub action's script builds a clone, here with clang, and sets up the job's later steps.
# needs: root
# timeout: 600
# shellcheck source=installed.sh
. "$TOP/tests/install/installed.sh"

git -c safe.directory='*' clone --quiet "file://$TOP" clone
hide_checkout
export RUNNER_TEMP=$PWD GITHUB_ENV=$PWD/job-env GITHUB_PATH=$PWD/job-path
CC=clang CMAKE_FLAGS=-DVERBATIM_WERROR=ON OPTIONS='--device iwarp' \
	clone/scripts/github-action >action.log 2>&1
rm -rf clone

mapfile -t job_env <job-env
as_nobody env "${job_env[@]}" ibv_devices >step.log
expect step vb_iwarp0
check_installation "$(dirname "$(<job-path)")"
