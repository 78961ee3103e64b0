"""Scans of large sources, kept on disk so that ranks share one copy and a resume skips the work."""

import os
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import xxhash

from dist_prep.arrays import Array
from dist_prep.storage.files import replace_file
from dist_prep.storage.paths import cache_folder

WORTH_KEEPING = 1 << 18  # values


def scanned(key: str | None, scan: Callable[[], Array]) -> Array:
    """The int64 result of `scan`, which `key` must fix. With no key, nothing is kept."""
    if key is None:
        return scan()
    path = os.path.join(cache_folder("scans"), xxhash.xxh3_128_hexdigest(key.encode()) + ".v1")
    with suppress(OSError, ValueError):
        stored = np.memmap(path, "<i8", "r").view(np.ndarray)
        if stored[0] == len(stored):
            return stored[1:]
    values = scan()
    if len(values) >= WORTH_KEEPING:
        with suppress(OSError):  # a cache that cannot be written only costs time
            os.makedirs(os.path.dirname(path), exist_ok=True)
            replace_file(path, np.array([len(values) + 1], "<i8"), values.astype("<i8", copy=False))
            return np.memmap(path, "<i8", "r").view(np.ndarray)[1:]
    return values
