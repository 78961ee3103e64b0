"""Which records a run takes, the chunks that hold them, and what a finished chunk is known by."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xxhash

from dist_prep.arrays import Array
from dist_prep.cluster.comm import Communicator
from dist_prep.inputs.batch import Batch
from dist_prep.inputs.catalog import Catalog
from dist_prep.inputs.chunks import ChunkReader, Chunks, chunks_of
from dist_prep.inputs.counting import count_all, count_first
from dist_prep.inputs.readers import Reading
from dist_prep.inputs.survey import refuse_faults
from dist_prep.jobs.encode.prepare.setup import Setup
from dist_prep.jobs.encode.prepare.unseen_fields import look_for_fields
from dist_prep.options import Options
from dist_prep.permutation import Permutation

_WORTH_AN_INDEX = 1 << 19


def _dealt(total: int, piles: int) -> Callable[[Array], Array]:
    """The order after dealing records to piles in turn, then joining the piles."""
    return lambda n: (
        n % piles * (total // piles) + np.minimum(n % piles, total % piles) + n // piles
    )


def record_order(options: Options, total: int) -> Callable[[Array], Array]:
    """From the numbers of records, among `total`, to their positions in the output."""
    if not options.shuffle:
        return _dealt(total, options.partitions)
    return Permutation(total, "shuffle", options.seed)


@dataclass(frozen=True)
class Plan:
    catalog: Catalog
    reading: Reading
    chunks: Chunks
    options: Options
    limits: dict[int, int]  # an input's first record not to read
    # Each input's first record, if --count picks by a position that depends on all the inputs.
    firsts: Array | None
    indexing: bool  # whether JSONL indexes are made on the way
    awaited_fields: list[str]  # those that the inputs seem to lack, but --map may add

    @cached_property
    def keys(self) -> Array:
        """For each input, a hash of its stamp and of the byte ranges that it is cut into."""

        def key(n: int) -> int:
            item, cuts = self.catalog[n], (int(self.chunks.steps[n]), int(self.chunks.counts[n]))
            picking = None if self.firsts is None else self.firsts[[n, -1]].tolist()
            facts = item.path, item.stamp, cuts, self.limits.get(n), picking
            return xxhash.xxh3_64_intdigest(ascii(facts).encode()) >> 1

        return np.fromiter(map(key, range(len(self.chunks.sizes))), np.int64)

    @cached_property
    def indexes(self) -> Array:
        """A mask of the inputs whose index is made on the way. A small file is quick to scan."""
        wanted = self.catalog.accessed_by("bytes") & (self.catalog.sizes >= _WORTH_AN_INDEX)
        return np.asarray(wanted & self.indexing)

    @property
    def reads_all(self) -> bool:
        """Whether every input is read to its end, so that it gets a checksum."""
        options = self.options
        return options.reorders or (options.count is None and options.max_tokens is None)

    def reader(self) -> ChunkReader:
        return ChunkReader(self.catalog, self.chunks, self.reading, self.limits)

    def taken(self, batch: Batch) -> Batch:
        """Those of a batch's records that --count takes from a shuffle."""
        if self.firsts is None:
            return batch
        positions = self._order(batch.records + self.firsts[batch.input.number])
        return batch.take(positions < self.options.count)

    @cached_property
    def _order(self) -> Callable[[Array], Array]:
        assert self.firsts is not None
        return record_order(self.options, int(self.firsts[-1]))


def make_plan(comm: Communicator, setup: Setup) -> Plan:
    """Count the records as far as --count needs. Collective."""
    s, catalog, options = setup.settings, setup.catalog, setup.settings.options
    reading = replace(setup.reading, batch_bytes=setup.recipe.batch_bytes)
    catalog.records[:] = -1  # an earlier try may have left counts from a damaged index
    sizes, limits, firsts = catalog.sizes, dict[int, int](), None
    if options.count is not None and options.reorders:
        firsts = count_all(comm, catalog, reading)
        firsts = firsts if options.count < int(firsts[-1]) else None
    elif options.count is not None:
        sizes, limits = count_first(comm, catalog, reading, options.count)
    refuse_faults(comm, catalog, len(sizes))
    whole = options.count is None and options.max_tokens is None
    indexing = whole and not (options.shard_input or catalog.remote or s.from_stdin or s.parents)
    chunks = chunks_of(catalog, sizes, options.shard_input if s.direct else None)
    awaited = look_for_fields(comm, setup, chunks) if options.count is None else []
    return Plan(catalog, reading, chunks, options, limits, firsts, indexing, awaited)
