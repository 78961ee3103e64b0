"""The texts that `--decontaminate` keeps out, as a table of their runs of words.

A record leaks a reference if enough of the reference's words lie in runs that the record has too.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from dist_prep.arrays import Array
from dist_prep.formats.texts import Texts
from dist_prep.ragged import distinct, edges, ranges, slabs
from dist_prep.recipe.words import runs_of_words, words_of

TELLING_WORDS = 4  # so many different ones must match, or rows of digits would
_FIRST_IDEOGRAPH = "\u2e80"  # from here on, a single character says as much as a word
_RUNS_PER_FILTER_WORD = 5  # at most; then under 1% of other runs pass
_PAIRS_AT_ONCE = 1 << 19
_WORDS_SHOWN = 40


def has_telling_words(words: Iterable[str]) -> bool:
    """Numbers and single letters do not count."""
    telling = set[str]()
    for word in words:
        if (len(word) > 1 or word >= _FIRST_IDEOGRAPH) and not word.isdecimal():
            telling.add(word)
            if len(telling) == TELLING_WORDS:
                return True
    return False


class Leak(NamedTuple):
    reference: int
    share: float  # of its words
    words: str  # the first of those that matched


def _filter_for(sorted_runs: Array) -> Array:
    """A hash's top bits pick a word, and its low bits pick four bits there, as in words.c."""
    bits = max((len(sorted_runs) // _RUNS_PER_FILTER_WORD).bit_length(), 15)
    sieve = np.zeros(1 << bits, np.uint64)
    for start in range(0, len(sorted_runs), _PAIRS_AT_ONCE):
        runs = sorted_runs[start : start + _PAIRS_AT_ONCE]
        places = (runs >> np.uint64(64 - bits)).astype(np.int64)
        masks = np.zeros(len(runs), np.uint64)
        for shift in range(0, 24, 6):
            masks |= np.uint64(1) << (runs >> np.uint64(shift) & np.uint64(63))
        firsts = np.flatnonzero(np.diff(places, prepend=-1))
        sieve[places[firsts]] |= np.bitwise_or.reduceat(masks, firsts)
    return sieve


def _count_before(table: Array, is_before: np.ufunc, wanted: Array) -> Array:
    """As `searchsorted`, but the searches go in step, so that their waits for memory overlap."""
    counts = np.zeros(len(wanted), np.int64)
    for step in 1 << np.arange(len(table).bit_length())[::-1]:
        counts += step * is_before(table.take(counts + (step - 1), mode="clip"), wanted)
    return np.minimum(counts, len(table))


class References(NamedTuple):
    """All of it is flat arrays, which the ranks of a host share."""

    runs: Array  # the hash of each run of each reference, sorted
    places: Array  # for each of those, its place among the runs in the references' order
    sieve: Array
    run_edges: Array  # of the references, among the runs in their order
    text: Array
    text_edges: Array

    @classmethod
    def of(cls, texts: Texts, length: int) -> "References":
        """The texts lie back to back, and each has a run of `length` words."""
        runs, counts = runs_of_words(texts, length)
        places = np.argsort(runs).astype(np.uint32)
        runs.sort()
        return cls(runs, places, _filter_for(runs), edges(counts), texts.data, texts.edges)

    def _shared_runs(self, texts: Texts, length: int) -> Iterator[tuple[Array, Array, Array]]:
        """Each text and place that have the same run, sorted, with that run's hash.

        They come for some of the texts at a time.
        """
        hashes, counts = runs_of_words(texts, length, self.sieve)
        lows = _count_before(self.runs, np.less, hashes)
        is_shared = self.runs[np.minimum(lows, len(self.runs) - 1)] == hashes
        owners = np.repeat(np.arange(len(texts)), counts)
        owners, lows = np.divmod(distinct((owners << 32 | lows)[is_shared]), 1 << 32)
        sizes = _count_before(self.runs, np.less_equal, self.runs[lows]) - lows
        firsts = owners.searchsorted(np.arange(len(texts) + 1))
        for start, stop in slabs(edges(sizes)[firsts], _PAIRS_AT_ONCE):
            some = slice(firsts[start], firsts[stop])
            rows = ranges(lows[some], sizes[some])
            pairs = np.repeat(owners[some], sizes[some]) << 32 | self.places[rows]
            if len(pairs):
                order = np.argsort(pairs)
                pairs, rows = pairs[order], rows[order]
                yield pairs >> 32, self.places[rows].astype(np.int64), self.runs[rows]

    def _matched_words(self, reference: int, places: Array, length: int) -> list[str]:
        """The words in the runs at these `places`, each once."""
        start, stop = self.text_edges[reference : reference + 2]
        words = words_of(self.text[start:stop])
        firsts = places - self.run_edges[reference]
        matched = distinct(ranges(firsts, np.full(len(firsts), length)))
        return [words[at] for at in matched.tolist()]

    def leaks(self, texts: Texts, length: int, overlap: float) -> dict[int, Leak]:
        """For each text that leaks any, the reference of which it has the largest share."""
        found: dict[int, Leak] = {}
        says_nothing = set[int]()  # sums of runs that have too few telling words, as digits do
        for owners, places, runs in self._shared_runs(texts, length):
            references = self.run_edges.searchsorted(places, "right") - 1
            is_first = np.diff(owners << 32 | references, prepend=-1) != 0
            new_words = np.where(is_first, length, np.minimum(np.diff(places, prepend=0), length))
            bounds = np.append(np.flatnonzero(is_first), len(places))
            owners, references = owners[is_first], references[is_first]
            words = self.run_edges[references + 1] - self.run_edges[references] + length - 1
            shares = np.add.reduceat(new_words, bounds[:-1]) / words
            enough = np.flatnonzero(shares > overlap)
            enough = enough[np.argsort(-shares[enough], kind="stable")]
            sums = np.add.reduceat(runs, bounds[:-1])[enough]
            for at, owner, runs_sum in zip(
                enough.tolist(), owners[enough].tolist(), sums.tolist(), strict=True
            ):
                if owner in found or runs_sum in says_nothing:
                    continue
                reference, its_places = int(references[at]), places[bounds[at] : bounds[at + 1]]
                matched = self._matched_words(reference, its_places, length)
                if has_telling_words(set(matched)):
                    shown = " ".join(matched[:_WORDS_SHOWN])
                    found[owner] = Leak(reference, float(shares[at]), shown)
                else:
                    says_nothing.add(runs_sum)
        return found
