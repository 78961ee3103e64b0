"""Reading plain JSONL by byte range. A chunk holds the lines that start in its range."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

import numpy as np

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase, Tick
from dist_prep.columns.ragged import BLANK, split_lines
from dist_prep.errors import InputError
from dist_prep.inputs.batch import Batch, Place, UnplacedError, fault_batch, line_batch
from dist_prep.inputs.catalog import Input
from dist_prep.inputs.checksums import Checksummed
from dist_prep.inputs.faults import too_large
from dist_prep.inputs.file_formats import BOM
from dist_prep.inputs.indexing import open_index
from dist_prep.inputs.jsonl_index import JsonlIndex, mismatch
from dist_prep.inputs.readers import BATCH_BYTES, NO_LIMIT, Reading
from dist_prep.inputs.readers.jsonl_indexed import IndexedReader

_PEEK = 1 << 12


class RangeReader:
    """Lines count from the chunk's start. So do records, unless the input has been indexed."""

    def __init__(self, item: Input, reading: Reading, limit: int = NO_LIMIT) -> None:
        self.item, self._reading, self._limit = item, reading, limit
        self._file, self._size = Checksummed(item.open()), item.stamp.size

    @cached_property
    def _index(self) -> JsonlIndex:
        return open_index(self.item, self._reading.index_dir)

    def _after_newline(self, at: int, stop: int, tick: Tick) -> int:
        """The place after the first newline from `at` on, or `stop`."""
        size = _PEEK
        while at < stop and (data := self._file.read(at, min(size, stop - at))):
            if (found := data.find(b"\n")) >= 0:
                return at + found + 1
            at, size = at + len(data), min(4 * size, BATCH_BYTES)
            tick(0)
        return stop

    def _first_line(self, start: int, stop: int, tick: Tick) -> int:
        after_bom = start <= len(BOM) and self._file.read(0, len(BOM)) == BOM
        first = len(BOM) if after_bom else 0
        return first if start <= first else self._after_newline(start - 1, stop, tick)

    def _is_blank(self, start: int, stop: int) -> bool:
        parts = (self._file.read(at, min(_PEEK, stop - at)) for at in range(start, stop, _PEEK))
        return not any(part.strip(BLANK + b"\n") for part in parts)

    def _check_number(self, record: int, offset: int) -> None:
        """The index must give the first record from `offset` on this number."""
        found = int(self._index.bounds(record, record)[0])
        if found < offset or not self._is_blank(offset, found):
            raise mismatch(self._index.path)

    def _lines(self, at: int, stop: int, tick: Tick) -> Iterator[tuple[int, bytes | None]]:
        """The size and data of each run of whole lines; None for one line over the limit."""
        most = self._reading.max_record
        while at < stop:
            wanted = min(stop - at, self._reading.batch_bytes, most)
            size = self._after_newline(at + wanted - 1, self._size, tick) - at
            if size > most:
                size = self._file.read(at, wanted).rfind(b"\n") + 1 or size
            if size - 1 > most or (size > most and self._file.read(at + most, 1) != b"\n"):
                yield size, b"\n" if self._is_blank(at, at + size) else None
            else:
                yield size, self._file.read(at, size)
            at += size

    def _range(self, piece: int, pieces: int, step: int) -> tuple[int, int]:
        stop = min((piece + 1) * step, self._size) if piece + 1 < pieces else self._size
        return min(piece * step, self._size), stop

    def checksum(self, piece: int, pieces: int, step: int, tick: Tick) -> int:
        return self._file.share(*self._range(piece, pieces, step), tick)

    def piece(self, piece: int, pieces: int, step: int, tick: Tick) -> Iterator[Batch]:
        item, indexed = self.item, self.item.records >= 0
        start, stop = self._range(piece, pieces, step)
        self._file.watch(start, stop)
        first = here = Place(self._index.records_before(start) if indexed else 0)
        at = offset = self._first_line(start, stop, tick)
        if indexed and offset < stop:
            self._check_number(first.records, offset)
        for size, data in self._lines(offset, stop, tick):
            batch: Batch
            if data is None:
                fault, newlines = too_large(self._reading.max_record), 1
                batch = fault_batch(item, here.records, here.lines + 1, size, fault)
            else:
                starts, lines, newlines = split_lines(data)
                batch = line_batch(item, here.records, here.lines + 1, data, starts, lines, size)
            here = Place(here.records + len(batch), here.lines + newlines)
            batch = replace(
                batch, start=first, end=here, offset=offset if offset > len(BOM) else 0, byte=at
            )
            at += size
            if here.records >= self._limit:
                yield batch.take(batch.records < self._limit)
                break
            yield batch
        item.check_unchanged(self._file)
        if (
            indexed
            and here.records < self._limit
            and here.records != self._index.records_before(stop)
        ):
            raise mismatch(self._index.path)

    def near(self, lines: Sequence[int], tick: Tick) -> Iterator[Batch]:
        return IndexedReader(self.item, self._index, self._reading.max_record).near(lines, tick)

    def count(self) -> Iterator[tuple[int, int]]:
        yield self._index.records, self._size


def _placed(comm: Communicator, error: UnplacedError) -> InputError:
    """The error with its true line, for which all ranks count the newlines before. Collective."""
    newlines = 0
    with Phase(comm, "find the bad line", error.offset) as phase, error.item.open() as file:
        mine = comm.share(error.offset)
        for at in mine[::BATCH_BYTES]:
            data = file.read(at, min(BATCH_BYTES, mine.stop - at))
            newlines += int(np.count_nonzero(np.frombuffer(data, np.uint8) == 10))
            phase.tick(len(data))
    line = int(comm.reduce([newlines])[0]) + error.line
    comm.agreed_error = found = InputError(f"{error.item.path}:{line}: {error.cause}")
    return found


@contextmanager
def lines_placed(comm: Communicator) -> Iterator[None]:
    """Around the phases that read chunks. Collective."""
    try:
        yield
    except UnplacedError as error:
        raise _placed(comm, error) from None
