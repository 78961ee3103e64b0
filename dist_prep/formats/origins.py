"""`PREFIX.src`: where each document came from, and a checksum for each block of the dataset.

    header     magic, version, block size, documents, checksums; little-endian
    origins    for each document: its input (uint32) and its line, from 1 (uint64)
    checksums  uint64 each: the blocks of every shard's `.bin` and `.idx`, then of the origins

A block's checksum is its XXH3-64, seeded with the block's number in its region. A region's
checksum, kept in the manifest, is the sum of its blocks' modulo 2^64, so ranks can add it up.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import xxhash

from dist_prep.arrays import Array, Bytes, DType, as_bytes
from dist_prep.errors import check_version, damaged
from dist_prep.formats.documents import Documents, Extent
from dist_prep.formats.shard_files import SHARD_FILES, ShardFile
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


def regions(prefix: str, shards: dict[str, Extent], dtype: DType) -> list[Region]:
    """`shards` maps each pair's prefix to its size."""
    found, first = [], 0
    for number, (shard, size) in enumerate(shards.items()):
        for file in SHARD_FILES:
            found.append(Region(file.path(shard), 0, file.size(size, dtype), first, number, file))
            first = found[-1].blocks.stop
    origins = sum(size.documents for size in shards.values()) * ORIGIN.itemsize
    return [*found, Region(prefix + ".src", _HEADER.size, origins, first, 0, None)]


def read_blocks(all_regions: list[Region], wanted: range) -> Iterator[tuple[int, int, memoryview]]:
    """(region number, block number in it, data) for the wanted blocks. The buffer is reused."""
    buffer = np.empty(BLOCK, np.uint8).data
    for number, region in enumerate(all_regions):
        mine = range(max(wanted.start, region.first), min(wanted.stop, region.blocks.stop))
        if mine:
            with store.open_file(region.path) as file:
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

    def __init__(self, path: str, documents: int, blocks: int, inputs: int) -> None:
        self._file, self._documents, self._inputs = store.open_file(path), documents, inputs
        head = self._file.read(0, _HEADER.size)
        if len(head) == _HEADER.size and head.startswith(MAGIC):
            check_version(path, _HEADER.unpack(head)[1], VERSION)
        if head != header(documents, blocks):
            raise damaged(path, "its header does not fit the manifest; is it from another run?")
        if self._file.size != (size := checksum_place(documents, blocks)):
            raise damaged(path, f"it has {self._file.size} bytes, not {size}")

    def read(self, start: int, stop: int) -> Array:
        found = self._file.read_array(_HEADER.size + start * ORIGIN.itemsize, stop - start, ORIGIN)
        if (found["input"] >= self._inputs).any():
            raise damaged(self._file.path, "it names an input that the manifest lacks")
        return found

    def checksum(self, block: int) -> int:
        return int(self._file.read_array(checksum_place(self._documents, block), 1, "<u8")[0])
