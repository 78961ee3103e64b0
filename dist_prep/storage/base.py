"""What every place that keeps files can do. `store.store_of` picks the one for a path."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from dist_prep.storage.status import Status

if TYPE_CHECKING:  # it loads NumPy, which finding the inputs does without
    from dist_prep.storage.readable import Readable

# Within `store.listed_once`: the entries of each remote folder that has been listed.
listings: list[dict[str, dict[str, Status]]] = []


class Store(ABC):
    """A missing file is a FileNotFoundError everywhere. A `staged` file is always local."""

    is_far: bool  # each request waits for a server, so it pays to make many at once
    shares_files: bool  # several ranks can write one file, and a folder can be renamed

    @abstractmethod
    def stat(self, path: str) -> Status: ...

    @abstractmethod
    def size_at(self, path: str) -> int | None:
        """The size of the file that a write to this name would replace, or None."""

    @abstractmethod
    def children(self, folder: str) -> Iterable[str]: ...

    @abstractmethod
    def matches(self, pattern: str) -> Iterable[str]: ...

    @abstractmethod
    def read(self, path: str, size: int) -> bytes:
        """A whole file if `size` is negative, and otherwise its first bytes."""

    @abstractmethod
    def open(self, path: str, listed: Status | None, ahead: bool) -> "Readable": ...

    @abstractmethod
    def put(self, path: str, data: bytes) -> None:
        """Write a small file, whole or not at all."""

    @abstractmethod
    def place(self, staged: str, path: str) -> None:
        """Move a finished and synced file."""

    @abstractmethod
    def duplicate(self, source: str, path: str, staged: str) -> None:
        """Give a file a second name. If that takes a copy, it may go by way of `staged`."""

    @abstractmethod
    def delete(self, path: str) -> None:
        """A missing file is no error."""

    @abstractmethod
    def commit(self, path: str, data: bytes, expected: bytes | None, staged: str) -> None:
        """Replace `path` if it holds `expected` (None: no file), or raise ConflictError."""

    def check_commits(self, unused: str) -> None:  # noqa: B027
        """Refuse now if `commit` could not keep its promise. `unused` is a path to try it on."""

    def may_change(self, path: str) -> bool:
        """Whether a file can change while a job reads it."""
        return True

    def abandon_uploads(self, sizes: Mapping[str, int]) -> None:  # noqa: B027
        """Free what the server keeps of any unfinished uploads of these files."""
