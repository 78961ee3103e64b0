"""The files that hold a shard's columns. Writing, checksums and `verify` all go by this table."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from dist_prep.arrays import Bytes, DType
from dist_prep.formats import megatron
from dist_prep.formats.documents import Documents, Extent
from dist_prep.formats.megatron import Pair


class ShardFile(ABC):
    name: str  # its ending without the dot; the manifest has its checksum as NAME_checksum
    column: str  # a shard has this file if its documents have this column

    def path(self, shard: str) -> str:
        return f"{shard}.{self.name}"

    def header(self, size: Extent, dtype: DType) -> bytes:
        return b""

    @abstractmethod
    def size(self, size: Extent, dtype: DType) -> int:
        """Its bytes, for a shard of `size`."""

    @abstractmethod
    def pieces(self, size: Extent, at: Extent, batch: Documents) -> Iterator[tuple[int, Bytes]]:
        """The offsets and data that put `batch` at `at` in a shard of `size`."""

    @abstractmethod
    def documents(self, pair: Pair, start: int, stop: int) -> tuple[int, int]:
        """The first and the last document that some of its bytes belong to."""


class _Tokens(ShardFile):
    name, column = "bin", "tokens"

    def size(self, size: Extent, dtype: DType) -> int:
        return size.tokens * dtype.itemsize

    def pieces(self, size: Extent, at: Extent, batch: Documents) -> Iterator[tuple[int, Bytes]]:
        yield at.tokens * batch["tokens"].itemsize, batch["tokens"]

    def documents(self, pair: Pair, start: int, stop: int) -> tuple[int, int]:
        width = pair.dtype.itemsize
        return pair.document_at(start // width), pair.document_at((stop - 1) // width)


class _Index(ShardFile):
    name, column = "idx", "lengths"

    def header(self, size: Extent, dtype: DType) -> bytes:
        return megatron.index_header(dtype, size)

    def size(self, size: Extent, dtype: DType) -> int:
        return megatron.places(size)[3]

    def pieces(self, size: Extent, at: Extent, batch: Documents) -> Iterator[tuple[int, Bytes]]:
        return megatron.index_pieces(size, at, batch)

    def documents(self, pair: Pair, start: int, stop: int) -> tuple[int, int]:
        return pair.documents_in_index(start, stop)


TOKENS = _Tokens()
SHARD_FILES = (TOKENS, _Index())
