"""`FILE.idx`: where each record of a JSONL file starts. All in network byte order.

    header   magic, version, the source's size, mtime and sampled hash, records, checksum
    marks    for each GRAIN bytes of the source: the records and the newlines before them
    offsets  for each record: its first byte

The marks turn a byte offset into a record or line number with one small read.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import xxhash

from dist_prep.arrays import Array
from dist_prep.errors import FormatError, check_version
from dist_prep.storage.files import File, Write
from dist_prep.storage.readable import Readable

MAGIC = b"DPJSONIX"
VERSION = 1
GRAIN = 1 << 18
NUMBER = np.dtype(">i8")
_HEADER = struct.Struct(">8sQQqQQQ")
_SAMPLES, _SAMPLE_BYTES = 16, 4096


@dataclass(frozen=True)
class Stamp:
    """What tells one state of a source file from another."""

    size: int
    mtime_ns: int
    sample: int

    @property
    def stored_sample(self) -> str:
        """As manifests and receipts spell it."""
        return f"{self.sample:016x}"


def is_hashed_whole(size: int) -> bool:
    """Whether `sample_hash` covers every byte of a file of this size."""
    return size <= _SAMPLES * _SAMPLE_BYTES


def sample_hash(file: Readable, size: int) -> int:
    """A hash of a small file, or of evenly spaced samples of a large one, ends included."""
    if is_hashed_whole(size):
        return xxhash.xxh3_64_intdigest(file.read(0, size))
    places = (n * (size - _SAMPLE_BYTES) // (_SAMPLES - 1) for n in range(_SAMPLES))
    return xxhash.xxh3_64_intdigest(b"".join(file.read_many(places, _SAMPLE_BYTES)))


def header(stamp: Stamp, records: int) -> bytes:
    # The checksum leaves out the mtime, so that copies of a source differ in that field alone.
    checksum = xxhash.xxh3_64_intdigest(struct.pack(">QQQ", stamp.size, stamp.sample, records))
    return _HEADER.pack(MAGIC, VERSION, stamp.size, stamp.mtime_ns, stamp.sample, records, checksum)


def grains(size: int) -> int:
    """How many marks lie before byte `size`."""
    return -(-size // GRAIN)


def mark_place(grain: int) -> int:
    return _HEADER.size + 16 * grain


def offset_place(source_size: int, record: int) -> int:
    return mark_place(grains(source_size)) + 8 * record


def line_pieces(path: str, source_size: int, record: int, bounds: Array) -> Iterator[Write]:
    """The index's share for whole lines with edges `bounds`, in a source with no blank line."""
    yield path, offset_place(source_size, record), bounds[:-1].astype(NUMBER)
    first = grains(int(bounds[0]))
    places = np.arange(first, grains(int(bounds[-1]))) * GRAIN
    before = [np.searchsorted(bounds[:-1], places), np.searchsorted(bounds[1:] - 1, places)]
    yield path, mark_place(first), (np.stack(before, axis=1) + record).astype(NUMBER)


def is_ours(file: File) -> bool:
    return file.read(0, len(MAGIC)) == MAGIC


def fresh_records(file: File, stamp: Stamp) -> int | None:
    """The record count, or None if this index of ours is stale or torn."""
    found = file.read(0, _HEADER.size)
    if len(found) < _HEADER.size:
        return None
    _, version, _, _, _, records, _ = _HEADER.unpack(found)
    if 0 < version < 16:  # any other is damage
        check_version(file.path, version, VERSION)
    whole = found == header(stamp, records) and file.size == offset_place(stamp.size, records)
    return int(records) if whole else None


class IndexMismatch(FormatError):
    """An index that is damaged, or whose source changed but kept its size and time."""

    path: str


def mismatch(path: str) -> IndexMismatch:
    error = IndexMismatch(
        f"{path}: does not match its source, even when built again. Is the source still being "
        "written? Wait until it is complete, then run again."
    )
    error.path = path
    return error


class JsonlIndex:
    """Reads a fresh index, from `contents` if given and otherwise in ranges."""

    def __init__(self, path: str, source_size: int, records: int, contents: bytes | None = None):
        self.path, self.source_size, self.records = path, source_size, records
        self._store = File(path) if contents is None else contents

    def _numbers(self, place: int, count: int) -> Array:
        if isinstance(self._store, File):
            return self._store.read_array(place, count, NUMBER).astype(np.int64)
        return np.frombuffer(self._store, NUMBER, count, place).astype(np.int64)

    def bounds(self, start: int, stop: int) -> Array:
        """Where records `start` to `stop` begin. The source's size follows the last record."""
        count = min(stop + 1, self.records) - start
        found = self._numbers(offset_place(self.source_size, start), count)
        if stop == self.records:
            found = np.append(found, self.source_size)
        if found.min() < 0 or found.max() > self.source_size or (found[1:] <= found[:-1]).any():
            raise mismatch(self.path)
        return found

    def mark(self, grain: int) -> tuple[int, int]:
        """The records and newlines before a grain."""
        records, newlines = self._numbers(mark_place(grain), 2).tolist()
        if not (0 <= records <= self.records and records - 1 <= newlines <= grain * GRAIN):
            raise mismatch(self.path)
        return records, newlines

    def records_before(self, offset: int) -> int:
        if offset >= self.source_size:
            return self.records
        if offset == 0:
            return 0
        grain = offset // GRAIN
        low = self.mark(grain)[0]
        high = self.mark(grain + 1)[0] if grain + 1 < grains(self.source_size) else self.records
        if not 0 <= high - low <= GRAIN:
            raise mismatch(self.path)
        first = max(low - 1, 0)
        bounds = self.bounds(first, high)
        if (low and bounds[0] >= offset) or bounds[-1] < offset:  # the marks must enclose it
            raise mismatch(self.path)
        return first + int(np.searchsorted(bounds, offset))
