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
from dist_prep.jobs.encode.verdicts.bands import KEY_BITS, values_of
from dist_prep.jobs.encode.verdicts.docket import Docket
from dist_prep.storage.files import File, remove

SLAB_BITS = 63 - KEY_BITS  # a band's key and a place in a slab sort as one number
SLAB = 1 << SLAB_BITS
ROW = Docket.row_type(SKETCHES)


class Shelf:
    """An array for each of some slabs, in a file."""

    def __init__(self, docket: Docket, name: str, kind: DType) -> None:
        self._path, self._kind = os.path.join(docket.folder, name), kind
        self._spans: dict[int, tuple[int, int]] = {}
        self._end = 0

    def __iter__(self) -> Iterator[int]:
        """The slabs' numbers, rising."""
        return iter(sorted(self._spans))

    def __setitem__(self, slab: int, rows: Array) -> None:
        with File(self._path, "create") as file:
            start, self._end = self._end, file.write(self._end, rows.view(np.uint8))
        self._spans[slab] = start, self._end - start

    def __getitem__(self, slab: int) -> Array:
        with File(self._path) as file:
            return file.read_array(*self._spans[slab], np.uint8).view(self._kind)

    def discard(self) -> None:
        remove(self._path)


def _in_slabs(source: Iterable[Array]) -> Iterator[Array]:
    """The documents that have a sketch. Each slab is in input order."""
    waiting, count = [np.zeros(0, ROW)], 0
    for rows in source:
        waiting.append(rows[values_of(rows["value"]).view(np.uint64).any(axis=1)])
        count += len(waiting[-1])
        while count >= SLAB:
            joined = np.concatenate(waiting)
            waiting, count = [joined[SLAB:]], count - SLAB
            yield joined[np.argsort(joined["order"][:SLAB], kind="stable")]
    if count:
        joined = np.concatenate(waiting)
        yield joined[np.argsort(joined["order"], kind="stable")]


class Slabs(Shelf):
    """The rows of a docket. Those of earlier datasets have slabs of their own."""

    def __init__(self, docket: Docket) -> None:
        """Collective."""
        super().__init__(docket, "sketches", ROW)
        most = math.ceil(docket.held_earlier / SLAB) + math.ceil(docket.held / SLAB)
        share = max(int(docket.comm.reduce([most], "max")[0]), 1)
        self._docket, self._first = docket, docket.comm.rank * share
        self.addresses = docket.comm.size * share * SLAB  # of all ranks

    def fill(self) -> Iterator[tuple[int, Array]]:
        """Gives each slab as it is stored."""
        sources = self._docket.earlier_cases(SKETCHES), self._docket.cases(SKETCHES)
        for number, rows in enumerate(chain(*map(_in_slabs, sources)), self._first):
            self[number] = rows
            yield number, rows


def by_slab(source: Iterable[Items]) -> Iterator[tuple[int, Iterator[Items]]]:
    """For items whose positions are rising addresses: each slab's number, and its items."""

    def pieces() -> Iterator[tuple[int, Items]]:
        for items in source:
            numbers, starts = np.unique(items.positions // SLAB, return_index=True)
            for number, start, stop in zip(numbers, starts, [*starts[1:], len(items)], strict=True):
                yield int(number), items.take(slice(start, stop))

    for number, some in groupby(pieces(), lambda each: each[0]):
        yield number, (items for _, items in some)
