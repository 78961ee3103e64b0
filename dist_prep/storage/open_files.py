"""Keeping files open for reading, but only so many in a process, whatever its datasets have."""

import itertools
import os
from collections import OrderedDict
from collections.abc import Callable
from threading import Lock
from typing import Any, TypeVar, cast

from dist_prep.errors import InputError
from dist_prep.storage import store
from dist_prep.storage.files import File
from dist_prep.storage.readable import Readable
from dist_prep.storage.status import Status

T = TypeVar("T")
MOST_OPEN = 128  # each may hold a few descriptors
_open: OrderedDict[tuple[int, object], Any] = OrderedDict()
_owners = itertools.count()


def _kept(owner: int, name: Any, opener: Callable[[Any], T]) -> T:
    key = owner, name
    try:
        _open.move_to_end(key)
        return cast(T, _open[key])
    except KeyError:
        _open[key] = found = opener(name)
    if len(_open) > MOST_OPEN:
        _open.popitem(last=False)
    return found


class OpenFiles:
    """One owner's share. A pickled copy starts with none."""

    def __init__(self) -> None:
        self._owner = next(_owners)
        self._locks: dict[object, Lock] = {}

    def opening(self, name: object) -> Lock:
        """Keeps threads from fetching one thing twice. A fork leaves the held ones behind."""
        return self._locks.setdefault((os.getpid(), name), Lock())

    def __reduce__(self) -> tuple[Any, ...]:
        return OpenFiles, ()

    def __del__(self) -> None:
        for key in list(_open or ()):  # it is None while Python exits
            if key[0] == self._owner:
                _open.pop(key, None)

    def get(self, name: Any, opener: Callable[[Any], T]) -> T:
        """What `opener(name)` gave, if that is still open."""
        return _kept(self._owner, name, opener)


def stamp_of(*files: Readable) -> str:
    """Changes when one of the files does."""
    return repr([(file.path, (now := file.status()).size, now.mtime_ns) for file in files])


def changed_while_read(name: str) -> InputError:
    return InputError(f"{name}: changed while it was being read. Restore it, and resume.")


def replaced_while_read(name: str) -> InputError:
    return InputError(
        f"{name}: is gone, since its dataset was replaced or removed while it was being read. "
        "Restore that dataset and resume, or start a new run on the new one."
    )


class Reopened(Readable):
    """A file on disk whose descriptor may be closed between reads. It refuses to see a change.

    `moved` is a name that it may get meanwhile.
    """

    def __init__(self, path: str, moved: str) -> None:
        self.path, self._moved, self._owner = path, moved, next(_owners)
        self._status: Status | None = None
        self._file()

    def _file(self) -> File:
        return _kept(self._owner, None, self._reopen)

    def _reopen(self, _: None) -> File:
        try:
            file = File(self.path)
        except FileNotFoundError:
            if not os.path.exists(self._moved):
                if self._status:
                    raise replaced_while_read(self.path) from None
                raise
            file = File(self._moved)
        now = file.status()
        if (first := self._status or now)._replace(identity=now.identity) != now:
            raise changed_while_read(self.path)
        self._status = first
        return file

    def __del__(self) -> None:
        if _open:  # it is None while Python exits
            self.close()

    @property
    def size(self) -> int:
        return self.status().size

    def status(self) -> Status:
        return cast(Status, self._status)

    def read(self, offset: int, size: int) -> bytes:
        return self._file().read(offset, size)

    def read_into(self, offset: int, view: memoryview) -> int:
        return self._file().read_into(offset, view)

    def mapped(self) -> memoryview:
        return self._file().mapped_alone()

    def close(self) -> None:
        _open.pop((self._owner, None), None)


def open_lightly(path: str, moved: str = "") -> Readable:
    """For a reader that keeps thousands of files."""
    return store.open_file(path) if store.is_far(path) else Reopened(path, moved)
