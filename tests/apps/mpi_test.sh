#!/usr/bin/env bash
# Four Open MPI ranks on one host, through UCX's verbs transports.
# devices: roce ib
# shellcheck source=apps.sh
. "$TOP/tests/apps/apps.sh"

build_mpi_check
run mpirun mpirun "${MPI_OPTIONS[@]}" --oversubscribe -n 4 ./mpi_check
expect_four_ranks
