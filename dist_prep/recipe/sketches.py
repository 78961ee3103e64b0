"""What `--dedup` and `--near-dedup` compare: a record's hash, and its sketch.

`native/sketch.h` says how a sketch is made. A hash or a sketch of zeros is like no other.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import xxhash

from dist_prep import native
from dist_prep.arrays import Array
from dist_prep.columns.texts import Texts
from dist_prep.datasets.shard_files import HASHES, SKETCHES
from dist_prep.inputs.column import Column
from dist_prep.options import Options
from dist_prep.recipe.word_table import word_table
from dist_prep.recipe.words import normalized

BAND_VALUES, _MOST_PARTS = 128, 4
SKETCH = np.dtype([("bands", "<u2", BAND_VALUES), ("fine", "V256")])


class Layout(NamedTuple):
    """Which parts a job's records have. Sketches are compared only if this is the same."""

    name: str
    parts: int
    first_answer: int = 0  # the part before it is what was asked


TEXT = Layout("texts", 1)
CONVERSATION = Layout("conversations", 3, 2)  # the system message, what is asked, and the answer
PAIR = Layout("pairs", 4, 2)


def layout_of(options: Options) -> Layout:
    if options.is_set("dedup_by"):
        return TEXT
    if options.masked:
        return PAIR if options.chosen else CONVERSATION
    if options.align_keys:
        return Layout(f"{len(options.keys)} aligned keys", min(len(options.keys), _MOST_PARTS))
    return TEXT


def hashes_of(columns: Sequence[Column]) -> Array:
    """For each record, a hash of its text; or of its texts, if there are several columns."""
    hashes = [list(map(xxhash.xxh3_128_digest, column.joined())) for column in columns]
    if len(columns) > 1:
        hashes = [[xxhash.xxh3_128_digest(b"".join(each)) for each in zip(*hashes, strict=True)]]
    return np.frombuffer(b"".join(hashes[0]), HASHES.type)


def sketches_of(parts: Sequence[Texts], layout: Layout = TEXT) -> Array:
    """`parts` has each part's text for each record. Any beyond the layout's join its last."""
    if len(parts) > layout.parts:
        last = zip(*(each.views() for each in parts[layout.parts - 1 :]), strict=True)
        parts = [*parts[: layout.parts - 1], Texts.packed(list(map(b"\n".join, last)))]
    count, table = len(parts[0]), word_table(with_operators=True)

    def sketched(texts: Texts, raw: Array) -> Array:
        found = np.empty(len(raw), SKETCHES.type)
        slices = texts.data, texts.starts, texts.stops
        native.c.sketches(table, *slices, raw, *layout[1:], found.view(np.uint8))
        return found

    texts, raw = reduce(Texts.followed_by, parts), np.ones(count, bool)
    of_each_record = np.arange(len(texts)).reshape(len(parts), count).T
    found = sketched(texts[of_each_record.ravel()], raw)
    if raw.any():  # the C has left out the few records that need NFKC
        rest = normalized(texts[of_each_record[raw].ravel()].back_to_back(), table)
        found[raw] = sketched(rest, np.zeros(raw.sum(), bool))
    return found


def similarities(ours: Array, theirs: Array, layout: Layout) -> Array:
    """Row by row, from the fine halves of two arrays of sketches: that of the least alike part."""
    found = np.empty(len(ours), np.float32)
    rows = (np.ascontiguousarray(each).view(np.uint8) for each in (ours, theirs))
    native.c.similarities(next(rows), next(rows), layout.parts, found)
    return found
