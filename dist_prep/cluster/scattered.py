"""Numbered things that are scattered over the ranks, such as chunks, handled as runs.

A rank holds its own numbers alone. Rank 0 sees a row for each run of neighbours, and as a rule
that is one for each rank. So no rank's memory follows the count of all.
"""

from itertools import pairwise

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.comm import Communicator


def _run_edges(numbers: Array) -> Array:
    breaks = np.flatnonzero(np.diff(numbers, prepend=-2) != 1)
    return np.append(breaks, len(numbers))


def runs_of(numbers: Array) -> list[tuple[int, int]]:
    """Where in the rising `numbers` each run of neighbours starts and stops."""
    return list(pairwise(_run_edges(numbers).tolist()))


def _per_rank(rows: Array, gathered: list[Array]) -> list[Array]:
    return np.split(rows, np.cumsum([len(each) for each in gathered])[:-1]) if gathered else []


def sums_before(comm: Communicator, numbers: Array, values: Array) -> Array:
    """For each of this rank's rising `numbers`, the sum of all lower numbers' rows. Collective."""
    bounds = _run_edges(numbers)
    mine = np.zeros((len(numbers) + 1, values.shape[1]), np.int64)
    np.cumsum(values, axis=0, out=mine[1:])
    gathered = comm.gather(np.column_stack([numbers[bounds[:-1]], np.diff(mine[bounds], axis=0)]))
    before = mine
    if gathered:
        runs = np.concatenate(gathered)
        order, before = np.argsort(runs[:, 0]), np.empty_like(runs[:, 1:])
        before[order] = np.cumsum(runs[order, 1:], axis=0) - runs[order, 1:]
    bases = comm.scatter(_per_rank(before, gathered)).reshape(-1, values.shape[1])
    return np.asarray(mine[:-1] + np.repeat(bases - mine[bounds[:-1]], np.diff(bounds), axis=0))


def settle_holders(comm: Communicator, numbers: Array, count: int) -> tuple[Array, Array]:
    """Give each number one holder. Collective.

    Returns a mask of the rising `numbers` that this rank keeps, and rows of (start, stop) for the
    parts of `range(count)` that no rank holds.
    """
    bounds = _run_edges(numbers)
    gathered = comm.gather(np.column_stack([numbers[bounds[:-1]], numbers[bounds[1:] - 1] + 1]))
    covered = gaps = numbers
    if gathered:
        runs = np.concatenate(gathered)
        order, covered = np.argsort(runs[:, 0], kind="stable"), np.empty(len(runs), np.int64)
        reach = np.maximum.accumulate(np.append(0, runs[order, 1]))
        covered[order] = reach[:-1]
        gaps = np.column_stack([reach, np.append(runs[order, 0], count)])
        gaps = gaps[gaps[:, 0] < gaps[:, 1]]
    mine = comm.scatter(_per_rank(covered, gathered))
    return numbers >= np.repeat(mine, np.diff(bounds)), comm.broadcast(gaps)
