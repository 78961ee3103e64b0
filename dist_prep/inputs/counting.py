"""Counting the inputs' records, for the jobs that must number them before they read them."""

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase
from dist_prep.columns.ragged import edges
from dist_prep.errors import InputError
from dist_prep.inputs.catalog import Catalog
from dist_prep.inputs.indexing import ensure_indexes
from dist_prep.inputs.readers import Reading


def _count(
    comm: Communicator, catalog: Catalog, reading: Reading, among: range, enough: int | None
) -> Array:
    """Fill in `catalog.records`, up to `enough` for each input. Returns the bytes they take."""
    ensure_indexes(comm, catalog, reading.index_dir, among, serial=reading.serial)
    numbers = np.flatnonzero(~catalog.accessed_by("bytes")[among.start : among.stop]) + among.start
    bounds = edges(catalog.sizes[numbers] + 1)
    # The ranks take equal shares of the bytes, and a file goes to the one that has its middle.
    owners = (bounds[:-1] + bounds[1:]) / 2 * comm.size // max(bounds[-1], 1)
    found = np.zeros((len(numbers), 2), np.int64)
    with Phase(comm, "count", int(bounds[-1])) as phase:
        for at in np.flatnonzero(owners == comm.rank).tolist():
            try:
                for records, cost in reading.open(catalog[int(numbers[at])]).count():
                    found[at] += records, cost
                    phase.tick(cost)
                    if enough is not None and found[at, 0] >= enough:
                        break
            except InputError:
                if enough is None:
                    raise
                # Damage past the records taken must not fail the job. Reading finds any other.
    sizes = catalog.sizes.copy()
    catalog.records[numbers], sizes[numbers] = comm.reduce(found).T
    return sizes[among.start : among.stop]


def count_all(comm: Communicator, catalog: Catalog, reading: Reading) -> Array:
    """Each input's first record among all, and then the total. Collective."""
    _count(comm, catalog, reading, range(len(catalog)), None)
    return edges(catalog.records)


def count_first(
    comm: Communicator, catalog: Catalog, reading: Reading, count: int
) -> tuple[Array, dict[int, int]]:
    """Find the first `count` records. Collective.

    Returns the bytes to read of each input that has some, and the last one's first record not to
    read. It counts in doubling waves, so that a small count touches few files.
    """
    start = 0
    while start < len(catalog):
        wave = range(start, min(2 * start + 1, len(catalog)))
        sizes = _count(comm, catalog, reading, wave, count)
        reached = edges(catalog.records[wave.start : wave.stop])
        if int(reached[-1]) >= count:
            last = int(np.searchsorted(reached, count)) - 1
            limit = count - int(reached[last])
            size = int(sizes[last]) * limit // int(catalog.records[start + last])
            return np.append(catalog.sizes[: start + last], size), {start + last: limit}
        start, count = wave.stop, count - int(reached[-1])
    return catalog.sizes, {}
