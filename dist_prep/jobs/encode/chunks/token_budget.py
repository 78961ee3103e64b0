"""`--max-tokens`: whole documents, up to the first that does not fit."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase
from dist_prep.cluster.scattered import sums_before
from dist_prep.columns.documents import Documents, Extent, Per, total_extent
from dist_prep.columns.ragged import edges
from dist_prep.errors import UsageError
from dist_prep.inputs.chunks import split_runs
from dist_prep.jobs.encode.chunks.destinations import Target
from dist_prep.jobs.encode.chunks.finished import Finished
from dist_prep.jobs.encode.prepare.plan import Plan
from dist_prep.jobs.encode.prepare.setup import Setup
from dist_prep.jobs.encode.resume.parts import Detail, Parts
from dist_prep.output.shared_files import Run


def _first(run: Run, count: int) -> Iterator[Documents]:
    for batch in run.read():
        if count > 0:
            yield batch if len(batch) <= count else batch.take(np.arange(count))
        count -= len(batch)


def runs_within(comm: Communicator, runs: list[Run], budget: int) -> tuple[list[Run], Extent]:
    """The runs as far as they fit, and what all ranks' hold then. Collective."""
    kept = [run for run in runs if run.start.tokens + run.size.tokens <= budget]
    with Phase(comm, "merge"):
        for run in runs[len(kept) :][:1]:
            size = Extent()
            for at, batch in run.batches():
                bounds = np.stack(batch.bounds(), axis=1)
                fits = int(np.searchsorted(bounds[:, Per.TOKEN], budget - at.tokens, "right")) - 1
                if fits > 0:
                    size = size.plus(Extent(*bounds[fits].tolist()))
            if size.documents:
                kept.append(Run(run.start, size, partial(_first, run, size.documents)))
    return kept, Extent(*comm.reduce(total_extent(run.size for run in kept)).tolist())


def _overflow(comm: Communicator, done: Finished, target: Target, budget: int) -> tuple[int, int]:
    """The chunk with the first document that does not fit, and its lines before that one."""
    sizes, found = done.held.sizes.of(target), np.zeros(2, np.int64)
    starts = sums_before(comm, done.held.chunks, sizes)[:, Per.TOKEN]
    overflows = (starts <= budget) & (starts + sizes[:, Per.TOKEN] > budget)
    with Phase(comm, "encode"):
        for at in np.flatnonzero(overflows).tolist():
            batches = list(done.documents(target, at, at + 1, Detail.SMALL_COLUMNS, as_read=True))
            lengths = np.concatenate([np.diff(batch.bounds()[Per.TOKEN]) for batch in batches])
            lines = np.concatenate([batch["line"] for batch in batches]) - done.lines[at]
            first_too_many = lengths.cumsum().searchsorted(budget - starts[at], "right")
            found[:] = done.held.chunks[at], lines[first_too_many] - 1
    chunk, line = comm.reduce(found).tolist()
    return chunk, line


def encode_up_to(
    comm: Communicator,
    setup: Setup,
    plan: Plan,
    parts: Parts,
    missing: Array,
    finish: Callable[[Array, int | None], Finished],
) -> Finished:
    """Without a shuffle, the records past the budget are not taken at all. Collective.

    `finish` does some chunks, perhaps only their first lines, and gives all that is done. The
    chunks are done in waves, each as long as the tokens so far suggest.
    """
    chunks, budget, target = plan.chunks, plan.options.max_tokens or 0, setup.settings.targets[0]
    weights, stop, wanted = edges(chunks.weights), 0, 1.0 * budget
    while True:
        stop = min(max(int(np.interp(wanted, weights, chunks.firsts)), stop) + 1, len(chunks))
        wave, missing = split_runs(missing, stop)
        with parts.only_before(stop):
            done = finish(wave, None)
        if (tokens := done.totals.sizes[target.number].tokens) > budget:
            break
        if stop == len(chunks):
            return done
        wanted = np.interp(stop, chunks.firsts, weights) * min(1.01 * budget / max(tokens, 1), 8)
    chunk, lines = _overflow(comm, done, target, budget)
    parts.forget(chunk)
    done = finish(np.array([[chunk, chunk + 1]]), lines)
    if not done.totals.sizes[target.number].tokens:
        raise over_budget(budget, target)
    return done


def over_budget(budget: int, target: Target) -> UsageError:
    of = f" of the partition {target.partition.decode()}" if target.partition else ""
    return UsageError(f"--max-tokens is {budget:,}, and the first document{of} has more. Raise it.")
