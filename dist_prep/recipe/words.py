"""Texts as words, without their case, punctuation and spacing. The work is done in C.

These are the words by which leaks are found. A link is not among them, and neither is a symbol.
"""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dist_prep import native
from dist_prep.arrays import Array, Bytes
from dist_prep.columns.ragged import distinct
from dist_prep.columns.texts import Texts
from dist_prep.errors import DistPrepError
from dist_prep.recipe.word_table import word_table

_SAMPLE = 6  # words, as in native/words.h
_SAMPLES_PER_FILTER_WORD = 3  # at most; then about one in 1,000 of all other samples passes
_LETS_ALL_PASS = np.full(2, 2**64 - 1, np.uint64)


def require_words(flag: str) -> None:
    if not native.BUILT:
        raise DistPrepError(
            f"{flag} needs dist_prep's C code, which this installation lacks. Install a C "
            "compiler, and then dist_prep again."
        )


def _needing_nfkc(texts: Texts, table: Array) -> Array:
    needs_it = np.empty(len(texts), bool)
    native.c.needs_nfkc(table, texts.data, texts.starts, texts.stops, needs_it)
    return np.flatnonzero(needs_it)


def normalized(texts: Texts, table: Array) -> Texts:
    """In NFKC, wherever that could change their words. Only a few lines of few texts need it."""
    if not len(places := _needing_nfkc(texts, table)):
        return texts
    some = texts[places].back_to_back()
    cuts = distinct(np.append(some.edges, np.flatnonzero(some.data == ord("\n"))))
    lines = Texts(some.data, cuts[:-1], cuts[1:])
    odd = _needing_nfkc(lines, table)
    changed = Texts.of([unicodedata.normalize("NFKC", line) for line in lines[odd]])
    lines = lines.replacing(odd, changed).back_to_back()
    bounds = lines.edges[cuts.searchsorted(some.edges)]
    return texts.replacing(places, Texts(lines.data, bounds[:-1], bounds[1:]))


def for_words(texts: Texts) -> Texts:
    """The functions below take texts that have been through this."""
    return normalized(texts, word_table(with_operators=False))


def spaced_words(text: Bytes) -> str:
    """With single spaces between them. All that `split` takes for a space is a gap here too."""
    return native.c.spaced_words(word_table(with_operators=False), text)


class Sought(NamedTuple):
    """The runs of `length` words that a filter does not rule out."""

    length: int
    filter: Array = _LETS_ALL_PASS


def runs_of_words(texts: Texts, sought: Sequence[Sought]) -> list[tuple[Array, Array]]:
    """For one or two kinds of run, in one pass: their hashes, and their count in each text."""
    room = int(texts.sizes.sum()) // 2 + len(texts)
    found = [(np.empty(room, np.uint64), np.empty(len(texts), np.int64)) for _ in sought]
    arguments = (each for kind, out in zip(sought, found, strict=True) for each in (*kind, *out))
    table = word_table(with_operators=False)
    native.c.word_runs(table, texts.data, texts.starts, texts.stops, *arguments)
    return [(hashes[: counts.sum()], counts) for hashes, counts in found]


def filter_for(texts: Texts, length: int) -> Array:
    """It lets these texts' runs of `length` words pass, and few others."""
    ((samples, _),) = runs_of_words(texts, [Sought(min(length, _SAMPLE))])
    bits = max((len(samples) // _SAMPLES_PER_FILTER_WORD).bit_length(), 12)
    native.c.fill_filter(words := np.zeros(1 << bits, np.uint64), samples)
    return words
