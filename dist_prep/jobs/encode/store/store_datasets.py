"""From the chunks in parts to stored shards: in input order, or through the exchange."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np

from dist_prep.cluster.exchange import Bucket
from dist_prep.cluster.phase import Phase
from dist_prep.columns.documents import Documents, Extent
from dist_prep.columns.ragged import edges
from dist_prep.jobs.encode.chunks.destinations import Target
from dist_prep.jobs.encode.chunks.finished import Finished
from dist_prep.jobs.encode.chunks.token_budget import over_budget, runs_within
from dist_prep.jobs.encode.prepare.plan import record_order
from dist_prep.jobs.encode.prepare.setup import GROUPED, OVER_BUDGET, Setup
from dist_prep.jobs.encode.store.early_merge import EarlyMerge
from dist_prep.jobs.encode.store.grouping import Grouping, joined_documents, joined_extent
from dist_prep.jobs.encode.store.sorting import Sorting, documents_in, total_of
from dist_prep.output.shared_files import Run, Stored, merge_runs, needs_shards
from dist_prep.output.whole_shards import by_shard, write_shards
from dist_prep.output.work_folder import Workspace


def _positions_per_shard(setup: Setup, done: Finished, target: Target) -> int:
    """So many that there is one shard for each --shard-input."""
    if not (size := setup.settings.options.shard_input):
        return 1
    shards = max(-(-done.size // size), 1)
    return max(-(-int(done.totals.tally.key(target.key).records) // shards), 1)


@contextmanager
def _runs_reordered(
    work: Workspace, setup: Setup, done: Finished, target: Target
) -> Iterator[list[Run]]:
    """The documents' column "record" becomes their position."""
    comm, options, total = work.comm, setup.settings.options, done.totals.sizes[target.number]
    phase = Phase(comm, "shuffle", total.tokens * setup.recipe.dtype.itemsize)
    order = record_order(options, int(done.totals.tally.records))

    groups = options.is_set("group_by")

    def read(bucket: Bucket) -> Iterator[Documents]:
        placed = joined_documents(bucket) if groups else documents_in(bucket)
        return (batch.having(record=positions) for positions, batch in placed)

    sorting = Sorting(
        phase,
        total,
        positions=int(done.totals.tally.key(target.key).records),
        grain=_positions_per_shard(setup, done, target),
        memory=options.memory // (2 if groups else 1),
        folder=work.spill_folder(),
        measure=joined_extent if groups else total_of,
    )
    if groups:
        Grouping(work, setup, done, target).send(sorting, order)
    else:
        batches = done.documents(target)
        sorting.send((order(batch["record"]), batch.having(record=None)) for batch in batches)
    buckets = sorting.finish()
    bounds = edges(
        np.array([bucket.measured for bucket in buckets], np.int64).reshape(-1, len(Extent()))
    )
    if groups:
        done.totals.sizes[target.number] = joined = Extent(*comm.reduce(bounds[-1]).tolist())
        done.totals.tally.key(target.key).drop(GROUPED, total.documents - joined.documents)
    bounds += comm.exclusive_sum(bounds[-1])
    yield [
        Run(
            Extent(*start.tolist()),
            Extent(*bucket.measured.tolist()),
            partial(read, bucket),
            bucket.discard,
        )
        for start, bucket in zip(bounds, buckets, strict=False)
    ]
    with Phase(comm, "merge"):
        for bucket in buckets:
            bucket.discard()


def _within_budget(
    work: Workspace, done: Finished, target: Target, runs: list[Run], budget: int
) -> list[Run]:
    """The runs as far as they fit. The rest is taken out of the totals."""
    runs, within = runs_within(work.comm, runs, budget)
    if not within.tokens:
        raise over_budget(budget, target)
    left_out = done.totals.sizes[target.number].documents - within.documents
    done.totals.tally.key(target.key).drop(OVER_BUDGET, left_out)
    done.totals.sizes[target.number] = within
    return runs


def _in_whole_shards(
    work: Workspace, setup: Setup, done: Finished, target: Target, runs: list[Run]
) -> Stored:
    s, dtype, total = setup.settings, setup.recipe.dtype, done.totals.sizes[target.number]
    first, step = setup.first_shard(target.prefix), _positions_per_shard(setup, done, target)
    batches = (batch for run in runs for _, batch in run.batches())
    numbered = (
        each for batch in batches for each in by_shard(batch, first + batch["record"] // step)
    )
    phase = Phase(work.comm, "write", total.tokens * dtype.itemsize)
    return Stored(write_shards(work, phase, target.prefix, numbered, dtype, s.files))


def _keep_usable_early_tokens(
    work: Workspace, setup: Setup, done: Finished, early: EarlyMerge
) -> None:
    """Since it began, a dataset may have outgrown one shard, or lost its folder's name to a
    partition whose value is spelled alike."""
    for target in setup.settings.targets:
        early_tokens = early.tokens_by_target.get(target.code)
        size = done.totals.sizes[target.number]
        if early_tokens and (needs_shards(size) or early_tokens.prefix != target.prefix):
            early.tokens_by_target.pop(target.code).give_up(work.comm)


def _store(
    work: Workspace, setup: Setup, done: Finished, early: EarlyMerge, target: Target
) -> Stored:
    s, early_tokens = setup.settings, early.tokens_by_target.get(target.code)
    with ExitStack() as temporaries:
        if s.exchanges:
            runs = temporaries.enter_context(_runs_reordered(work, setup, done, target))
        else:
            runs = done.runs(work.comm, target, written_early=early.chunks if early_tokens else 0)
        if target.side == "train" and s.options.max_tokens:
            runs = _within_budget(work, done, target, runs, s.options.max_tokens)
        if s.options.shard_input:
            return _in_whole_shards(work, setup, done, target, runs)
        return merge_runs(
            work,
            early.writer,
            target.prefix,
            runs.copy,
            done.totals.sizes[target.number],
            setup.recipe.dtype,
            s.options.shard_size,
            s.files,
            early_tokens,
        )


def store_datasets(
    work: Workspace, setup: Setup, done: Finished, early: EarlyMerge
) -> dict[int, Stored]:
    """Write the shards of each target that has tokens: Megatron cannot open an empty pair.

    Returns them by the targets' numbers. Collective.
    """
    _keep_usable_early_tokens(work, setup, done, early)
    return {
        target.number: _store(work, setup, done, early, target)
        for target in setup.settings.targets
        if done.totals.sizes[target.number].tokens
    }
