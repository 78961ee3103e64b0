"""A part: one rank's finished chunks, in a file that only grows. Little-endian.

    header  magic, version, the job's key
    frames  mark, stream, size, checksum; then the payload

A chunk is its data frames followed by a COMMIT frame, which says where the chunk starts, which
chunk it is, and its counts. A chunk counts only if all its frames match their checksums, so parts
need no syncing and a kill can tear them anywhere.
"""

import struct
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import xxhash

from dist_prep.arrays import Array, Bytes, as_bytes
from dist_prep.errors import FormatError
from dist_prep.storage.files import File

MAGIC = b"DPPART\0\0"
VERSION = 7
COMMIT = 0xFFFF_FFFF
_HEADER = struct.Struct("<8sQ16s")
_FRAME = struct.Struct("<8sQQQ")
_MARK = b"\xf5DPFRAME"

_SMALL, _WRITTEN_AT_ONCE = 1 << 16, 1 << 18
_LEFT_IN_THE_CACHE = 512 << 20  # bytes at a part's start


def _checksum(at: int, stream: int, payload: memoryview) -> int:
    return xxhash.xxh3_64_intdigest(payload, at ^ stream << 32)


class PartWriter:
    def __init__(self, path: str, job: bytes, *, disk_is_idle: bool = False) -> None:
        """The system sends a large part to the disk sooner or later. It had better do so while the
        disk is idle than during the merge. A small part is removed before it gets there."""
        self.file, self._disk_is_idle = File(path, "create"), disk_is_idle
        self._start = self._end = self.file.write(0, _HEADER.pack(MAGIC, VERSION, job))
        self._waiting = bytearray()  # small frames are written together
        self._written = self._end

    def add(self, stream: int, payload: Bytes) -> int:
        """Returns where the frame starts."""
        start, view = self._end, as_bytes(payload)
        self._waiting += _FRAME.pack(_MARK, stream, len(view), _checksum(start, stream, view))
        self._end += _FRAME.size + len(view)
        if len(view) >= _SMALL:
            self._flush()
            self._write(start + _FRAME.size, view)
            self._written = self._end
        else:
            self._waiting += view
            if len(self._waiting) >= _WRITTEN_AT_ONCE:
                self._flush()
        return start

    def _write(self, at: int, data: Bytes) -> int:
        is_sent_now = self._disk_is_idle and at > _LEFT_IN_THE_CACHE
        return (self.file.write_behind if is_sent_now else self.file.write)(at, data)

    def _flush(self) -> None:
        self._written = self._write(self._written, self._waiting)
        self._waiting = bytearray()

    def commit(self, numbers: Sequence[int]) -> tuple[int, int]:
        """Finish a chunk, which `numbers` describe. Returns where it starts and stops."""
        start = self._start
        self.add(COMMIT, np.array([start, *numbers], "<i8"))
        self._flush()
        self._start = self._end
        return start, self._end


def _head(file: File, at: int, stop: int) -> tuple[int, int] | None:
    """The stream and the size of the frame at `at`, if a whole one starts there."""
    if len(data := file.read(at, _FRAME.size)) < _FRAME.size:
        return None
    mark, stream, size, _ = _FRAME.unpack(data)
    whole = mark == _MARK and stream <= COMMIT and at + _FRAME.size + size <= stop
    return (stream, size) if whole else None


def _payloads(file: File, at: int, sizes: Sequence[int]) -> list[Array] | None:
    data, start, payloads = np.empty(sum(sizes) + len(sizes) * _FRAME.size, np.uint8), 0, []
    if file.read_into(at, view := data.data) < len(view):
        return None
    for size in sizes:
        _, stream, _, checksum = _FRAME.unpack_from(view, start)
        inside = slice(start + _FRAME.size, start + _FRAME.size + size)
        if stream > COMMIT or _checksum(at + start, stream, view[inside]) != checksum:
            return None
        payloads.append(data[inside])
        start = inside.stop
    return payloads


def _damaged(file: File, at: int) -> FormatError:
    return FormatError(
        f"{file.path}: damaged near byte {at}. Run the same command again, and the damaged chunk "
        "will be redone."
    )


def read_frames(file: File, at: int, sizes: Sequence[int]) -> list[Array]:
    """The payloads of some frames in a row. Since their sizes are known, one read does."""
    if not (payloads := _payloads(file, at, sizes)):
        raise _damaged(file, at)
    return payloads


def read_stream(file: File, start: int, stop: int, stream: int) -> Iterator[Array]:
    """The payloads of one stream in one chunk."""
    while start < stop:
        if not (head := _head(file, start, stop)):
            raise _damaged(file, start)
        if head[0] == stream:
            yield from read_frames(file, start, head[1:])
        start += _FRAME.size + head[1]


def _next_mark(file: File, at: int) -> int:
    while len(data := file.read(at, 1 << 20)) >= len(_MARK):
        if (found := data.find(_MARK)) >= 0:
            return at + found
        at += len(data) - len(_MARK) + 1
    return file.size


def sound_chunks(
    file: File, job: bytes, tick: Callable[[int], None]
) -> Iterator[tuple[int, int, Array]]:
    """(start, stop, numbers) for each undamaged chunk, if the part belongs to `job`."""
    if file.read(0, _HEADER.size) != _HEADER.pack(MAGIC, VERSION, job):
        return
    at = sound_since = _HEADER.size
    stop = file.size
    while at < stop:
        tick(0)
        head = _head(file, at, stop)
        if not head or not (found := _payloads(file, at, head[1:])):
            at = sound_since = _next_mark(file, at + 1)
            continue
        at += _FRAME.size + head[1]
        if head[0] == COMMIT and (numbers := found[0].view("<i8"))[0] >= sound_since:
            yield int(numbers[0]), at, numbers[1:]
