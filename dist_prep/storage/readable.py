"""An open file that is read in ranges, wherever it is kept."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from dist_prep.arrays import Array, as_bytes
from dist_prep.errors import damaged
from dist_prep.storage.status import Status


class Readable(ABC):
    path: str

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def status(self) -> Status:
        """Its state now."""

    @abstractmethod
    def read(self, offset: int, size: int) -> bytes:
        """`size` bytes, or fewer only at the end of the file."""

    @abstractmethod
    def read_into(self, offset: int, view: memoryview) -> int:
        """Fill `view`, or less of it only at the end of the file. Returns the bytes read."""

    @abstractmethod
    def mapped(self) -> memoryview:
        """All its bytes, of which only those that are used get read."""

    @abstractmethod
    def close(self) -> None: ...

    def read_many(self, offsets: Iterable[int], size: int) -> Iterator[bytes]:
        return (self.read(at, size) for at in offsets)

    def expect(self, offset: int = 0) -> None:  # noqa: B027
        """Reading will soon start here."""

    def read_array(self, offset: int, count: int, dtype: DTypeLike) -> Array:
        values = np.empty(count, dtype)
        if self.read_into(offset, as_bytes(values)) < values.nbytes:
            raise damaged(self.path, f"it ends before byte {offset + values.nbytes}")
        return values
