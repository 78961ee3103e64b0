"""Making sense of what was passed to `Loader`."""

import math
import operator
import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from dist_prep.cluster.launch import launched
from dist_prep.errors import UsageError
from dist_prep.loader.opening import holds_documents


def whole(name: str, value: Any, least: int) -> int:
    if not hasattr(value, "__index__") or operator.index(value) < least:
        raise UsageError(f"{name} is {value!r}. Give a whole number from {least} up.")
    return operator.index(value)


def named_sources(sources: Any) -> dict[str, Any]:
    """A path is named by its last part, so that a dataset may move between runs."""
    if isinstance(sources, Mapping):
        if not sources or not all(isinstance(name, str) for name in sources):
            raise UsageError("sources must map one or more names, as strings, to sources.")
        return dict(sources)
    if (
        isinstance(sources, str)
        and not os.path.exists(sources)
        and not os.path.exists(sources + ".idx")
    ):
        sources = [part.strip() for part in sources.split(",") if part.strip()]
    elif isinstance(sources, str | os.PathLike):
        sources = [sources]
    if not isinstance(sources, list | tuple) or holds_documents(sources):
        return {"source": sources}
    if not all(isinstance(each, str | os.PathLike) for each in sources):
        raise UsageError("sources that are not paths need names. Pass a dict.")
    paths = [os.fspath(path) for path in sources]
    names = [os.path.basename(path.rstrip("/")) for path in paths]
    if not paths or len(set(paths)) < len(paths):
        raise UsageError(f"sources is {paths}. Name each source once.")
    return dict(zip(names if len(set(names)) == len(names) else paths, paths, strict=True))


def named_weights(weights: Any, names: list[str]) -> dict[str, Any]:
    if not isinstance(weights, Mapping):
        values = weights.split(",") if isinstance(weights, str) else np.ravel(weights).tolist()
        if len(values) != len(names):
            raise UsageError(
                f"there are {len(values)} weights for the sources {names}. Give one each."
            )
        return dict(zip(names, values, strict=True))
    if set(weights) != set(names):
        raise UsageError(f"the weights name {list(weights)}, but the sources are {names}.")
    return dict(weights)


def topology(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if rank is None and world_size is None:
        distributed = sys.modules.get("torch.distributed")
        if distributed and distributed.is_available() and distributed.is_initialized():
            return distributed.get_rank(), distributed.get_world_size()
        if os.environ.get("WORLD_SIZE", "1") != "1" or (launched() or (0, 1))[1] > 1:
            raise UsageError(
                "this is one of several tasks, but torch.distributed is not initialized, so all "
                "would "
                "read the same rows. Call init_process_group first, or pass rank and world_size."
            )
        return 0, 1
    size = whole("world_size", 1 if world_size is None and rank == 0 else world_size, 1)
    if whole("rank", 0 if rank is None and size == 1 else rank, 0) >= size:
        raise UsageError(f"rank is {rank}, but world_size is {size}.")
    return int(rank or 0), size


def check_lanes(lanes: int, world_size: int) -> None:
    if lanes % world_size:
        sizes = [size for size in range(1, lanes + 1) if lanes % size == 0]
        raise UsageError(
            f"world size {world_size} does not divide the {lanes} lanes. Use one of "
            f"{', '.join(map(str, sizes))}; or, for a new run, lanes={math.lcm(lanes, world_size)}."
        )
