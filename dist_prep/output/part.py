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
VERSION = 5
COMMIT = 0xFFFF_FFFF
_HEADER = struct.Struct("<8sQ16s")
_FRAME = struct.Struct("<8sQQQ")
_MARK = b"\xf5DPFRAME"

_SMALL, _WRITTEN_AT_ONCE = 1 << 16, 1 << 18


def _checksum(at: int, stream: int, payload: memoryview) -> int:
    return xxhash.xxh3_64_intdigest(payload, at ^ stream << 32)


class PartWriter:
    def __init__(self, path: str, job: bytes) -> None:
        self.file = File(path, "create")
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
            self.file.write(start + _FRAME.size, view)
            self._written = self._end
        else:
            self._waiting += view
            if len(self._waiting) >= _WRITTEN_AT_ONCE:
                self._flush()
        return start

    def _flush(self) -> None:
        self._written = self.file.write(self._written, self._waiting)
        self._waiting = bytearray()

    def commit(self, numbers: Sequence[int]) -> tuple[int, int]:
        """Finish a chunk, which `numbers` describe. Returns where it starts and stops."""
        start = self._start
        self.add(COMMIT, np.array([start, *numbers], "<i8"))
        self._flush()
        self._start = self._end
        return start, self._end


def _head(file: File, at: int, stop: int) -> tuple[int, int, int] | None:
    """(stream, size, checksum) of the frame at `at`, if a whole one is there."""
    head = file.read(at, _FRAME.size)
    if len(head) < _FRAME.size:
        return None
    mark, stream, size, checksum = _FRAME.unpack(head)
    whole = mark == _MARK and stream <= COMMIT and at + len(head) + size <= stop
    return (stream, size, checksum) if whole else None


def _payload(file: File, at: int, stream: int, size: int, checksum: int) -> Array | None:
    payload = np.empty(size, np.uint8)
    file.read_into(at + _FRAME.size, payload.data)
    return payload if _checksum(at, stream, payload.data) == checksum else None


def _damaged(file: File, at: int) -> FormatError:
    return FormatError(
        f"{file.path}: damaged near byte {at}. Run the same command again, and the damaged chunk "
        "will be redone."
    )


def _read_frame(file: File, at: int, stop: int) -> Array:
    """The payload of the frame that starts here, in a chunk that ends at `stop`."""
    head = _head(file, at, stop)
    if head is None or (payload := _payload(file, at, *head)) is None:
        raise _damaged(file, at)
    return payload


def _frame_after(at: int, payload: Array) -> int:
    """Where the next frame starts."""
    return at + _FRAME.size + len(payload)


def read_frames(file: File, at: int, stop: int, count: int) -> list[Array]:
    """That frame's payload, and then the next ones'."""
    payloads = []
    for _ in range(count):
        payloads.append(_read_frame(file, at, stop))
        at = _frame_after(at, payloads[-1])
    return payloads


def read_stream(file: File, start: int, stop: int, stream: int) -> Iterator[Array]:
    """The payloads of one stream in one chunk."""
    while start < stop:
        if (head := _head(file, start, stop)) is None:
            raise _damaged(file, start)
        if head[0] == stream:
            yield _read_frame(file, start, stop)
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
        payload = _payload(file, at, *head) if head else None
        if head is None or payload is None:
            at = sound_since = _next_mark(file, at + 1)
            continue
        at = _frame_after(at, payload)
        if head[0] == COMMIT and (numbers := payload.view("<i8"))[0] >= sound_since:
            yield int(numbers[0]), at, numbers[1:]
