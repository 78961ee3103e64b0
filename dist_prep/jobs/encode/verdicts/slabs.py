"""One rank's sketches, which wait in a file in *slabs* of many documents.

A document's *address* is its slab's number among all ranks', times SLAB, and its place there.
"""

import math
import os
from collections.abc import Iterable, Iterator
from itertools import chain, groupby

import numpy as np

from dist_prep.arrays import Array, DType
from dist_prep.cluster.items import Items
from dist_prep.formats.shard_files import SKETCHES
from dist_prep.jobs.encode.verdicts import CASE
from dist_prep.jobs.encode.verdicts.bands import KEY_BITS, values_of
from dist_prep.jobs.encode.verdicts.docket import Docket
from dist_prep.recipe.words import SKETCH_VALUES
from dist_prep.storage.files import File
from dist_prep.storage.spill_files import read_ahead, remove_in_background

SLAB_BITS = 63 - KEY_BITS  # a band's key and a place in a slab sort as one number
SLAB = 1 << SLAB_BITS
ROW = Docket.row_type(SKETCHES)
_CASE = np.dtype(CASE)
_STRIP_VALUES = 8
_STRIP = np.dtype(f"V{2 * _STRIP_VALUES}")


class Shelf:
    """An array for each of some slabs, in a file."""

    def __init__(self, docket: Docket, name: str, kind: DType) -> None:
        self._path, self._kind = os.path.join(docket.folder, name), kind
        self._spans: dict[int, tuple[int, int]] = {}  # a start in bytes, and a length in rows
        self._end = 0

    def __iter__(self) -> Iterator[int]:
        """The slabs' numbers, rising."""
        return iter(sorted(self._spans))

    def __contains__(self, slab: int) -> bool:
        return slab in self._spans

    def __setitem__(self, slab: int, rows: Array) -> None:
        with File(self._path, "create") as file:
            start, self._end = self._end, file.write(self._end, rows.view(np.uint8))
        self._spans[slab] = start, len(rows)

    def __getitem__(self, slab: int) -> Array:
        return self.part(slab, 0, self.length(slab))

    def length(self, slab: int) -> int:
        return self._spans[slab][1]

    def part(self, slab: int, start: int, stop: int) -> Array:
        """Some of a slab's rows. The same rows of the next slab are likely to be read next."""
        offset, size = start * self._kind.itemsize, (stop - start) * self._kind.itemsize
        with File(self._path) as file:
            data = file.read_array(self._spans[slab][0] + offset, size, np.uint8)
            if slab + 1 in self._spans:
                read_ahead(file, self._spans[slab + 1][0] + offset, size)
        return data.view(self._kind)

    def discard(self) -> None:
        remove_in_background(self._path)


def _in_input_order(rows: Array) -> Array:
    return rows.take(np.argsort(rows["order"], kind="stable"))


def _in_slabs(source: Iterable[Array]) -> Iterator[Array]:
    """The documents that have a sketch. Each slab is in input order."""
    waiting, count = [np.zeros(0, ROW)], 0
    for rows in source:
        waiting.append(rows.compress(values_of(rows["value"]).view(np.uint64).any(axis=1)))
        count += len(waiting[-1])
        while count >= SLAB:
            joined = np.concatenate(waiting)
            waiting, count = [joined[SLAB:]], count - SLAB
            yield _in_input_order(joined[:SLAB])
    if count:
        yield _in_input_order(np.concatenate(waiting))


def _without_sketches(rows: Array) -> Array:
    return rows[list(_CASE.names or ())].astype(_CASE)


def _strip_by_strip(sketches: Array) -> Array:
    return values_of(sketches).view(_STRIP).T.ravel()


class Slabs:
    """The rows of a docket. Those of earlier datasets have slabs of their own.

    Sketches are cut into *strips* of a few values. A slab stores the first strip of each of its
    sketches, then the second, and so on, so that one band can be read without the rest.
    """

    def __init__(self, docket: Docket) -> None:
        """Collective."""
        most = math.ceil(docket.held_earlier / SLAB) + math.ceil(docket.held / SLAB)
        share = max(int(docket.comm.reduce([most], "max")[0]), 1)
        self.addresses = docket.comm.size * share * SLAB  # of all ranks
        self.cases = Shelf(docket, "cases", _CASE)
        self._strips = Shelf(docket, "sketches", _STRIP)
        sources = docket.earlier_cases(SKETCHES), docket.cases(SKETCHES)
        filled = chain(*map(_in_slabs, sources))
        with docket.phase:
            os.makedirs(docket.folder, exist_ok=True)
            for number, rows in enumerate(filled, docket.comm.rank * share):
                self.cases[number] = _without_sketches(rows)
                self._strips[number] = _strip_by_strip(rows["value"])

    def __iter__(self) -> Iterator[int]:
        return iter(self.cases)

    def values(self, slab: int, columns: range = range(SKETCH_VALUES)) -> Array:
        """A row for each of its documents."""
        first, unwanted = divmod(columns.start, _STRIP_VALUES)
        stop, count = math.ceil(columns.stop / _STRIP_VALUES), self.cases.length(slab)
        strips = self._strips.part(slab, first * count, stop * count).reshape(-1, count)
        values = strips.T.copy().view("<u2")
        return values[:, unwanted : unwanted + len(columns)]

    def discard(self) -> None:
        self.cases.discard()
        self._strips.discard()


def by_slab(source: Iterable[Items]) -> Iterator[tuple[int, Iterator[Items]]]:
    """For items whose positions are rising addresses: each slab's number, and its items."""

    def pieces() -> Iterator[tuple[int, Items]]:
        for items in source:
            numbers, starts = np.unique(items.positions // SLAB, return_index=True)
            for number, start, stop in zip(numbers, starts, [*starts[1:], len(items)], strict=True):
                yield int(number), items.take(slice(start, stop))

    for number, some in groupby(pieces(), lambda each: each[0]):
        yield number, (items for _, items in some)
