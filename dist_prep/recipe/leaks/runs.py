"""A table from the hashes of runs of words to numbers, in arrays that a host's ranks share."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dist_prep.arrays import Array
from dist_prep.columns.ragged import distinct, edges, ranges, spans_up_to

_RUNS_PER_FILTER_WORD = 5  # at most; then under 1% of other runs pass
_AT_ONCE = 1 << 19


def _filter_for(sorted_runs: Array) -> Array:
    """A hash's top bits pick a word, and its low bits pick four bits there, as in words.c."""
    bits = max((len(sorted_runs) // _RUNS_PER_FILTER_WORD).bit_length(), 12)
    words = np.zeros(1 << bits, np.uint64)
    for start in range(0, len(sorted_runs), _AT_ONCE):
        runs = sorted_runs[start : start + _AT_ONCE]
        places = (runs >> np.uint64(64 - bits)).astype(np.int64)
        masks = np.zeros(len(runs), np.uint64)
        for shift in range(0, 24, 6):
            masks |= np.uint64(1) << (runs >> np.uint64(shift) & np.uint64(63))
        firsts = np.flatnonzero(np.diff(places, prepend=-1))
        words[places[firsts]] |= np.bitwise_or.reduceat(masks, firsts)
    return words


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

    @classmethod
    def of(cls, sorted_runs: Array, numbers: Array) -> "RunTable":
        return cls(sorted_runs, numbers.astype(np.uint32, copy=False), _filter_for(sorted_runs))

    def look_up(self, hashes: Array, counts: Array) -> Iterator[tuple[Array, Array]]:
        """For records that have so many of the hashes each: the pairs of a record and a number.

        They come sorted, each once, and for some of the records at a time.
        """
        if not len(self.runs):
            return
        lows = _count_before(self.runs, np.less, hashes)
        is_shared = self.runs[np.minimum(lows, len(self.runs) - 1)] == hashes
        records = np.repeat(np.arange(len(counts)), counts)
        records, lows = np.divmod(distinct((records << 32 | lows)[is_shared]), 1 << 32)
        sizes = _count_before(self.runs, np.less_equal, self.runs[lows]) - lows
        firsts = records.searchsorted(np.arange(len(counts) + 1))
        for start, stop in spans_up_to(edges(sizes)[firsts], _AT_ONCE):
            some = slice(firsts[start], firsts[stop])
            numbers = self.numbers[ranges(lows[some], sizes[some])]
            if len(pairs := np.sort(np.repeat(records[some], sizes[some]) << 32 | numbers)):
                yield pairs >> 32, pairs & 0xFFFFFFFF
