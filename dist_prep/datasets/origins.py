"""`PREFIX.src`: where each document came from, and a checksum for each block of the dataset.

    header     magic, version, block size, documents, checksums; little-endian
    origins    for each document: its input (uint32) and its line, from 1 (uint64)
    checksums  uint64 each: the blocks of every shard's `.bin` and `.idx`, then of the origins

A block's checksum is its XXH3-64, seeded with the block's number in its region. A region's
checksum, kept in the manifest, is the sum of its blocks' modulo 2^64, so ranks can add it up.
"""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import xxhash

from dist_prep.arrays import Array, Bytes, DType, as_bytes
from dist_prep.columns.documents import Documents, Extent
from dist_prep.datasets.shard_files import ShardFile
from dist_prep.errors import check_version, damaged
from dist_prep.storage import store
from dist_prep.storage.files import Write

MAGIC = b"DPSOURCE"
VERSION = 1
BLOCK = 1 << 20
ORIGIN = np.dtype([("input", "<u4"), ("line", "<u8")])
_HEADER = struct.Struct("<8sIIQQ")


@dataclass(frozen=True)
class Region:
    """A stretch of one file that is checksummed in blocks."""

    path: str
    offset: int
    size: int
    first: int  # its first block, among all the dataset's
    shard: int
    file: ShardFile | None  # None for the origins, which belong to no one shard

    @property
    def blocks(self) -> range:
        return range(self.first, self.first - (-self.size // BLOCK))


def regions(
    source: str, shards: dict[str, Extent], dtype: DType, files: Sequence[ShardFile], start: int = 0
) -> list[Region]:
    """Those of the `.src` at `source`. `shards` maps the prefixes of its pairs to their sizes."""
    found: list[Region] = []

    def add(path: str, offset: int, size: int, shard: int, file: ShardFile | None) -> None:
        found.append(Region(path, offset, size, found[-1].blocks.stop if found else 0, shard, file))

    for in_blocks in (True, False):
        for number, (shard, size) in enumerate(shards.items(), start):
            for file in files:
                if file.in_blocks == in_blocks:
                    add(file.path(shard), 0, file.size(size, dtype), number, file)
        if in_blocks:
            documents = sum(size.documents for size in shards.values())
            add(source, _HEADER.size, documents * ORIGIN.itemsize, start, None)
    return found


def listed_blocks(all_regions: list[Region]) -> int:
    """How many blocks have their checksums in `.src`."""
    return next(region for region in all_regions if not region.file).blocks.stop


def read_blocks(all_regions: list[Region], wanted: range) -> Iterator[tuple[int, int, memoryview]]:
    """(region number, block number in it, data) for the wanted blocks. The buffer is reused."""
    buffer = np.empty(BLOCK, np.uint8).data
    for number, region in enumerate(all_regions):
        mine = range(max(wanted.start, region.first), min(wanted.stop, region.blocks.stop))
        if mine:
            with store.open_file(region.path, ahead=True) as file:
                for block in range(mine.start - region.first, mine.stop - region.first):
                    view = buffer[: min(BLOCK, region.size - block * BLOCK)]
                    yield number, block, view[: file.read_into(region.offset + block * BLOCK, view)]


def checksum(data: Bytes, block: int) -> int:
    return xxhash.xxh3_64_intdigest(as_bytes(data), block)


def checksum_place(documents: int, block: int) -> int:
    return _HEADER.size + documents * ORIGIN.itemsize + 8 * block


def header(documents: int, blocks: int) -> bytes:
    return _HEADER.pack(MAGIC, VERSION, BLOCK, documents, blocks)


def origin_piece(path: str, first: int, batch: Documents) -> Write:
    origins = np.empty(len(batch), ORIGIN)
    origins["input"], origins["line"] = batch["input"], batch["line"]
    return path, _HEADER.size + first * ORIGIN.itemsize, origins


class Origins:
    """Reads a `.src`, which must fit the dataset that the manifest describes."""

    def __init__(
        self, path: str, documents: int, blocks: int, inputs: int, first: tuple[int, int] = (0, 0)
    ) -> None:
        self._file, self._documents, self._inputs = store.open_file(path), documents, inputs
        self._first, self.blocks, self._checksums = first, blocks, (-1, np.zeros(0, "<u8"))
        head = self._file.read(0, _HEADER.size)
        if len(head) == _HEADER.size and head.startswith(MAGIC):
            check_version(path, _HEADER.unpack(head)[1], VERSION)
        if head != header(documents, blocks):
            raise damaged(path, "its header does not fit the manifest; is it from another run?")
        if self._file.size != (size := checksum_place(documents, blocks)):
            raise damaged(path, f"it has {self._file.size} bytes, not {size}")

    def read(self, start: int, stop: int) -> Array:
        found = self._file.read_array(_HEADER.size + start * ORIGIN.itemsize, stop - start, ORIGIN)
        if any(self._first):
            found["line"][found["input"] == 0] += self._first[1]
            found["input"] += self._first[0]
        if (found["input"] >= self._inputs).any():
            raise damaged(self._file.path, "it names an input that the manifest lacks")
        return found

    def checksum(self, block: int) -> int:
        if self._checksums[0] != (first := block - block % 4096):
            place, count = checksum_place(self._documents, first), min(4096, self.blocks - first)
            self._checksums = first, self._file.read_array(place, count, "<u8")
        return int(self._checksums[1][block - first])
