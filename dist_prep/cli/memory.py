"""How a command's process gets its memory. A library call leaves that to its host program."""

import ctypes
import gc
import os

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # glibc's numbers
_LARGEST_KEPT, _KEPT_IN_ALL = 32 << 20, 48 << 20


def tune_for_batches() -> None:
    """Each batch needs the buffers that the last one freed, and a fresh page must be cleared."""
    gc.set_threshold(100_000)  # a batch is many short-lived objects, and holds no cycles
    gc.enable()
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # its own keeps 100 MB more
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT)
        mallopt(_M_TRIM_THRESHOLD, _KEPT_IN_ALL)
