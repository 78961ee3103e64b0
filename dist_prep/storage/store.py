"""The one way to inputs and finished datasets: list, stat, and open for reading in ranges.

Finding inputs may come before the ranks start, so this module loads no library.
"""

import errno
import glob
import os
import stat as modes
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from dist_prep.storage.readable import Readable


class Status(NamedTuple):
    kind: Literal["file", "folder", "other"]
    size: int
    mtime_ns: int
    identity: tuple[int, int] | None  # the same for two names of one file, if that is known


def status_of(found: os.stat_result) -> Status:
    mode, identity = found.st_mode, (found.st_dev, found.st_ino) if found.st_ino else None
    if modes.S_ISREG(mode):
        return Status("file", found.st_size, found.st_mtime_ns, identity)
    return Status("folder" if modes.S_ISDIR(mode) else "other", 0, found.st_mtime_ns, identity)


def stat(path: str) -> Status:
    return status_of(os.stat(path))


def find(path: str) -> Status | None:
    """Like `stat`, but None if nothing is there."""
    try:
        return stat(path)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
            return None
        raise


def is_file(path: str) -> bool:
    return (found := find(path)) is not None and found.kind == "file"


def is_folder(path: str) -> bool:
    return (found := find(path)) is not None and found.kind == "folder"


def children(folder: str) -> list[str]:
    """The names in a folder, in the order of their bytes."""
    return sorted(os.listdir(folder), key=os.fsencode)


def matches(pattern: str) -> list[str]:
    """The paths that a glob matches, in the order of a walk."""
    found = glob.glob(pattern, recursive=True)
    return sorted(found, key=lambda path: os.fsencode(path).split(b"/"))


def read(path: str, size: int = -1) -> bytes:
    """A whole file, or its first `size` bytes."""
    with open(path, "rb") as file:
        return file.read(size)


def open_file(path: str) -> "Readable":
    from dist_prep.storage.files import File

    return File(path)
