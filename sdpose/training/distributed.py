"""Ranks of a `torchrun` job. A single process is rank 0 of 1."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch.distributed as dist


def get_rank() -> int:
    """Return this process's rank."""
    return dist.get_rank() if dist.is_initialized() else 0


def get_world_size() -> int:
    """Return the number of processes."""
    return dist.get_world_size() if dist.is_initialized() else 1


def broadcast_from_rank_zero(value: float) -> float:
    """Return rank 0's `value`, so that all ranks take the same decision although their clocks differ."""
    values = [value]
    if dist.is_initialized():
        dist.broadcast_object_list(values)
    return values[0]


@contextmanager
def run_rank_zero_first() -> Iterator[None]:
    """Run the block on rank 0 first, then on the other ranks, which can reuse its files."""
    if get_rank() > 0:
        dist.barrier()
    yield
    if get_rank() == 0 and get_world_size() > 1:
        dist.barrier()
