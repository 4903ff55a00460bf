#!/usr/bin/env bash
# What gpu_double_test.sh does, against NVIDIA's own driver; and perftest, if it was built for CUDA.
# devices: iwarp roce wire ib
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=lab.sh
. "$HARNESS/lab.sh"

nvidia-smi --list-gpus >/dev/null 2>&1 || skip "needs an NVIDIA GPU"
export VERBATIM_GPU_DIRECT=on

run driver gpu_memory libcuda.so.1
if [[ $(ib_write_bw --help 2>&1) == *--use_cuda* ]]; then
	perftest ib_write_bw -R --use_cuda=0
	perftest ib_read_bw -R --use_cuda=0
else
	echo "perftest was not built for CUDA, so it was not tried"
fi
