"""Which rank of how many a loader is."""

import math
import os
import sys

from dist_prep.cluster.launch import launched
from dist_prep.errors import UsageError, whole_number


def has_process_group() -> bool:
    distributed = sys.modules.get("torch.distributed")
    return bool(distributed and distributed.is_available() and distributed.is_initialized())


def topology(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if rank is None and world_size is None:
        if has_process_group():
            distributed = sys.modules["torch.distributed"]
            return distributed.get_rank(), distributed.get_world_size()
        if os.environ.get("WORLD_SIZE", "1") != "1" or (launched() or (0, 1))[1] != 1:
            raise UsageError(
                "this is one of several tasks, but torch.distributed is not initialized, so all "
                "would read the same rows. Call init_process_group first, or pass rank and "
                "world_size."
            )
        return 0, 1
    size = whole_number("world_size", 1 if world_size is None and rank == 0 else world_size, 1)
    if whole_number("rank", 0 if rank is None and size == 1 else rank, 0) >= size:
        raise UsageError(f"rank is {rank}, but world_size is {size}.")
    return int(rank or 0), size


def check_lanes(lanes: int, world_size: int) -> None:
    if lanes % world_size:
        sizes = [size for size in range(1, lanes + 1) if lanes % size == 0]
        raise UsageError(
            f"world size {world_size} does not divide the {lanes} lanes. Use one of "
            f"{', '.join(map(str, sizes))}; or, for a new run, lanes={math.lcm(lanes, world_size)} "
            'or lanes="large".'
        )
