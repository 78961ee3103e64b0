"""Files that several ranks fill, each at places that no other writes."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from dist_prep.arrays import Bytes, as_bytes
from dist_prep.cluster.phase import Phase
from dist_prep.errors import DistPrepError
from dist_prep.storage.files import File, Write
from dist_prep.storage.paths import StrPath

_MOUNTS = "/proc/self/mounts"
_SENDERS = 4  # ranks that feed the one writer at a time
_ROUND_BYTES = 4 << 20
_OPEN_FILES = 64
_READ_BYTES = 1 << 20


def on_nfs(path: StrPath, mounts: str = _MOUNTS) -> bool:
    """NFS clients cache whole pages, so neighbouring writes from two hosts can undo each other."""
    return file_system(path, mounts) in ("nfs", "nfs4")


def on_a_bucket_mount(path: StrPath) -> bool:
    return bool(re.search("mountpoint-s3|gcsfuse|s3fs|goofys|blobfuse|rclone", file_system(path)))


def file_system(path: StrPath, mounts: str = _MOUNTS) -> str:
    """Its type; for plain FUSE, the name of what is mounted."""
    try:
        with open(mounts, "rb") as table:
            rows = [line.split() for line in table]
    except OSError:
        return "unknown"
    target = os.fsencode(os.path.realpath(path)) + b"/"
    longest, kind = 0, b""
    for row in rows:
        point = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), row[1])
        if target.startswith(point.rstrip(b"/") + b"/") and len(point) >= longest:
            longest, kind = len(point), row[0] if row[2] == b"fuse" else row[2]
    return os.fsdecode(kind)


def word_sum(offset: int, data: Bytes) -> int:
    """What `data` at `offset` adds to the sum of a file's 64-bit words, however it is cut up."""
    view = as_bytes(data)
    head = min(-offset % 8, len(view))
    tail = head + (len(view) - head) // 8 * 8
    ends = int.from_bytes(view[:head], "little") << offset % 8 * 8
    ends += int.from_bytes(view[tail:], "little")
    return ends + int(np.frombuffer(view[head:tail], "<u8").sum())


class SharedWriter:
    """Writes every rank's pieces into files that exist. `write` and `finish` are collective.

    With `serial`, the pieces travel to rank 0 and no other rank opens the files. What was meant is
    compared with what is read back, since some file systems lose writes from several hosts.
    """

    def __init__(self, *, serial: bool) -> None:
        self._serial = serial
        self._files: dict[str, File] = {}
        self._unread: Counter[str] = Counter()  # by file: the words meant, less those read back
        self._to_read: dict[tuple[str, int], int] = {}  # by a range's path and end, its start
        self._folder = ""

    def write_own(self, pieces: Iterable[Write]) -> None:
        """Write with no other rank, which a serial writer cannot. The caller reads it back."""
        for piece in self._counted(pieces):
            self._put(*piece, caller_reads=True)

    def write(self, phase: Phase, pieces: Iterable[Write], *, caller_reads: bool = False) -> None:
        """`finish` reads the pieces back, unless the caller gives all of them to `read_back`."""
        comm, pieces = phase.comm, self._counted(pieces)
        with phase:
            if not self._serial or comm.rank == 0:
                for piece in pieces:
                    self._put(*piece, caller_reads)
                    phase.tick()
                for file in self._files.values():
                    file.send_the_rest()
        remaining = iter(pieces)
        for first in range(1, comm.size if self._serial else 0, _SENDERS):
            sending = first <= comm.rank < first + _SENDERS
            arrived: list[list[Write]] = []
            while True:
                with phase:
                    for batch in arrived:
                        for piece in batch:
                            self._put(*piece, caller_reads)
                    mine = _take(remaining) if sending else []
                if not comm.reduce([len(mine)])[0]:
                    break
                arrived = comm.gather(mine)

    def _counted(self, pieces: Iterable[Write]) -> Iterator[Write]:
        for path, offset, data in pieces:
            self._unread[path] += word_sum(offset, data)
            yield path, offset, data

    def read_back(self, path: str, offset: int, data: Bytes) -> None:
        self._unread[path] -= word_sum(offset, data)

    def forget(self, path: str) -> None:
        """Let go of a file that is not wanted after all."""
        self._files.pop(path, None)
        self._unread.pop(path, None)

    def finish(self, phase: Phase) -> None:
        """Sync, close, and make sure that no write was lost."""
        with phase:
            self._sync()
        with phase:
            for (path, stop), start in self._to_read.items():
                with File(path) as file:
                    for at in range(start, stop, _READ_BYTES):
                        self.read_back(path, at, file.read(at, min(_READ_BYTES, stop - at)))
                        phase.tick()
        (lost,) = phase.comm.add_up([self._unread.total()])
        with phase:
            if lost and self._folder:
                advice = (
                    "Choose another folder" if self._serial else "Run again with --merge serial"
                )
                raise DistPrepError(
                    f"{self._folder}: the bytes read back differ from those written, so this "
                    f"file system loses writes. {advice}."
                )

    def _put(self, path: str, offset: int, data: Bytes, caller_reads: bool) -> None:
        if path not in self._files:
            self._sync(all_but=_OPEN_FILES - 1)
            self._files[path] = File(path, "write")
        end = self._files[path].write_behind(offset, data)
        if not caller_reads:
            self._to_read[path, end] = self._to_read.pop((path, offset), offset)
        self._folder = self._folder or os.path.dirname(path)

    def _sync(self, all_but: int = 0) -> None:
        """Sync and close the files, except for the `all_but` that were opened last."""
        while len(self._files) > all_but:
            with self._files.pop(next(iter(self._files))) as file:
                file.sync()


def write_shared(phase: Phase, pieces: Iterable[Write], *, serial: bool) -> None:
    """Write, sync and read back. Collective."""
    writer = SharedWriter(serial=serial)
    writer.write(phase, pieces)
    writer.finish(phase)


def _take(pieces: Iterator[Write]) -> list[Write]:
    batch: list[Write] = []
    size = 0
    for path, offset, data in pieces:
        copy = bytes(as_bytes(data))
        batch.append((path, offset, copy))
        size += len(copy) + 100
        if size >= _ROUND_BYTES:
            break
    return batch
