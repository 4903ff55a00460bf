#!/usr/bin/env bash
# GPU memory, against a double of the CUDA driver. It proves our logic, and nothing about a GPU.
# devices: iwarp roce wire ib
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"
# shellcheck source=lab.sh
. "$HARNESS/lab.sh"

double=$BUILD/tests/gpu/libcuda.so.1

run all --gpu-direct -- gpu_memory "$double"
expect all 'PASSED +\] 8 test'
[[ $CONFIG != iwarp ]] || run in_place --gpu-direct --no-mpa-crc -- gpu_memory "$double"
run chaos --gpu-direct --chaos --check -- gpu_memory "$double" 'a*'
exits 4 stale --gpu-direct --check -- gpu_memory "$double" 'freed*'
expect stale 'a request uses a stale region: .* given up by cudaFree'
GPU_DIRECT=off run without gpu_memory "$double" 'libraries*'
expect without 'needs --gpu-direct'
[[ $CONFIG == iwarp ]] || run two_processes --gpu-direct -- "$BUILD/bench/gpu_write" "$double" 1
run plain gpu_memory "$double" 'a_dmabuf*'
