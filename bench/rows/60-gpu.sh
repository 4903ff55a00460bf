# shellcheck shell=bash disable=SC2034,SC2154
# These rows exist only where there is a GPU. Their programs have several threads, so none is pinned.
nvidia-smi --list-gpus >/dev/null 2>&1 || return 0

# gpu_write COLUMN
gpu_write() {
	timeout "$PATIENCE" verbatim run --gpu-direct -- "$BUILD/bench/gpu_write" libcuda.so.1 64 |
		cut -d' ' -f"$1"
}

# all_reduce IB|Socket [OPTION...]: two ranks on one GPU, which pose as two hosts.
all_reduce() {
	local line=(timeout 300 verbatim run "${@:2}" -- "${PYTHON:-python3}" "$TOP/bench/all_reduce.py")
	export MASTER_ADDR=127.0.0.1 MASTER_PORT=29500 WORLD_SIZE=2
	export NCCL_NET=$1 NCCL_SOCKET_IFNAME=lo NCCL_NET_GDR_LEVEL=SYS
	RANK=0 NCCL_HOSTID=first "${line[@]}" >server.log 2>&1 &
	job_pid[server]=$!
	RANK=1 NCCL_HOSTID=second "${line[@]}" 2>client.log
	finish server
}

table "GPU memory"

measure gpu-write GB/s gpu_write 1
measure bare-gpu-copy GB/s gpu_write 2
row gpu-write "Writes of 64 MiB, GPU to GPU" '>= 0.5' bare-gpu-copy "cuMemcpy to the host and back"

measure gpu-all-reduce GB/s all_reduce IB
measure gpu-all-reduce-direct GB/s all_reduce IB --gpu-direct
measure socket-all-reduce GB/s all_reduce Socket
row gpu-all-reduce "All-reduce of 256 MiB, through host memory" '>= 2' socket-all-reduce "NCCL's sockets"
row gpu-all-reduce-direct "The same with GPUDirect" '>= 2' socket-all-reduce "NCCL's sockets"
