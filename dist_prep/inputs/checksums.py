"""The checksum of an input, which ranks compute in pieces while they encode it.

It is the CRC-32 of the file, as gzip and zip compute it. A CRC is linear: each range of bytes has
a share that does not depend on the others, and the XOR of the shares is the whole. So the result
is the same however the file is cut into chunks. Of a Parquet file, only the footer and the columns
that are read have a share.
"""

from collections.abc import Callable

from isal import isal_zlib

from dist_prep.storage.readable import Readable
from dist_prep.storage.status import Status

_READ_BYTES = 1 << 20


class Checksummed(Readable):
    """A file that checksums one range as its reader goes by, so that nothing is read twice."""

    def __init__(self, file: Readable) -> None:
        self._file, self.path, self._size = file, file.path, file.size
        self.watch(0, 0)

    def watch(self, start: int, stop: int) -> None:
        self._range, self._next, self._crc = (start, stop), start, 0

    def share(self, start: int, stop: int, tick: Callable[[int], None]) -> int:
        """A range's share of the checksum. Whatever the reader has passed over is read now."""
        if (start, stop) != self._range:
            self.watch(start, stop)
        while self._next < stop and self.read(self._next, min(stop - self._next, _READ_BYTES)):
            tick(0)
        return int(isal_zlib.crc32_combine(self._crc, 0, self._size - stop))

    def _take_in(self, offset: int, data: memoryview) -> None:
        stop = min(offset + len(data), self._range[1])
        if offset <= self._next < stop:
            self._crc = isal_zlib.crc32(data[self._next - offset : stop - offset], self._crc)
            self._next = stop

    @property
    def size(self) -> int:
        return self._file.size

    def status(self) -> Status:
        return self._file.status()

    def read(self, offset: int, size: int) -> bytes:
        data = self._file.read(offset, size)
        self._take_in(offset, memoryview(data))
        return data

    def read_into(self, offset: int, view: memoryview) -> int:
        size = self._file.read_into(offset, view)
        self._take_in(offset, view[:size])
        return size

    def mapped(self) -> memoryview:
        return self._file.mapped()

    def close(self) -> None:
        self._file.close()
