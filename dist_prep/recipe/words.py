"""Texts as words, without their case, punctuation and spacing. The work is done in C.

These are the words by which leaks are found. A link is not among them, and neither is a symbol.
"""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dist_prep import native
from dist_prep.arrays import Array, Bytes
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


def normalized(texts: Texts, table: Array) -> Texts:
    """In NFKC, where that could change their words. Only short stretches of few texts need it."""
    spans = np.empty((int(texts.sizes.sum()) // 3 + len(texts), 2), np.int64)
    counts = np.empty(len(texts), np.int64)
    native.c.find_unstable(table, texts.data, texts.starts, texts.stops, spans, counts)
    if not counts.any():
        return texts
    unstable = Texts(texts.data, *spans[: counts.sum()].T)
    together = unstable.back_to_back()  # one call is far quicker than many
    lines = str(np.insert(together.data, together.stops, ord("\n")).data, "utf-8")
    data = np.frombuffer(unicodedata.normalize("NFKC", lines).encode(), np.uint8)
    ends = np.flatnonzero(data == ord("\n"))
    return texts.spliced(unstable, counts, Texts(data, np.append(0, ends[:-1] + 1), ends))


def for_words(texts: Texts) -> Texts:
    """`spaced_words` and `runs_of_words` take texts that have been through this."""
    return normalized(texts, word_table(with_operators=False))


def spaced_words(text: Bytes) -> str:
    """With single spaces between them. All that `split` takes for a space is a gap here too."""
    return native.c.spaced_words(word_table(with_operators=False), text)


class Sought(NamedTuple):
    """The runs of `length` words that a filter does not rule out."""

    length: int
    filter: Array = _LETS_ALL_PASS


def runs_of_words(
    texts: Texts, sought: Sequence[Sought], raw: Array | None = None
) -> list[tuple[Array, Array]]:
    """For one or two kinds of run, in one pass: their hashes, and their count in each text.

    The mask `raw` picks texts that have not been through `for_words`. Those that need it give no
    runs, and only they stay in the mask.
    """
    raw = np.zeros(len(texts), bool) if raw is None else raw
    room = int(texts.sizes.sum()) // 2 + len(texts)
    found = [(np.empty(room, np.uint64), np.empty(len(texts), np.int64)) for _ in sought]
    arguments = (each for kind, out in zip(sought, found, strict=True) for each in (*kind, *out))
    table = word_table(with_operators=False)
    native.c.word_runs(table, texts.data, texts.starts, texts.stops, raw, *arguments)
    return [(hashes[: counts.sum()], counts) for hashes, counts in found]


def runs_with_filter(texts: Texts, length: int) -> tuple[Array, Array, Array]:
    """As `runs_of_words` for all runs of a length; and a filter that lets few others pass."""
    (runs, counts), (samples, _) = runs_of_words(
        texts, [Sought(length), Sought(min(length, _SAMPLE))]
    )
    bits = max((len(samples) // _SAMPLES_PER_FILTER_WORD).bit_length(), 12)
    native.c.fill_filter(words := np.zeros(1 << bits, np.uint64), samples)
    return runs, counts, words


class RunsInTexts:
    """`runs_of_words` for any texts. Only the few that need NFKC are copied."""

    def __init__(self, texts: Texts, sought: Sequence[Sought]) -> None:
        raw = np.ones(len(texts), bool)
        self._of_originals = runs_of_words(texts, sought, raw)  # this narrows the mask
        self._texts, self._is_copied, self._copied = texts, raw, np.flatnonzero(raw)
        self._copies = for_words(texts[self._copied].back_to_back())
        self._of_copies = runs_of_words(self._copies, sought)

    def of_kind(self, number: int) -> tuple[Array, Array]:
        """The hashes for one of the `sought`, and for each the place of its text."""
        hashes, counts = map(np.append, self._of_originals[number], self._of_copies[number])
        return hashes, np.append(np.arange(len(self._texts)), self._copied).repeat(counts)

    def words(self, at: int) -> str:
        """A text's, with single spaces between them."""
        if self._is_copied[at]:
            return spaced_words(self._copies.view(int(self._copied.searchsorted(at))))
        return spaced_words(self._texts.view(at))
