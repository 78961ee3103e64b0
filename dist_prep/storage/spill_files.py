"""Keeps a rank from waiting for the disk when its temporary files have left the system's cache."""

import os
import sys
import threading
from contextlib import suppress

from dist_prep.storage.files import File

MOST_REMOVERS = 4
_REMOVER = "dist_prep remover"  # a thread's name
_HINT_BYTES = 128 << 10  # Linux cuts a hint down to the disk's read-ahead, which may be this small


def read_ahead(file: File, offset: int, size: int) -> None:
    """Have the system fetch these bytes into its cache, and do not wait for them."""
    if sys.platform == "linux":
        for start in range(offset, offset + size, _HINT_BYTES):
            os.posix_fadvise(file.fd, start, _HINT_BYTES, os.POSIX_FADV_WILLNEED)


def _remove_if_possible(path: str) -> None:
    with suppress(OSError):  # what stays goes with its folder, when the job ends
        os.unlink(path)


def remove_in_background(path: str) -> None:
    """Freeing a file's blocks can take as long as writing them. The name is free at once.

    If several files are still being removed, this waits, so that they cannot fill the disk.
    """
    doomed = f"{path}.{os.urandom(4).hex()}.removed"
    try:
        os.rename(path, doomed)
    except FileNotFoundError:
        return
    if sum(each.name == _REMOVER for each in threading.enumerate()) < MOST_REMOVERS:
        with suppress(RuntimeError):  # the user may be at the limit of threads
            threading.Thread(target=_remove_if_possible, args=(doomed,), name=_REMOVER).start()
            return
    _remove_if_possible(doomed)
