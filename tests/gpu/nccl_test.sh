#!/usr/bin/env bash
# PyTorch's all-reduce over NCCL's IB transport, between two ranks on one GPU that pose as two hosts.
# devices: roce ib
# timeout: 1800
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"

"${PYTHON:=python3}" -c 'import torch; assert torch.cuda.is_available()' 2>/dev/null ||
	skip "needs an NVIDIA GPU, and PyTorch in \$PYTHON"

cat >all_reduce.py <<'END'
import torch
import torch.distributed as group

group.init_process_group("nccl")
for size in [1, 1000, 1 << 22] * 10:
    ramp = torch.arange(size, device="cuda", dtype=torch.int32)
    values = ramp + group.get_rank()
    group.all_reduce(values)
    assert torch.equal(values, 2 * ramp + 1)
group.destroy_process_group()
print("the sums are right")
END
export MASTER_ADDR=127.0.0.1 MASTER_PORT=29500 WORLD_SIZE=2 NCCL_NET=IB NCCL_SOCKET_IFNAME=lo NCCL_DEBUG=INFO
PATIENCE=300

# start_ranks [OPTION...]: rank 0 also gets $FAULT.
start_ranks() {
	RANK=0 NCCL_HOSTID=first start first "$@" ${FAULT:+--fault "$FAULT"} -- "$PYTHON" all_reduce.py
	RANK=1 NCCL_HOSTID=second start second "$@" -- "$PYTHON" all_reduce.py
}

all_reduce() {
	start_ranks "$@"
	finish first
	finish second
	expect first 'via NET/IB'
	expect first 'the sums are right'
}

for rails in 1 2; do
	for lab in --no-check --check --chaos; do
		all_reduce --device "$CONFIG,count=$rails" --no-gpu-direct "$lab"
		reject first GDRDMA
		NCCL_NET_GDR_LEVEL=SYS all_reduce --device "$CONFIG,count=$rails" --gpu-direct "$lab"
		expect first GDRDMA
	done
done

FAULT='error op=write nth=20 status=RETRY_EXC_ERR' start_ranks --log warn
await_output first 'Got completion.*(status[= ]12|error 12|RETRY_EXC_ERR)'
kill "${job_pid[@]}" 2>/dev/null || true
wait

if grep -rqs IB_RESILIENCY_PORT_FAILOVER "$("$PYTHON" -c 'import nvidia.nccl as n; print(*n.__path__)')"; then
	NCCL_IB_RESILIENCY_PORT_FAILOVER=1 FAULT="port-down device=vb_${CONFIG}1 after=2s" \
		all_reduce --device "$CONFIG,count=2"
else
	echo "this NCCL has no port failover, so that was not tried"
fi
