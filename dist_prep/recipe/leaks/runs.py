"""A table from the hashes of runs of words to numbers, in arrays that a host's ranks share."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dist_prep import native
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


class RunTable(NamedTuple):
    runs: Array  # sorted; one may come several times
    numbers: Array  # for each of those
    filter: Array  # it rejects nearly all of a record's other runs in C

    def look_up(self, hashes: Array, records: Array) -> Iterator[tuple[Array, Array]]:
        """For hashes that these records have: the pairs of a record and a number.

        They come sorted, each once, and for some of the records at a time.
        """
        native.c.find_equals(self.runs, hashes, spans := np.empty((len(hashes), 2), np.int64))
        shared = np.flatnonzero(spans[:, 1] > spans[:, 0])
        shared = shared[np.unique(records[shared] << 32 | spans[shared, 0], return_index=True)[1]]
        records, lows, sizes = records[shared], spans[shared, 0], np.diff(spans[shared]).ravel()
        firsts = np.flatnonzero(np.diff(records, prepend=-1, append=-1))
        for start, stop in spans_up_to(edges(sizes)[firsts], _AT_ONCE):
            some = slice(firsts[start], firsts[stop])
            numbers = self.numbers[ranges(lows[some], sizes[some])]
            pairs = np.sort(np.repeat(records[some], sizes[some]) << 32 | numbers)
            yield pairs >> 32, pairs & 0xFFFFFFFF
