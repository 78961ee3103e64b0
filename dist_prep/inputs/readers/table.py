"""Reading Parquet and Arrow files. Their pieces are even runs of rows."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dist_prep.cluster.phase import Tick
from dist_prep.inputs.batch import Batch, Place
from dist_prep.inputs.catalog import Input
from dist_prep.inputs.readers import NO_LIMIT, Reading
from dist_prep.inputs.readers.table_batch import TableBatch
from dist_prep.inputs.readers.table_file import TableFile, readable


class TableReader:
    """Keeps its place, so that rows which are asked for in order are decoded once."""

    def __init__(self, item: Input, reading: Reading, limit: int = NO_LIMIT) -> None:
        self.item, self._reading, self._limit = item, reading, limit
        self.table = TableFile(item, reading)
        self._ahead: Iterator[tuple[int, Any]] = iter(())
        self._held: tuple[int, Any] | None = None
        self._next_row = -1

    def piece(self, piece: int, pieces: int, step: int, tick: Tick) -> Iterator[Batch]:
        rows = min(self.table.rows, self._limit)
        return self.records(rows * piece // pieces, rows * (piece + 1) // pieces, tick)

    def checksum(self, piece: int, pieces: int, step: int, tick: Tick) -> int:
        return self.table.checksum(piece, pieces, tick)

    def records(self, start: int, stop: int, tick: Tick = lambda _: None) -> Iterator[Batch]:
        if not 0 <= self._next_row <= start or (
            self._next_row < start and self._next_row not in self.table.group_of(start)
        ):
            self._ahead, self._held = self.table.from_row(start), None
        self._next_row, place = -1, Place(start, start)
        while start < stop:
            with readable(self.item):
                if (found := self._held or next(self._ahead, None)) is None:
                    raise EOFError(f"it ends after {start} of {self.table.rows} rows")
            first, rows = found
            end = min(first + len(rows), stop)
            self._held = found if end < first + len(rows) else None
            if start < end:
                records, some = np.arange(start, end), rows.slice(start - first, end - start)
                cost = self.item.stamp.size * len(records) // self.table.rows
                yield TableBatch(
                    self.item,
                    records,
                    records + 1,
                    cost,
                    some,
                    self.table.schema,
                    self._reading.max_record,
                    start,
                    self._reading.json_shapes,
                    start=place,
                    end=Place(end, end),
                )
                start = end
            tick(0)
        self._next_row = stop
        self.item.check_unchanged(self.table.file)

    def near(self, lines: Sequence[int], tick: Tick) -> Iterator[Batch]:
        return (batch for line in lines for batch in self.records(line - 1, line, tick))

    def count(self) -> Iterator[tuple[int, int]]:
        yield self.table.rows, self.item.stamp.size
