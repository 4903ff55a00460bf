"""One of two ranks: prints the GB/s of a 256 MiB all-reduce over NCCL, as PyTorch makes it."""

import time

import torch
import torch.distributed as group

BYTES = 256 << 20
ROUNDS = 5


def all_reduce(values: torch.Tensor, rounds: int) -> float:
    """Returns the seconds taken."""
    start = time.monotonic()
    for _ in range(rounds):
        group.all_reduce(values)
    torch.cuda.synchronize()
    return time.monotonic() - start


def main() -> None:
    group.init_process_group("nccl")
    values = torch.ones(BYTES // 4, device="cuda", dtype=torch.int32)
    all_reduce(values, 1)  # the first one connects
    seconds = all_reduce(values, ROUNDS)
    if not bool((values == 2 ** (ROUNDS + 1)).all()):
        raise SystemExit("the sums are wrong")
    group.destroy_process_group()
    print(ROUNDS * BYTES / seconds / 1e9)


if __name__ == "__main__":
    main()
