"""Keeping files open for reading, but only so many in a process, whatever its datasets have."""

import itertools
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, TypeVar, cast

from dist_prep.errors import InputError
from dist_prep.storage.readable import Readable

T = TypeVar("T")
MOST_OPEN = 128  # each may be a pair and a map: three descriptors
_open: OrderedDict[tuple[int, object], Any] = OrderedDict()
_owners = itertools.count()


class OpenFiles:
    """One owner's share. A pickled copy starts with none."""

    def __init__(self) -> None:
        self._owner = next(_owners)

    def __reduce__(self) -> tuple[Any, ...]:
        return OpenFiles, ()

    def __del__(self) -> None:
        for key in list(_open or ()):  # it is None while Python exits
            if key[0] == self._owner:
                _open.pop(key, None)

    def get(self, name: Any, opener: Callable[[Any], T]) -> T:
        """What `opener(name)` gave, if that is still open."""
        key = self._owner, name
        try:
            _open.move_to_end(key)
            return cast(T, _open[key])
        except KeyError:
            _open[key] = found = opener(name)
        if len(_open) > MOST_OPEN:
            _open.popitem(last=False)
        return found


def stamp_of(*files: Readable) -> str:
    """Changes when one of the files does."""
    return repr([(file.path, (now := file.status()).size, now.mtime_ns) for file in files])


def changed_while_read(name: str) -> InputError:
    return InputError(f"{name}: changed while it was being read. Restore it, and resume.")
