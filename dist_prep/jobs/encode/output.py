"""From the chunks in parts to stored datasets: in input order, or through the exchange."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase
from dist_prep.cluster.scattered import runs_of, sums_before
from dist_prep.formats import documents
from dist_prep.formats.documents import HEADER_BYTES, Documents, Extent
from dist_prep.formats.items import ITEM_COST, Items
from dist_prep.formats.ragged import edges
from dist_prep.inputs.faults import Reason
from dist_prep.jobs.encode.budget import over_budget, runs_within
from dist_prep.jobs.encode.finished import Finished
from dist_prep.jobs.encode.plan import record_order
from dist_prep.jobs.encode.setup import Setup
from dist_prep.jobs.encode.skip_list import stage_skips
from dist_prep.jobs.encode.tally import SPLITS, stream_of
from dist_prep.jobs.exchange import Bucket, reorder
from dist_prep.jobs.output.parallel_merge import Run, Stored, merge_runs
from dist_prep.jobs.output.shards import by_shard, write_shards
from dist_prep.jobs.output.workspace import Workspace


def _runs_in_order(comm: Communicator, done: Finished, key: int, split: str) -> list[Run]:
    sizes, stream = done.held.tallies["keys"][split][:, key], stream_of(key, split)
    starts = sums_before(comm, done.held.chunks, sizes)
    return [
        Run(
            Extent(*starts[start].tolist()),
            Extent(*sizes[start:stop].sum(axis=0).tolist()),
            partial(done.documents, start, stop, stream),
        )
        for start, stop in runs_of(done.held.chunks)
    ]


def _shard_positions(setup: Setup, done: Finished, key: int) -> int:
    """How many positions a shard covers, so that there is one for each --shard-input."""
    if not (size := setup.settings.shard_input):
        return 1
    return max(-(-int(done.total["keys"][key]["records"]) // max(-(-done.size // size), 1)), 1)


@contextmanager
def _runs_reordered(
    work: Workspace, setup: Setup, done: Finished, key: int, split: str
) -> Iterator[list[Run]]:
    """The documents' "record" becomes their position."""
    comm, total = work.comm, Extent(*done.total["keys"][key][split].tolist())
    phase = Phase(comm, "shuffle", total.tokens * setup.recipe.dtype.itemsize)
    order = record_order(setup.settings.options, int(done.total["records"]))

    def source() -> Iterator[Items]:
        for batch in done.documents(0, len(done.inputs), stream_of(key, split)):
            data, sizes = documents.pack_each(batch.having(record=None))
            yield Items(order(batch["record"]), edges(sizes)[:-1], sizes, data)
            phase.tick(batch["tokens"].nbytes)

    def read(bucket: Bucket) -> Iterator[Documents]:
        for some in bucket.read():
            yield documents.unpack(some.data, some.starts).having(record=some.positions)

    buckets = reorder(
        phase,
        source(),
        positions=int(done.total["keys"][key]["records"]),
        cost=phase.total + 4 * total.sequences + (ITEM_COST + 2 * HEADER_BYTES) * total.documents,
        grain=_shard_positions(setup, done, key),
        memory=setup.settings.memory,
        folder=work.spill_folder(),
        measure=lambda some: documents.packed_extent(some.data, some.starts),
    )
    bounds = edges(np.array([bucket.measured for bucket in buckets], np.int64).reshape(-1, 3))
    bounds += comm.exclusive_sum(bounds[-1])
    yield [
        Run(Extent(*start.tolist()), Extent(*bucket.measured.tolist()), partial(read, bucket))
        for start, bucket in zip(bounds, buckets, strict=False)
    ]
    with Phase(comm, "merge"):
        for bucket in buckets:
            bucket.discard()


def _stored(
    work: Workspace, setup: Setup, prefix: str, runs: list[Run], total: Extent, step: int
) -> Stored:
    s, dtype, first = setup.settings, setup.recipe.dtype, setup.first_shard(prefix)
    if not s.shard_input:
        return merge_runs(work, prefix, runs.copy, total, dtype, s.shard_size, s.files)
    batches = (batch for run in runs for _, batch in run.batches())
    numbered = (
        each for batch in batches for each in by_shard(batch, first + batch["record"] // step)
    )
    phase = Phase(work.comm, "write", total.tokens * dtype.itemsize)
    return Stored(write_shards(work, phase, prefix, numbered, dtype, s.files), "")


def store_datasets(work: Workspace, setup: Setup, done: Finished) -> dict[str, Stored]:
    """Write all but the manifests. Collective."""
    comm, s, stored = work.comm, setup.settings, {}
    for key, name in enumerate(setup.recipe.keys):
        tally, step = done.total["keys"][key], _shard_positions(setup, done, key)
        for split, prefix in zip(SPLITS, s.splits(name), strict=False):
            if not (total := Extent(*tally[split].tolist())).tokens:
                continue  # Megatron cannot open an empty pair
            with ExitStack() as stack:
                if s.exchanges:
                    runs = stack.enter_context(_runs_reordered(work, setup, done, key, split))
                else:
                    runs = _runs_in_order(comm, done, key, split)
                if split == "train" and (budget := s.options.max_tokens):
                    runs, within = runs_within(comm, runs, budget)
                    tally["dropped"][Reason.MAX_TOKENS.label] = total.documents - within.documents
                    tally[split] = total = within
                    if not total.tokens:
                        raise over_budget(budget)
                stored[prefix] = _stored(work, setup, prefix, runs, total, step)
        if tally["listed"]:
            stage_skips(work, setup, done, key)
    done.parts.close()
    return stored
