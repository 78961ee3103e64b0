"""Files that several ranks fill, each at places that no other writes."""

import os
import re
from collections.abc import Iterable, Iterator

from dist_prep.cluster.files import Bytes, File, as_bytes
from dist_prep.cluster.paths import StrPath
from dist_prep.cluster.phase import Phase

Piece = tuple[str, int, Bytes]  # path, offset, data
_SENDERS = 4  # ranks that feed the one writer at a time
_ROUND_BYTES = 4 << 20
_OPEN_FILES = 16


def on_nfs(path: StrPath, mounts: str = "/proc/self/mounts") -> bool:
    """NFS clients cache whole pages, so neighbouring writes from two hosts can undo each other."""
    try:
        with open(mounts, "rb") as table:
            rows = [line.split() for line in table]
    except OSError:
        return False
    target = os.fsencode(os.path.realpath(path)) + b"/"
    longest, kind = 0, b""
    for row in rows:
        point = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), row[1])
        if target.startswith(point.rstrip(b"/") + b"/") and len(point) >= longest:
            longest, kind = len(point), row[2]
    return kind in (b"nfs", b"nfs4")


class SharedWriter:
    """Writes every rank's pieces into files that exist. `write` and `finish` are collective.

    With `serial`, the pieces travel to rank 0 and no other rank opens the files.
    """

    def __init__(self, phase: Phase, *, serial: bool) -> None:
        self._phase, self._serial = phase, serial
        self._files: dict[str, File] = {}

    def write(self, pieces: Iterable[Piece]) -> None:
        phase, comm = self._phase, self._phase.comm
        with phase:
            if not self._serial or comm.rank == 0:
                for piece in pieces:
                    self._put(*piece)
                    phase.tick()
        remaining = iter(pieces)
        for first in range(1, comm.size if self._serial else 0, _SENDERS):
            sending = first <= comm.rank < first + _SENDERS
            arrived: list[list[Piece]] = []
            while True:
                with phase:
                    for batch in arrived:
                        for piece in batch:
                            self._put(*piece)
                    mine = _take(remaining) if sending else []
                if not comm.reduce([len(mine)])[0]:
                    break
                arrived = comm.gather(mine)

    def finish(self) -> None:
        """Sync and close."""
        with self._phase:
            self._sync()

    def _put(self, path: str, offset: int, data: Bytes) -> None:
        if path not in self._files:
            if len(self._files) == _OPEN_FILES:
                self._sync()
            self._files[path] = File(path, "write")
        self._files[path].write_behind(offset, data)

    def _sync(self) -> None:
        while self._files:
            with self._files.popitem()[1] as file:
                file.sync()


def write_shared(phase: Phase, pieces: Iterable[Piece], *, serial: bool) -> None:
    """Write and sync. Collective."""
    writer = SharedWriter(phase, serial=serial)
    writer.write(pieces)
    writer.finish()


def _take(pieces: Iterator[Piece]) -> list[Piece]:
    batch: list[Piece] = []
    size = 0
    for path, offset, data in pieces:
        copy = bytes(as_bytes(data))
        batch.append((path, offset, copy))
        size += len(copy) + 100
        if size >= _ROUND_BYTES:
            break
    return batch
