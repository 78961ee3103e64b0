"""A table from the hashes of runs of words to numbers, in arrays that a host's ranks share."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dist_prep.arrays import Array
from dist_prep.columns.ragged import distinct, edges, ranges, spans_up_to

_AT_ONCE = 1 << 19


def in_order(hashes: Array, numbers: Array) -> tuple[Array, Array]:
    """Both by the hashes. A plain sort, with each place in the low bits, is far quicker than
    `argsort`, and leaves only the few hashes whose high bits agree."""
    low = np.uint64((1 << len(hashes).bit_length()) - 1)
    found = hashes & ~low
    found |= np.arange(len(hashes), dtype=np.uint32)
    found.sort()
    order = np.bitwise_and(found, low, out=found).view(np.int64)
    found, numbers = hashes[order], numbers[order]
    highs = distinct(found[1:][found[1:] < found[:-1]] & ~low)
    starts = found.searchsorted(highs)
    some = ranges(starts, found.searchsorted(highs | low, "right") - starts)
    better = some[np.argsort(found[some])]
    found[some], numbers[some] = found[better], numbers[better]
    return found, numbers


def _count_before(table: Array, is_before: np.ufunc, wanted: Array) -> Array:
    """As `searchsorted`, but the searches go in step, so that their waits for memory overlap."""
    counts = np.zeros(len(wanted), np.int64)
    for step in 1 << np.arange(len(table).bit_length())[::-1]:
        counts += step * is_before(table.take(counts + (step - 1), mode="clip"), wanted)
    return np.minimum(counts, len(table))


class RunTable(NamedTuple):
    runs: Array  # sorted; one may come several times
    numbers: Array  # for each of those
    filter: Array  # it rejects nearly all of a record's other runs in C

    def look_up(self, hashes: Array, records: Array) -> Iterator[tuple[Array, Array]]:
        """For hashes that these records have: the pairs of a record and a number.

        They come sorted, each once, and for some of the records at a time.
        """
        if not len(self.runs) or not len(hashes):
            return
        lows = _count_before(self.runs, np.less, hashes)
        is_shared = self.runs[np.minimum(lows, len(self.runs) - 1)] == hashes
        records, lows = np.divmod(distinct((records << 32 | lows)[is_shared]), 1 << 32)
        sizes = _count_before(self.runs, np.less_equal, self.runs[lows]) - lows
        firsts = np.flatnonzero(np.diff(records, prepend=-1, append=-1))
        for start, stop in spans_up_to(edges(sizes)[firsts], _AT_ONCE):
            some = slice(firsts[start], firsts[stop])
            numbers = self.numbers[ranges(lows[some], sizes[some])]
            pairs = np.sort(np.repeat(records[some], sizes[some]) << 32 | numbers)
            yield pairs >> 32, pairs & 0xFFFFFFFF
