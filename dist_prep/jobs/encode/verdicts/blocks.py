"""One rank's sketches in one round of `near_copies`. They wait in *blocks* of documents.

A document's *address* is its block's number among all ranks', times BLOCK, and its place there.
"""

import math
import os
from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np

from dist_prep.arrays import Array, DType
from dist_prep.cluster.items import Items
from dist_prep.columns.ragged import steps
from dist_prep.jobs.encode.verdicts import DOCUMENT
from dist_prep.jobs.encode.verdicts.bands import KEY_BITS
from dist_prep.jobs.encode.verdicts.search import Search
from dist_prep.recipe.sketches import BAND_VALUES, SKETCH
from dist_prep.storage.files import File
from dist_prep.storage.spill_files import read_ahead, remove_in_background

BLOCK_BITS = 63 - KEY_BITS  # a band's key and a place in a block sort as one number
BLOCK = 1 << BLOCK_BITS
# A document in a round. It is compared with those whose turn comes before its own.
ENTRY = np.dtype([*DOCUMENT, ("turn", "<i8"), ("is_kept", "?")])
_TURNED_AT_ONCE = 256  # sketches, so few that they stay in the CPU's cache


class ByBlock:
    """An array for each of some blocks: in a file or, if the search is small, in memory."""

    def __init__(self, search: Search, kind: DType) -> None:
        self._path, self._kind = search.new_path(), kind
        self._spans: dict[int, tuple[int, int]] = {}  # a start in bytes, and a length in rows
        self._end = 0
        self._held: dict[int, Array] | None = {} if search.is_small else None

    def __iter__(self) -> Iterator[int]:
        """The blocks' numbers, rising."""
        return iter(sorted(self._spans))

    def __contains__(self, block: int) -> bool:
        return block in self._spans

    def __setitem__(self, block: int, rows: Array) -> None:
        self._spans[block] = self._end, len(rows)
        if self._held is not None:
            self._held[block] = rows.copy()
            return
        with File(self._path, "create") as file:
            self._end = file.write(self._end, np.ascontiguousarray(rows).view(np.uint8))

    def __getitem__(self, block: int) -> Array:
        return self.part(block, 0, self.length(block))

    def length(self, block: int) -> int:
        return self._spans[block][1]

    def part(self, block: int, start: int, stop: int) -> Array:
        """Some of a block's rows. The same rows of the next block are likely to be read next."""
        if self._held is not None:
            return self._held[block][start:stop]
        offset, size = start * self._kind.itemsize, (stop - start) * self._kind.itemsize
        with File(self._path) as file:
            data = file.read_array(self._spans[block][0] + offset, size, np.uint8)
            if block + 1 in self._spans:
                read_ahead(file, self._spans[block + 1][0] + offset, size)
        return data.view(self._kind)

    def discard(self) -> None:
        self._held = None
        remove_in_background(self._path)


def _in_blocks(source: Iterable[tuple[Array, Array]]) -> Iterator[tuple[Array, Array]]:
    """The same entries and sketches. The arrays of one block are reused for the next."""
    entries, sketches, filled = np.empty(BLOCK, ENTRY), np.empty(BLOCK, SKETCH), 0
    for more_entries, more_sketches in source:
        while count := min(len(more_entries), BLOCK - filled):
            entries[filled : filled + count] = more_entries[:count]
            sketches.view("V512")[filled : filled + count] = more_sketches[:count].view("V512")
            more_entries, more_sketches = more_entries[count:], more_sketches[count:]
            if (filled := filled + count) == BLOCK:
                yield entries, sketches
                filled = 0
    if filled:
        yield entries[:filled], sketches[:filled]


def _turned(rows: Array) -> Array:
    """As `rows.T.copy()`, in half the time."""
    found = np.empty(rows.shape[::-1], rows.dtype)
    for start, stop in steps(range(len(rows)), _TURNED_AT_ONCE):
        found[:, start:stop] = rows[start:stop].copy().T
    return found


class Blocks:
    """Within a block, the documents stand in the order of their turns.

    A block stores the first band value of each of its sketches, then the second, and so on, so that
    one band can be read without the rest.
    """

    def __init__(self, search: Search, source: Iterable[tuple[Array, Array]], most: int) -> None:
        """`source` gives entries and their sketches, `most` of them at most. Collective."""
        share = max(int(search.comm.reduce([math.ceil(most / BLOCK)], "max")[0]), 1)
        self.addresses = search.comm.size * share * BLOCK  # of all ranks
        self.entries, self.fine = ByBlock(search, ENTRY), ByBlock(search, SKETCH["fine"])
        self._values = ByBlock(search, SKETCH["bands"].base)
        with search.phase:
            os.makedirs(search.folder, exist_ok=True)
            for number, (entries, sketches) in enumerate(
                _in_blocks(source), search.comm.rank * share
            ):
                if (np.diff(entries["turn"]) < 0).any():
                    order = np.argsort(entries["turn"], kind="stable")
                    entries, sketches = entries[order], sketches.view("V512")[order].view(SKETCH)
                self.entries[number], self.fine[number] = entries, sketches["fine"]
                self._values[number] = _turned(sketches["bands"]).ravel()

    def __iter__(self) -> Iterator[int]:
        return iter(self.entries)

    def values(self, block: int, columns: range = range(BAND_VALUES)) -> Array:
        """For the bands: a row for each of these values, with a place for each document."""
        count = self.entries.length(block)
        return self._values.part(block, columns.start * count, columns.stop * count).reshape(
            -1, count
        )

    def sketches(self, block: int, chosen: Array) -> Array:
        found = np.empty(np.count_nonzero(chosen), SKETCH)
        found["bands"], found["fine"] = self.values(block).T[chosen], self.fine[block][chosen]
        return found

    def discard(self) -> None:
        for file in self.entries, self.fine, self._values:
            file.discard()


def by_block(source: Iterable[Items]) -> Iterator[tuple[int, Iterator[Items]]]:
    """For items whose positions are rising addresses: each block's number, and its items."""

    def pieces() -> Iterator[tuple[int, Items]]:
        for items in source:
            numbers, starts = np.unique(items.positions // BLOCK, return_index=True)
            for number, start, stop in zip(numbers, starts, [*starts[1:], len(items)], strict=True):
                yield int(number), items.take(slice(start, stop))

    for number, some in groupby(pieces(), lambda each: each[0]):
        yield number, (items for _, items in some)
