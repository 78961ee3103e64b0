"""Apart from `helpers`, which every rank of a test imports, because pytest is slow to load."""

import os

import pytest


def slow(*values):
    """A case that only `make test-slow` runs."""
    return pytest.param(*values, marks=pytest.mark.slow)


def seeds_for(moments):
    """One kill at each moment, of which `make test` runs every fourth; or as many as KILLS says."""
    if "KILLS" in os.environ:
        return range(int(os.environ["KILLS"]))
    return [seed if seed % 4 == 2 else slow(seed) for seed in range(len(moments))]
