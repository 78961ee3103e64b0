"""The one way to inputs and finished datasets: list, stat, and open for reading in ranges.

Finding inputs may come before the ranks start, so this module loads no library.
"""

import errno
import glob
import importlib
import os
import stat as modes
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar, cast

from dist_prep.storage.paths import is_url

if TYPE_CHECKING:
    from dist_prep.storage.readable import Readable


T = TypeVar("T")

TAGGED = 1 << 62  # set in an `mtime_ns` that is the hash of an ETag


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


# Within `listed_once`: the entries of each remote folder that has been listed.
listings: list[dict[str, dict[str, Status]]] = []


@contextmanager
def listed_once() -> Iterator[None]:
    listings.append({})
    try:
        yield
    finally:
        listings.pop()


# obstore's threads do not survive a fork, and it never starts others: its requests would hang.
obstore_is_stale = False


def _note_fork() -> None:
    global obstore_is_stale
    obstore_is_stale = "obstore" in sys.modules


os.register_at_fork(after_in_child=_note_fork)


def _remote() -> ModuleType:
    return importlib.import_module("dist_prep.storage.remote")


def stat(path: str) -> Status:
    """For a URL, `mtime_ns` is a hash of the object's version."""
    return cast(Status, _remote().stat(path)) if is_url(path) else status_of(os.stat(path))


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
    names = _remote().listing(folder) if is_url(folder) else os.listdir(folder)
    return sorted(names, key=os.fsencode)


def files_under(folder: str) -> Iterator[str]:
    """The paths of all the files below a folder, relative to it."""
    with listed_once():
        names = children(folder) if is_folder(folder) else []
        paths = {name: os.path.join(folder, name) for name in names}
        inner = {
            name for name, path in paths.items() if is_folder(path) and not os.path.islink(path)
        }
    for name in names:
        if name in inner:
            yield from (f"{name}/{each}" for each in files_under(paths[name]))
        else:
            yield name


def _remote_matches(base: str, parts: list[str]) -> Iterator[str]:
    if not parts:
        yield from [base] if find(base) else ()
    elif not glob.has_magic(parts[0]):
        yield from _remote_matches(f"{base}/{parts[0]}", parts[1:])
    else:
        deep = parts[0] == "**"
        yield from _remote_matches(base, parts[1:]) if deep else ()
        for name, status in _remote().listing(base).items():
            if not fnmatchcase(name, parts[0]) or (name[0] == "." and parts[0][0] != "."):
                continue
            if status.kind == "folder":
                yield from _remote_matches(f"{base}/{name}", parts if deep else parts[1:])
            elif len(parts) == 1:
                yield f"{base}/{name}"


def matches(pattern: str) -> list[str]:
    """The paths that a glob matches, in the order of a walk."""
    if is_url(pattern):
        parts = pattern.rstrip("/").split("/")
        found = list(set(_remote_matches("/".join(parts[:3]), parts[3:])))
    else:
        found = glob.glob(pattern, recursive=True)
    return sorted(found, key=lambda path: os.fsencode(path).split(b"/"))


def read(path: str, size: int = -1) -> bytes:
    """A whole file, or its first `size` bytes."""
    if is_url(path):
        remote = open_file(path)
        return remote.read(0, remote.size if size < 0 else size)
    with open(path, "rb") as file:
        return file.read(size)


def open_file(path: str, listed: Status | None = None, *, ahead: bool = False) -> "Readable":
    """For a URL, `listed` saves a request, and `ahead` suits a reader that goes forward."""
    if is_url(path):
        return cast("Readable", _remote().open_file(path, listed, ahead))
    from dist_prep.storage.files import File

    return File(path)


def each(function: Callable[[Any], T], items: Iterable[Any], *, remote: bool) -> Iterator[T]:
    """Like `map`. If `remote`, the calls wait for a server side by side."""
    return _remote().side_by_side(function, items) if remote else map(function, items)
