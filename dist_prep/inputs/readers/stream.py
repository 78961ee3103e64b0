"""Reading an input that can only be read from its start.

Every such format is first turned into JSONL, in which each record keeps its line. So cutting into
chunks, the size limit and the parser are the same for all.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from operator import attrgetter

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.phase import Tick
from dist_prep.columns.ragged import BLANK, split_lines
from dist_prep.errors import DistPrepError, InputError
from dist_prep.inputs.batch import (
    Batch,
    LineBatch,
    Member,
    Place,
    fault_batch,
    line_batch,
    setting_of,
)
from dist_prep.inputs.catalog import Input
from dist_prep.inputs.checksums import Checksummed
from dist_prep.inputs.faults import Fault, too_large
from dist_prep.inputs.file_formats import HTML, TAR, WARC, ZIP
from dist_prep.inputs.readers import NO_LIMIT, Reading
from dist_prep.inputs.readers.converting import Converted, to_jsonl
from dist_prep.inputs.readers.unpacking import InOrder
from dist_prep.inputs.readers.web import PAGE_MARK, with_main_content


def _regrouped(converted: Iterable[Converted], size: int) -> Iterator[Converted]:
    """The same, with the bytes in blocks of up to `size`, of which few are much smaller.

    A block ends with a line if it can, which saves its reader a copy.
    Members get their lines, and may come early: small ones share a block if their setting allows.
    """
    waiting: list[bytes | memoryview] = []
    held, lines, setting = 0, 0, None

    def flush() -> Iterator[bytes]:
        nonlocal held
        data, held = b"".join(waiting), 0
        waiting.clear()
        return (data[at : at + size] for at in range(0, len(data), size))

    try:
        for each in converted:
            if isinstance(each, bytes):
                lines += each.count(b"\n") if setting else 0
                is_full = held + len(each) >= size * 3 // 4
                cut = (each.rfind(b"\n") + 1 or len(each)) if is_full else len(each)
                waiting.append(memoryview(each)[:cut])
                held += cut
                if is_full:
                    yield from flush()
                    waiting.append(rest := each[cut:])
                    held = len(rest)
            elif isinstance(each, Member):
                if setting != (setting := setting_of(each)):
                    yield from flush()
                yield Member(each.name, lines)
            else:
                yield from flush()
                yield each
    except InputError:
        yield from flush()  # under --count, the records before the damage may be enough
        raise
    yield from flush()


def _converted(item: Input, source: InOrder, reading: Reading) -> Iterator[Converted]:
    try:
        yield from to_jsonl(source, item.path, reading)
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


def _batches(item: Input, source: InOrder, reading: Reading) -> Iterator[tuple[Batch, Array]]:
    """Every record, in batches, with the converted offset of each."""
    most, nothing = reading.max_record, np.zeros(0, np.int64)
    offset, record, line, seen = 0, 0, 1, 0
    members: list[Member] = []  # from the one that holds `line` on
    begun: list[bytes] = []  # the line that is still open, unless it is over the limit
    size, blank, refused = 0, True, False
    converted = chain(_converted(item, source, reading), [b"\n"])
    for block in _regrouped(converted, min(most, reading.batch_bytes)):
        if isinstance(block, Member):
            members.append(block)
            continue
        cost, seen = source.position - seen, source.position
        fault = block if isinstance(block, Fault) else None
        block = b"" if isinstance(block, Fault) else block
        first, last = block.find(b"\n"), block.rfind(b"\n")
        more = block if first < 0 else block[:first]
        size, blank = size + len(more), blank and not more.lstrip(BLANK)
        if not refused and (fault or (size > most and not blank)):
            batch = fault_batch(item, record, line, 0, fault or too_large(most))
            yield replace(batch, members=tuple(members)), np.array([offset])
            record, refused = record + 1, True
        begun, start = ([], first) if size > most else (begun, 0)
        if first < 0:
            if size <= most:
                begun.append(block)
            yield line_batch(item, record, line, b"", nothing, nothing, cost), nothing
            continue
        is_whole_lines = not any(begun) and (start, last + 1) == (0, len(block))
        data = block if is_whole_lines else b"".join([*begun, memoryview(block)[start : last + 1]])
        if size > most:
            offset += size
        begun = [block[last + 1 :]]
        size, blank, refused = len(begun[0]), not begun[0].lstrip(BLANK), False
        starts, lines, newlines = split_lines(data)
        found = line_batch(item, record, line, data, starts, lines, cost)
        yield replace(found, members=tuple(members)), starts + offset
        offset, record, line = offset + len(data), record + len(starts), line + newlines
        del members[: max(bisect_left(members, line, key=attrgetter("lines_before")) - 1, 0)]


class StreamReader:
    """Gives the pieces of one input in rising order, passing over those of other ranks."""

    def __init__(self, item: Input, reading: Reading, limit: int = NO_LIMIT) -> None:
        self.item, self._limit = item, limit
        self._may_have_pages = item.format in (WARC, HTML, TAR, ZIP)
        self._line = 0  # of the last record in the batches that are done with
        self._file = Checksummed(item.open())
        self._file.watch(0, item.stamp.size)
        self._source = InOrder(self._file)
        self._ahead = _batches(item, self._source, reading)
        self._held: tuple[Batch, Array] | None = None

    def piece(self, piece: int, pieces: int, step: int, tick: Tick) -> Iterator[Batch]:
        start, stop = piece * step, (piece + 1) * step if piece + 1 < pieces else NO_LIMIT
        first = None
        while (found := self._held or next(self._ahead, None)) is not None:
            self._held = None
            batch, offsets = found
            chosen = (offsets >= start) & (offsets < stop) & (batch.records < self._limit)
            if count := int(np.count_nonzero(chosen)):
                some = batch if count == len(batch) else batch.take(chosen)
                at = int(chosen.argmax())
                line = int(batch.lines[at - 1]) if at else self._line
                first = first or Place(int(some.records[0]), line)
                end = Place(int(some.records[-1]) + 1, int(some.lines[-1]))
                if isinstance(some, LineBatch) and self._may_have_pages and PAGE_MARK in some.data:
                    some = with_main_content(some)
                yield replace(some, cost=batch.cost * count // len(batch), start=first, end=end)
            if len(batch) and (offsets[-1] >= stop or batch.records[-1] + 1 >= self._limit):
                self._held = found
                break
            self._line = int(batch.lines[-1]) if len(batch) else self._line
            tick(0)
        self.item.check_unchanged(self._source.file)

    def checksum(self, piece: int, pieces: int, step: int, tick: Tick) -> int:
        """The last chunk has it all, since its reader passes through the whole file."""
        return self._file.share(0, self.item.stamp.size, tick) if piece + 1 == pieces else 0

    def near(self, lines: Sequence[int], tick: Tick) -> Iterator[Batch]:
        for batch in self.piece(0, 1, 0, tick):
            yield batch
            if batch.lines[-1] >= lines[-1]:
                return

    def count(self) -> Iterator[tuple[int, int]]:
        return ((len(batch), batch.cost) for batch, _ in self._ahead)
