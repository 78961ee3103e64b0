"""Sums and holders over scattered numbers, against holding them all in one place."""

import numpy as np
import pytest

from dist_prep.cluster.scattered import settle_holders, sums_before
from tests.helpers import on_ranks


def scatter_randomly(comm):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        count = int(rng.integers(0, 30))
        held, values = rng.random((comm.size, count)) < rng.random(), rng.integers(0, 9, (count, 2))
        mine = np.flatnonzero(held[comm.rank])
        keep, gaps = settle_holders(comm, mine, count)
        mine, anywhere = mine[keep], held.any(axis=0)
        assert comm.reduce(np.isin(np.arange(count), mine)).tolist() == anywhere.tolist()
        assert [n for gap in gaps for n in range(*gap)] == np.flatnonzero(~anywhere).tolist()
        wanted = [values[:n][anywhere[:n]].sum(axis=0).tolist() for n in mine]
        assert sums_before(comm, mine, values[mine]).tolist() == wanted
    return seed


@pytest.mark.parametrize("ranks", [1, 3])
def test_scattered_numbers(ranks):
    assert on_ranks(ranks, scatter_randomly) == [39] * ranks
