"""Apart from `helpers`, which every rank of a test imports, because pytest is slow to load."""

import os

import pytest


def slow(*values):
    """A case that only `make test-slow` runs."""
    return pytest.param(*values, marks=pytest.mark.slow)


def seeds_for(moments, quick=(2, 6)):
    """One kill at each moment, of which `make test` runs the `quick`; or as many as KILLS says."""
    if "KILLS" in os.environ:
        return range(int(os.environ["KILLS"]))
    return [seed if seed in quick else slow(seed) for seed in range(len(moments))]
