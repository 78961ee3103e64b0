"""Reading plain JSONL by record number, through its index, against which each read is checked."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.phase import Tick
from dist_prep.columns.ragged import spans_up_to, split_lines
from dist_prep.inputs.batch import Batch, fault_batch, line_batch
from dist_prep.inputs.catalog import Input
from dist_prep.inputs.faults import too_large
from dist_prep.inputs.file_formats import BOM
from dist_prep.inputs.jsonl_index import GRAIN, JsonlIndex, grains, mismatch
from dist_prep.inputs.readers import BATCH_BYTES

_AT_ONCE = 1 << 16  # offsets read at a time


class IndexedReader:
    def __init__(self, item: Input, index: JsonlIndex, max_record: int) -> None:
        self.item, self.index, self._max_record = item, index, max_record
        self.file = item.open()
        self._cursor = -1, 0  # the offset after the last batch, and the line there

    def line_at(self, offset: int) -> int:
        """The marks have no checksum, so the one that is used must agree with its neighbour."""
        if offset == self._cursor[0]:
            return self._cursor[1]
        grain = offset // GRAIN
        first = max(grain - 1, 0)
        ends = np.frombuffer(self.file.read(first * GRAIN, offset - first * GRAIN), np.uint8) == 10
        earlier = self.index.mark(first)[1] if first else 0
        if earlier + np.count_nonzero(ends[: (grain - first) * GRAIN]) != self.index.mark(grain)[1]:
            raise mismatch(self.index.path)
        return 1 + earlier + int(np.count_nonzero(ends))

    def load(self, bounds: Array) -> tuple[bytes, Array, Array, int]:
        """The bytes between `bounds`, in one read, and what `split_lines` finds in them."""
        start, stop = int(bounds[0]), int(bounds[-1])
        data = self.file.read(start, stop - start)
        starts, lines, newlines = split_lines(data)
        ended = data.endswith(b"\n") or stop == self.item.stamp.size
        if len(data) < stop - start or not ended or not np.array_equal(starts + start, bounds[:-1]):
            self.item.check_unchanged(self.file)
            raise mismatch(self.index.path)
        return data, starts, lines, newlines

    def check_start(self, offset: int) -> None:
        """Make sure that the first record's offset has nothing but blank lines before it."""
        for at in range(0, offset, GRAIN):
            if self.file.read(at, min(GRAIN, offset - at)).removeprefix(BOM).strip():
                raise mismatch(self.index.path)

    def near(self, lines: Sequence[int], tick: Tick) -> Iterator[Batch]:
        index, everywhere = self.index, range(grains(self.item.stamp.size))
        # A line starts in the grain that holds the newline before it, or at the next one's start.
        before = (bisect_left(everywhere, n - 1, key=lambda g: index.mark(g)[1]) for n in lines)
        for grain in sorted({max(found - 1, 0) for found in before}):
            span = (index.records_before(at) for at in (grain * GRAIN, (grain + 1) * GRAIN + 1))
            yield from self.records(*span)
            tick(0)

    def records(self, start: int, stop: int) -> Iterator[Batch]:
        for first in range(start, stop, _AT_ONCE):
            bounds = self.index.bounds(first, min(first + _AT_ONCE, stop))
            if first == 0:
                self.check_start(int(bounds[0]))
            for a, b in spans_up_to(bounds, min(BATCH_BYTES, self._max_record)):
                low, high = int(bounds[a]), int(bounds[b])
                line = self.line_at(low)
                if high - low > self._max_record and not self._line_fits(low):
                    yield fault_batch(
                        self.item, first + a, line, high - low, too_large(self._max_record)
                    )
                    continue
                data, starts, lines, newlines = self.load(bounds[a : b + 1])
                self._cursor = high, line + newlines
                yield line_batch(self.item, first + a, line, data, starts, lines, len(data))
        self.item.check_unchanged(self.file)

    def _line_fits(self, start: int) -> bool:
        stop = start + self._max_record + 1
        pieces = (self.file.read(at, min(GRAIN, stop - at)) for at in range(start, stop, GRAIN))
        return any(b"\n" in piece for piece in pieces)
