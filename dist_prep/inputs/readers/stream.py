"""Reading JSONL that is compressed or in UTF-16, and so can only be read from its start."""

import codecs
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.phase import Tick
from dist_prep.errors import DistPrepError, InputError
from dist_prep.formats.ragged import BLANK, split_lines
from dist_prep.inputs.batch import Batch, Place, line_batch, oversize_batch
from dist_prep.inputs.catalog import Input
from dist_prep.inputs.readers import (
    BATCH_BYTES,
    BOM,
    BZIP2,
    GZIP,
    HEAD_BYTES,
    JSONL,
    NO_LIMIT,
    UTF16,
    XZ,
    ZSTD,
    Format,
    Reading,
    format_of,
)
from dist_prep.inputs.readers.lookalikes import check_text

_READ_BYTES = 1 << 17


class _Source:
    """The file's bytes, in order."""

    def __init__(self, item: Input, end: int = NO_LIMIT) -> None:
        self.file, self.position, self._end = item.open(), 0, end

    def read(self, size: int = _READ_BYTES) -> bytes:
        data = self.file.read(self.position, min(size, self._end - self.position))
        self.position += len(data)
        return data

    def readinto(self, view: memoryview) -> int:
        size = self.file.read_into(self.position, memoryview(view)[: self._end - self.position])
        self.position += size
        return size


def _frames(source: _Source, start: Callable[[], Any]) -> Iterator[bytes]:
    """Decompress every frame. The standard file classes would pass over a damaged later one."""
    data = source.read()
    while data:
        frame = start()
        while not frame.eof:
            if frame.needs_input and not data and not (data := source.read()):
                raise EOFError("it ends in the middle of a frame")
            yield frame.decompress(data, BATCH_BYTES)
            data = b""
        data = frame.unused_data.lstrip(b"\0")  # padding
        while not data and (more := source.read()):
            data = more.lstrip(b"\0")


def _decompressed(kind: Format, source: _Source) -> Iterator[bytes]:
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
    return iter(source.read, b"")


def opening_ratio(item: Input) -> int:
    """About how many bytes of text each of a compressed file's first bytes holds."""
    source, size = _Source(item, _READ_BYTES), 0
    with suppress(Exception):  # at the latest where the source ends; reading reports any damage
        for block in _decompressed(item.format, source):
            size += len(block)
    return size // max(source.position, 1)


def _with_head(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    head = b""
    while len(head) < HEAD_BYTES and (block := next(blocks, None)) is not None:
        head += block
    return head, blocks


def _text(item: Input, source: _Source) -> Iterator[bytes]:
    """The input as UTF-8 with no byte-order mark."""
    try:
        head, blocks = _with_head(_decompressed(item.format, source))
        if format_of(head) is UTF16:
            # A lone surrogate passes through as invalid UTF-8, so only its record is bad.
            texts = codecs.iterdecode(chain([head], blocks), "utf-16", "surrogatepass")
            head, blocks = _with_head(text.encode("utf-8", "surrogatepass") for text in texts)
        elif (inner := format_of(head)) is not JSONL:
            raise InputError(f"{item.path}: holds {inner.name}, not JSONL. Unpack it first.")
        check_text(item.path, head[:HEAD_BYTES])
        yield head.removeprefix(BOM)
        yield from blocks
    except (DistPrepError, MemoryError, ImportError):
        raise
    except Exception as error:  # each library has errors of its own
        if isinstance(error, OSError) and error.errno:
            raise
        item.check_unchanged()
        raise InputError(
            f"{item.path}: this {item.format.name} file is cut short or damaged ({error}). "
            "Fetch it again, or leave it out."
        ) from None


class StreamReader:
    """Gives the pieces of one input in rising order, passing over those of other ranks."""

    def __init__(self, item: Input, reading: Reading, limit: int = NO_LIMIT) -> None:
        self.item, self._max_record, self._limit = item, reading.max_record, limit
        self._line = 0  # of the last record in the batches that are done with
        self._source = _Source(item)
        self._ahead = self._batches()
        self._held: tuple[Batch, Array] | None = None

    def _batches(self) -> Iterator[tuple[Batch, Array]]:
        """Every record, in batches, with the decompressed offset of each."""
        item, most = self.item, self._max_record
        offset, record, line, seen = 0, 0, 1, 0
        begun: list[bytes] = []  # the line that is still open, unless it is over the limit
        size, blank = 0, True
        blocks = (
            b[at : at + most] for b in _text(item, self._source) for at in range(0, len(b), most)
        )
        for block in chain(blocks, [b"\n"]):
            first, last = block.find(b"\n"), block.rfind(b"\n")
            if first < 0:
                size += len(block)
                blank = blank and not block.strip(BLANK)
                begun = [*begun, block] if size <= most else []
                continue
            cost, seen = self._source.position - seen, self._source.position
            start = 0
            if size + first > most:
                if not blank or block[:first].strip(BLANK):
                    yield oversize_batch(item, record, line, 0, most), np.array([offset])
                    record += 1
                begun, start, offset, line = [], first + 1, offset + size + first + 1, line + 1
            data = b"".join([*begun, memoryview(block)[start : last + 1]])
            begun = [block[last + 1 :]]
            size, blank = len(begun[0]), not begun[0].lstrip(BLANK)
            starts, lines, newlines = split_lines(data)
            yield line_batch(item, record, line, data, starts, lines, cost), starts + offset
            offset, record, line = offset + len(data), record + len(starts), line + newlines

    def piece(self, piece: int, pieces: int, step: int, tick: Tick) -> Iterator[Batch]:
        start, stop = piece * step, (piece + 1) * step if piece + 1 < pieces else NO_LIMIT
        first = None
        while (found := self._held or next(self._ahead, None)) is not None:
            self._held = None
            batch, offsets = found
            chosen = (offsets >= start) & (offsets < stop) & (batch.records < self._limit)
            if count := int(np.count_nonzero(chosen)):
                some, at = (
                    batch if count == len(batch) else batch.take(chosen),
                    int(chosen.argmax()),
                )
                line = int(batch.lines[at - 1]) if at else self._line
                first = first or Place(int(some.records[0]), line)
                end = Place(int(some.records[-1]) + 1, int(some.lines[-1]))
                yield replace(some, cost=batch.cost * count // len(batch), start=first, end=end)
            if len(batch) and (offsets[-1] >= stop or batch.records[-1] + 1 >= self._limit):
                self._held = found
                break
            self._line = int(batch.lines[-1]) if len(batch) else self._line
            tick(0)
        self.item.check_unchanged(self._source.file)

    def near(self, lines: Sequence[int], tick: Tick) -> Iterator[Batch]:
        for batch in self.piece(0, 1, 0, tick):
            yield batch
            if batch.lines[-1] >= lines[-1]:
                return

    def count(self) -> Iterator[tuple[int, int]]:
        return ((len(batch), batch.cost) for batch, _ in self._ahead)
