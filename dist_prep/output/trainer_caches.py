"""Megatron's cached sample indices, which new data under an old name would make wrong.

Megatron finds them by the dataset's path alone. They are not ours to remove, so the job stops.
"""

import glob
from collections.abc import Iterable

from dist_prep.errors import DistPrepError
from dist_prep.storage import store


def refuse_stale_caches(shards: Iterable[str]) -> None:
    """`shards` are the prefixes of the pairs that are about to be written."""
    for shard in shards:
        if store.is_far(shard):
            continue
        if glob.glob(glob.escape(shard) + "/cache/*_indices/*"):
            cache = f"the folder {shard}/cache"
        elif old_style := glob.glob(glob.escape(shard) + "_train_indexmap_*.npy"):
            cache = f"{min(old_style)} and the other _indexmap_ files of this dataset"
        else:
            continue
        raise DistPrepError(
            f"{shard}: Megatron has cached sample indices for this name, and with new data they "
            f"would give wrong samples. Remove {cache}, or choose another -o."
        )
