"""Apart from `helpers`, which every rank of a test imports, because pytest is slow to load."""

import pytest


def slow(*values):
    """A case that only `make test-slow` runs."""
    return pytest.param(*values, marks=pytest.mark.slow)
