"""A file that is read from its start, as UTF-8: decompressed, and converted from UTF-16."""

import codecs
import io
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from itertools import chain
from typing import IO, Any

from dist_prep.inputs.file_formats import (
    BOM,
    BZIP2,
    GZIP,
    HEAD_BYTES,
    UTF16,
    XZ,
    ZSTD,
    Format,
    format_of,
)
from dist_prep.inputs.readers import BATCH_BYTES, NO_LIMIT
from dist_prep.storage.readable import Readable

_READ_BYTES = 1 << 17

_WORTH_A_LOOK = 1 << 12  # a smaller file is one chunk, however well it compresses
_LOOK_BYTES = 1 << 28


class InOrder(io.RawIOBase):
    """A file's bytes, up to `end`."""

    def __init__(self, file: Readable, end: int = NO_LIMIT) -> None:
        self.file, self.position, self._end = file, 0, min(end, file.size)

    def readinto(self, view: Any) -> int:
        size = self.file.read_into(
            self.position, memoryview(view)[: max(self._end - self.position, 0)]
        )
        self.position += size
        return size

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = offset + (0, self.position, self._end)[whence]
        return self.position


class _Joined(io.RawIOBase):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._rest = filter(None, blocks), memoryview(b"")
        self._position = 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, view: Any) -> int:
        self._rest = self._rest or memoryview(next(self._blocks, b""))
        size = min(len(view), len(self._rest))
        view[:size], self._rest = self._rest[:size], self._rest[size:]
        self._position += size
        return size


def as_file(blocks: Iterator[bytes]) -> IO[bytes]:
    return io.BufferedReader(_Joined(blocks), _READ_BYTES)


def blocks_of(file: Any) -> Iterator[bytes]:
    return iter(lambda: file.read(_READ_BYTES), b"")


def bounded_lines(blocks: Iterator[bytes], most: int) -> Generator[bytes | None, None, None]:
    """Each line with its LF, CRLF or CR; or None for one with over `most` bytes before that."""
    file = io.TextIOWrapper(as_file(blocks), "latin-1", newline="")  # a character for each byte
    while line := file.readline(most + len("\r\n")):
        if len(line) <= most or len(line.rstrip("\r\n")) <= most:
            yield line.encode("latin-1")
            continue
        yield None
        while line and not line.endswith(("\r", "\n")):
            line = file.readline(_READ_BYTES)


def _frames(source: Any, start: Callable[[], Any]) -> Iterator[bytes]:
    """Decompress every frame. The standard file classes would pass over a damaged later one."""
    data = source.read(_READ_BYTES)
    while data:
        frame = start()
        while not frame.eof:
            if frame.needs_input and not data and not (data := source.read(_READ_BYTES)):
                raise EOFError("it ends in the middle of a frame")
            yield frame.decompress(data, BATCH_BYTES)
            data = b""
        data = frame.unused_data.lstrip(b"\0")  # padding
        while not data and (more := source.read(_READ_BYTES)):
            data = more.lstrip(b"\0")


def _decompressed(kind: Format, source: Any) -> Iterator[bytes]:
    if kind is GZIP:
        from isal import igzip

        members = igzip.IGzipFile(fileobj=source)  # type: ignore[no-untyped-call]
        # Smaller reads, since one that meets damage loses the sound records before it too.
        return iter(lambda: members.read1(BATCH_BYTES // 4), b"")
    if kind is ZSTD:
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
        options = {int(zstd.DecompressionParameter.window_log_max): 31}  # for `zstd --long=31`
        return _frames(source, lambda: zstd.ZstdDecompressor(options=options))
    if kind is XZ:
        import lzma

        return _frames(source, lzma.LZMADecompressor)
    if kind is BZIP2:
        import bz2

        return _frames(source, bz2.BZ2Decompressor)
    return blocks_of(source)


def _with_head(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    head = b""
    while len(head) < HEAD_BYTES and (block := next(blocks, None)) is not None:
        head += block
    return head, blocks


def _is_wrapper(found: Format) -> bool:
    return found in (GZIP, ZSTD, XZ, BZIP2)


def unpacked(file: Any) -> tuple[bytes, Iterator[bytes]]:
    """What a file holds, with no byte-order mark: its first bytes, and then all of them."""
    head, blocks = _with_head(blocks_of(file))
    if _is_wrapper(packing := format_of(head)):
        head, blocks = _with_head(_decompressed(packing, as_file(chain([head], blocks))))
    if format_of(head) is UTF16:
        # A lone surrogate passes through as invalid UTF-8, so only its record is bad.
        texts = codecs.iterdecode(chain([head], blocks), "utf-16", "surrogatepass")
        head, blocks = _with_head(text.encode("utf-8", "surrogatepass") for text in texts)
    head = head.removeprefix(BOM)
    return head[:HEAD_BYTES], chain([head], blocks)


def look_inside(file: Readable, packing: Format) -> tuple[bytes, int]:
    """A packed file's first bytes, and about how many each byte on disk holds.

    Damage is passed over here, since reading will report it.
    """
    head, size, source = b"", 0, InOrder(file, _READ_BYTES)
    with suppress(Exception):
        head = unpacked(InOrder(file))[0]
    with suppress(Exception):  # at the latest where the source ends
        for block in _decompressed(packing, source) if file.size > _WORTH_A_LOOK else ():
            if (size := size + len(block)) > _LOOK_BYTES:
                break
    return head, max(size // max(source.position, 1), packing.expansion)
