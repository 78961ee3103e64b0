"""What is known of a file without reading it."""

import os
import stat as modes
from typing import Literal, NamedTuple

TAGGED = 1 << 62  # set in an `mtime_ns` that is the hash of an ETag


class Status(NamedTuple):
    kind: Literal["file", "folder", "other"]
    size: int
    mtime_ns: int  # for a URL, a hash of the object's version
    identity: tuple[int, int] | None  # the same for two names of one file, if that is known


def status_of(found: os.stat_result) -> Status:
    identity = (found.st_dev, found.st_ino) if found.st_ino else None
    if modes.S_ISREG(found.st_mode):
        return Status("file", found.st_size, found.st_mtime_ns, identity)
    kind: Literal["folder", "other"] = "folder" if modes.S_ISDIR(found.st_mode) else "other"
    return Status(kind, 0, found.st_mtime_ns, identity)
