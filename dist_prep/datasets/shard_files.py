"""The files that hold a shard's columns. Writing, checksums and `verify` all go by this table."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from dist_prep.arrays import Array, Bytes, DType
from dist_prep.columns.documents import COLUMNS, Documents, Extent
from dist_prep.datasets.manifest import SHARD_ENDINGS, Manifest
from dist_prep.errors import check_version, damaged
from dist_prep.formats import megatron
from dist_prep.formats.megatron import Pair
from dist_prep.storage.readable import Readable


class ShardFile(ABC):
    name: str  # the manifest has its checksum as NAME_checksum
    column: str  # a shard has this file if its documents have this column

    version = 1
    in_blocks = True  # whether `.src` has a checksum for each of its blocks

    def __reduce__(self) -> tuple[Any, ...]:
        """There is one object for each file, on every rank."""
        return _named, (self.name, self.version)

    def path(self, shard: str) -> str:
        return shard + SHARD_ENDINGS[self.name]

    def header(self, size: Extent, dtype: DType) -> bytes:
        return b""

    @abstractmethod
    def size(self, size: Extent, dtype: DType) -> int:
        """Its bytes, for a shard of `size`."""

    @abstractmethod
    def pieces(
        self, size: Extent, dtype: DType, at: Extent, batch: Documents
    ) -> Iterator[tuple[int, Bytes]]:
        """The offsets and data that put `batch` at `at` in a shard of `size`."""

    @abstractmethod
    def documents(self, pair: Pair, start: int, stop: int) -> tuple[int, int]:
        """The first and the last document that some of its bytes belong to."""


class _Tokens(ShardFile):
    name, column = "bin", "tokens"

    def size(self, size: Extent, dtype: DType) -> int:
        return size.tokens * dtype.itemsize

    def pieces(
        self, size: Extent, dtype: DType, at: Extent, batch: Documents
    ) -> Iterator[tuple[int, Bytes]]:
        if not batch.lacks_tokens:
            yield at.tokens * dtype.itemsize, batch["tokens"]

    def documents(self, pair: Pair, start: int, stop: int) -> tuple[int, int]:
        width = pair.dtype.itemsize
        return pair.document_at(start // width), pair.document_at((stop - 1) // width)


class _Index(ShardFile):
    name, column = "idx", "lengths"

    def header(self, size: Extent, dtype: DType) -> bytes:
        return megatron.index_header(dtype, size)

    def size(self, size: Extent, dtype: DType) -> int:
        return megatron.places(size)[3]

    def pieces(
        self, size: Extent, dtype: DType, at: Extent, batch: Documents
    ) -> Iterator[tuple[int, Bytes]]:
        return megatron.index_pieces(size, dtype, at, batch)

    def documents(self, pair: Pair, start: int, stop: int) -> tuple[int, int]:
        return pair.documents_in_index(start, stop)


class Sidecar(ShardFile):
    """A column as it is, after 16 bytes: a magic, and a version as a little-endian uint64."""

    def __init__(self, name: str, magic: bytes, *, in_blocks: bool, version: int = 1) -> None:
        self.name = self.column = name
        self._magic, self.in_blocks, self.version = magic, in_blocks, version
        self._per, self.type = COLUMNS[name][0], np.dtype(COLUMNS[name][1])

    def header(self, size: Extent, dtype: DType) -> bytes:
        return self._magic + self.version.to_bytes(8, "little")

    def size(self, size: Extent, dtype: DType) -> int:
        return 16 + size[self._per] * self.type.itemsize

    def pieces(
        self, size: Extent, dtype: DType, at: Extent, batch: Documents
    ) -> Iterator[tuple[int, Bytes]]:
        yield self.size(at, self.type), batch[self.column].view(np.uint8)

    def documents(self, pair: Pair, start: int, stop: int) -> tuple[int, int]:
        first, last = (max(at - 16, 0) // self.type.itemsize for at in (start, stop - 1))
        return (pair.document_at(first), pair.document_at(last)) if self._per else (first, last)

    def checked(self, file: Readable, size: Extent) -> Readable:
        head = file.read(0, 16)
        if not head.startswith(self._magic) or file.size != self.size(size, self.type):
            raise damaged(file.path, "it does not fit the manifest; is it from another run?")
        check_version(file.path, int.from_bytes(head[8:], "little"), self.version)
        return file

    def read(self, file: Readable, start: int, stop: int) -> Array:
        width = self.type.itemsize
        return file.read_array(16 + start * width, (stop - start) * width, "u1").view(self.type)


class _FieldEnds(Sidecar):
    """Where each document's line of kept fields ends, as a uint64."""

    def __init__(self) -> None:
        super().__init__("field_sizes", b"DPFIELDS", in_blocks=False)
        self.name, self.type = "ends", np.dtype("<u8")

    def pieces(
        self, size: Extent, dtype: DType, at: Extent, batch: Documents
    ) -> Iterator[tuple[int, Bytes]]:
        ends = batch[self.column].cumsum(dtype=np.int64) + at.field_bytes
        yield self.size(at, self.type), ends.astype(self.type)


class Fields(ShardFile):
    """Plain JSONL with a line for each document, which other tools read as it is."""

    name = column = "fields"
    in_blocks = False

    def size(self, size: Extent, dtype: DType) -> int:
        return size.field_bytes

    def pieces(
        self, size: Extent, dtype: DType, at: Extent, batch: Documents
    ) -> Iterator[tuple[int, Bytes]]:
        yield at.field_bytes, batch[self.column]

    def documents(self, pair: Pair, start: int, stop: int) -> tuple[int, int]:
        return 0, pair.size.documents - 1

    def checked(self, file: Readable, size: Extent) -> Readable:
        if file.size != size.field_bytes:
            raise damaged(file.path, "it does not fit the manifest; is it from another run?")
        return file

    def read(self, file: Readable, start: int, stop: int) -> Array:
        return file.read_array(start, stop - start, "u1")


TOKENS, INDEX = _Tokens(), _Index()
MASK = Sidecar("mask", b"DPMASK\0\0", in_blocks=True)
# Outside the blocks, so that release 0.1 reads a deduplicated dataset's `.src`.
HASHES = Sidecar("hash", b"DPHASH\0\0", in_blocks=False)
SKETCHES = Sidecar("sketch", b"DPSKETCH", in_blocks=False, version=2)
SKETCHES_V1 = Sidecar("sketch", b"DPSKETCH", in_blocks=False)  # only ever checked or copied
SKETCHES_V1.type = np.dtype("V256")
FIELDS, FIELD_ENDS = Fields(), _FieldEnds()
SHARD_FILES = (TOKENS, INDEX, MASK, HASHES, SKETCHES, FIELDS, FIELD_ENDS)


def _named(name: str, version: int) -> ShardFile:
    return next(f for f in (*SHARD_FILES, SKETCHES_V1) if (f.name, f.version) == (name, version))


def files_of(manifest: Manifest) -> list[ShardFile]:
    """Those that all of its shards have."""
    sketches = SKETCHES if manifest.sketches else SKETCHES_V1
    files = (sketches if file is SKETCHES else file for file in SHARD_FILES)
    return [file for file in files if all(each.checksum(file.name) for each in manifest.shards)]


def files_for(**columns: object) -> list[ShardFile]:
    """The files of a shard that has the tokens, and those further columns that are true."""
    columns[FIELD_ENDS.column] = columns.get(FIELDS.column)
    return [file for file in SHARD_FILES if file in (TOKENS, INDEX) or columns.get(file.column)]
