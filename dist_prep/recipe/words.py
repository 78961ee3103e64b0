"""Texts as words, without their case, punctuation and spacing. The work is done in C."""

import numpy as np

from dist_prep import native
from dist_prep.arrays import Array, Bytes
from dist_prep.errors import DistPrepError
from dist_prep.formats.documents import COLUMNS
from dist_prep.formats.texts import Texts
from dist_prep.recipe.word_table import word_table

SKETCH_VALUES = 128  # each is a uint16
_LETS_ALL_PASS = np.full(2, 2**64 - 1, np.uint64)


def require_words(flag: str) -> None:
    if not native.BUILT:
        raise DistPrepError(
            f"{flag} needs dist_prep's C code, which this installation lacks. Install a C "
            "compiler, and then dist_prep again."
        )


def words_of(text: Bytes, most: int | None = None) -> list[str]:
    """Its words, or only the first few. All that `split` takes for a space is a gap here too."""
    return native.c.fold_text(word_table(), text).split(maxsplit=most or -1)[:most]


def sketches_of(texts: Texts) -> Array:
    """The share of equal values in two sketches estimates the similarity of their 5-word runs.

    A text of under 5 words gets zeros.
    """
    found = np.empty((len(texts), SKETCH_VALUES), "<u2")
    native.c.sketches(word_table(), texts.data, texts.starts, texts.stops, found)
    return found.view(COLUMNS["sketch"][1]).ravel()


def runs_of_words(texts: Texts, length: int, sieve: Array = _LETS_ALL_PASS) -> tuple[Array, Array]:
    """The hashes of the runs of `length` words that pass a filter, and their count in each text."""
    hashes = np.empty(int(texts.sizes.sum()) // 2 + len(texts), np.uint64)
    counts = np.empty(len(texts), np.int64)
    native.c.word_runs(
        word_table(), texts.data, texts.starts, texts.stops, length, sieve, hashes, counts
    )
    return hashes[: counts.sum()], counts
