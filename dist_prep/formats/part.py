"""A part: one rank's finished chunks, in a file that only grows. Little-endian.

    header  magic, version, the job's key
    frames  mark, chunk, stream, size, checksum; then the payload

A chunk is its data frames followed by a COMMIT frame, which holds its counts. A chunk counts only
if all its frames match their checksums, so parts need no syncing and a kill can tear them anywhere.
"""

import struct
from collections.abc import Callable, Iterator

import numpy as np
import xxhash

from dist_prep.cluster.comm import Array
from dist_prep.cluster.files import Bytes, File, as_bytes
from dist_prep.errors import FormatError
from dist_prep.formats.documents import FACTS, Documents
from dist_prep.formats.megatron import DType

MAGIC = b"DPPART\0\0"
VERSION = 1
COMMIT = 0xFFFF_FFFF
_HEADER = struct.Struct("<8sQ16s")
_FRAME = struct.Struct("<8sIIQQ")
_MARK = b"\xf5DPFRAME"
_COUNTS = struct.Struct("<QQ")


def _hasher(chunk: int, stream: int) -> xxhash.xxh3_64:
    return xxhash.xxh3_64(seed=chunk << 32 | stream)


def pack(batch: Documents) -> list[Bytes]:
    return [_COUNTS.pack(len(batch), len(batch.lengths)), batch.facts, batch.lengths, batch.tokens]


def unpack(payload: Array, dtype: DType) -> Documents:
    documents, sequences = _COUNTS.unpack_from(payload.data)
    lengths = _COUNTS.size + documents * FACTS.itemsize
    tokens = lengths + 4 * sequences
    return Documents(
        payload[_COUNTS.size : lengths].view(FACTS),
        payload[lengths:tokens].view("<i4"),
        payload[tokens:].view(dtype),
    )


class PartWriter:
    def __init__(self, path: str, job: bytes) -> None:
        self.file = File(path, "create")
        self._start = self._end = self.file.write(0, _HEADER.pack(MAGIC, VERSION, job))

    def add(self, chunk: int, stream: int, payload: list[Bytes]) -> None:
        hasher, views = _hasher(chunk, stream), [as_bytes(part) for part in payload]
        for view in views:
            hasher.update(view)
        head = _FRAME.pack(_MARK, chunk, stream, sum(map(len, views)), hasher.intdigest())
        self._end = self.file.write(self._end, b"".join([head, *views[:-1]]))
        self._end = self.file.write(self._end, views[-1])

    def commit(self, chunk: int, counts: Array) -> tuple[int, int]:
        """Finish a chunk. Returns where it starts and stops in the file."""
        start = self._start
        self.add(chunk, COMMIT, [np.append(start, counts).astype("<i8")])
        self._start = self._end
        return start, self._end


def _head(file: File, at: int, stop: int) -> tuple[int, int, int, int] | None:
    """(chunk, stream, size, checksum) of the frame at `at`, if a whole one is there."""
    head = file.read(at, _FRAME.size)
    if len(head) < _FRAME.size:
        return None
    mark, chunk, stream, size, checksum = _FRAME.unpack(head)
    return (
        (chunk, stream, size, checksum) if mark == _MARK and at + len(head) + size <= stop else None
    )


def _payload(
    file: File, at: int, chunk: int, stream: int, size: int, checksum: int
) -> Array | None:
    payload, hasher = np.empty(size, np.uint8), _hasher(chunk, stream)
    file.read_into(at + _FRAME.size, payload.data)
    hasher.update(payload.data)
    return payload if hasher.intdigest() == checksum else None


def read_stream(file: File, start: int, stop: int, stream: int) -> Iterator[Array]:
    """The payloads of one stream in one chunk."""
    while start < stop:
        head = _head(file, start, stop)
        wanted = head is not None and head[1] == stream
        payload = _payload(file, start, *head) if head and wanted else None
        if head is None or (wanted and payload is None):
            raise FormatError(
                f"{file.path}: damaged near byte {start}. Run the same command again, and the "
                "damaged chunk will be redone."
            )
        if payload is not None:
            yield payload
        start += _FRAME.size + head[2]


def _next_mark(file: File, at: int) -> int:
    while len(data := file.read(at, 1 << 20)) >= len(_MARK):
        if (found := data.find(_MARK)) >= 0:
            return at + found
        at += len(data) - len(_MARK) + 1
    return file.size


def sound_chunks(
    file: File, job: bytes, tick: Callable[[int], None]
) -> Iterator[tuple[int, int, int, Array]]:
    """(chunk, start, stop, counts) for each undamaged chunk, if the part belongs to `job`."""
    if file.read(0, _HEADER.size) != _HEADER.pack(MAGIC, VERSION, job):
        return
    at = sound_since = _HEADER.size
    stop = file.size
    while at < stop:
        tick(0)
        head = _head(file, at, stop)
        payload = _payload(file, at, *head) if head else None
        if head is None or payload is None:
            at = sound_since = _next_mark(file, at + 1)
            continue
        at += _FRAME.size + len(payload)
        if head[1] == COMMIT and (numbers := payload.view("<i8"))[0] >= sound_since:
            yield head[0], int(numbers[0]), at, numbers[1:]
