"""The one way to inputs and finished datasets, on a disk or at a URL: list, stat and read.

Finding inputs may come before the ranks start, so this module loads no library.
"""

import errno
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from dist_prep.storage import base, forks
from dist_prep.storage.base import Store
from dist_prep.storage.disk import Disk
from dist_prep.storage.paths import is_url
from dist_prep.storage.status import Status

if TYPE_CHECKING:
    from dist_prep.storage.readable import Readable

T = TypeVar("T")
U = TypeVar("U")
_DISK = Disk()
forks.watch()


def store_of(path: str) -> Store:
    if not is_url(path):
        return _DISK
    from dist_prep.storage.remote import REMOTE  # a local job does without its slow imports

    return REMOTE


def is_far(path: str) -> bool:
    return store_of(path).is_far


def may_change(path: str) -> bool:
    return store_of(path).may_change(path)


@contextmanager
def listed_once() -> Iterator[None]:
    """Meanwhile a remote folder is listed only once, and its listing answers for its files."""
    base.listings.append({})
    try:
        yield
    finally:
        base.listings.pop()


def stat(path: str) -> Status:
    return store_of(path).stat(path)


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
    return sorted(store_of(folder).children(folder), key=os.fsencode)


def expect_many_in(folder: str) -> None:
    """Within `listed_once`, one request then does in place of one for each file."""
    if is_far(folder):
        children(folder)


def files_under(folder: str) -> Iterator[str]:
    """The paths of all the files below a folder, relative to it. Links are not followed."""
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


def matches(pattern: str) -> list[str]:
    """The paths that a glob matches, in the order of a walk."""
    found = store_of(pattern).matches(pattern)
    return sorted(found, key=lambda path: os.fsencode(path).split(b"/"))


def read(path: str, size: int = -1) -> bytes:
    """A whole file, or its first `size` bytes."""
    return store_of(path).read(path, size)


def open_file(path: str, listed: Status | None = None, *, ahead: bool = False) -> "Readable":
    """For a URL, `listed` saves a request, and `ahead` suits a reader that goes forward."""
    return store_of(path).open(path, listed, ahead)


def each(function: Callable[[U], T], items: Iterable[U], *, remote: bool) -> Iterator[T]:
    """Like `map`. If `remote`, the calls wait for a server side by side."""
    if not remote:
        return map(function, items)
    from dist_prep.storage.remote_files import side_by_side

    return side_by_side(function, items)
