"""Which records a job takes, and their places in the output."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from dist_prep.cluster.comm import Array, Communicator
from dist_prep.cluster.phase import Phase
from dist_prep.errors import InputError
from dist_prep.formats.ragged import edges
from dist_prep.inputs.batch import Batch
from dist_prep.inputs.catalog import Catalog, Kind
from dist_prep.inputs.chunks import Reading
from dist_prep.inputs.indexing import ensure_indexes
from dist_prep.permutation import Permutation


@dataclass(frozen=True)
class Selection:
    sizes: Array  # the bytes to read of each input; inputs past the last are not read
    limits: dict[int, int] = field(default_factory=dict)  # an input's first record not to read
    # For a shuffle:
    order: Callable[[Array], Array] | None = None
    firsts: Array | None = None  # each input's first record, among all
    taken: int = 0

    def pick(self, batch: Batch) -> tuple[Batch, Array]:
        """The records of a batch that are taken, and their positions after any shuffle."""
        if self.order is None or self.firsts is None:
            return batch, np.zeros(len(batch), np.int64)
        positions = self.order(batch.records + self.firsts[batch.input.number])
        if self.taken == self.firsts[-1]:
            return batch, positions
        return batch.take(positions < self.taken), positions[positions < self.taken]


def _count(
    comm: Communicator, catalog: Catalog, reading: Reading, among: range, enough: int | None
) -> Array:
    """Fill in `catalog.records`, up to `enough` for each input. Returns the bytes they take."""
    ensure_indexes(comm, catalog, reading.index_dir, among)
    numbers = np.flatnonzero(catalog.kinds[among.start : among.stop] != Kind.JSONL) + among.start
    bounds = edges(catalog.sizes[numbers] + 1)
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


def _dealt(total: int, piles: int) -> Callable[[Array], Array]:
    """The order after dealing records to piles in turn, then joining the piles."""
    return lambda n: (
        n % piles * (total // piles) + np.minimum(n % piles, total % piles) + n // piles
    )


def select(
    comm: Communicator,
    catalog: Catalog,
    reading: Reading,
    *,
    seed: int | None,
    count: int | None = None,
    partitions: int = 1,
) -> Selection:
    """Index the inputs, and count them as far as the order or `count` needs. Collective."""
    if seed is not None or partitions > 1:
        _count(comm, catalog, reading, range(len(catalog)), None)
        firsts = edges(catalog.records)
        total = int(firsts[-1])
        order = _dealt(total, partitions) if seed is None else Permutation(total, "shuffle", seed)
        return Selection(catalog.sizes, {}, order, firsts, min(total, count or total))
    if count is None:
        ensure_indexes(comm, catalog, reading.index_dir)
        return Selection(catalog.sizes)
    # In doubling waves, so that a small count touches few files.
    start = 0
    while start < len(catalog):
        wave = range(start, min(2 * start + 1, len(catalog)))
        sizes = _count(comm, catalog, reading, wave, count)
        reached = edges(catalog.records[wave.start : wave.stop])
        if reached[-1] >= count:
            last = int(np.searchsorted(reached, count)) - 1
            limit = count - int(reached[last])
            size = int(sizes[last]) * limit // int(catalog.records[start + last])
            return Selection(np.append(catalog.sizes[: start + last], size), {start + last: limit})
        start, count = wave.stop, count - int(reached[-1])
    return Selection(catalog.sizes)
