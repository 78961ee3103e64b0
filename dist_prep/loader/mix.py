"""Which source each sample comes from, as a pure function of the sample's number.

Each window of samples has whole-number quotas, and its labels are shuffled: a fixed pattern would
give each rank a single source. The quotas come from rounding the running total down a Huffman tree
of the weights. So any window's are known at once, no total ever falls, and each is within
1/2 x (1 + 1 + 1/2 + 1/3 + 1/5 + ...) < 1.7 rows of its exact share.
"""

import heapq
import math
from bisect import bisect_right
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dist_prep.arrays import Array
from dist_prep.errors import UsageError
from dist_prep.permutation import Permutation

WINDOW = 1024
_MOST_SAMPLES = 1 << 62


def whole_weights(weights: Mapping[str, Any]) -> dict[str, int]:
    """The same proportions in lowest terms, by sorted name."""
    exact = {}
    for name in sorted(weights):
        try:
            exact[name] = Fraction(str(weights[name]).strip())
        except (ValueError, ZeroDivisionError):
            exact[name] = Fraction(-1)
        if exact[name] < 0:
            raise UsageError(
                f"the weight of {name!r} is {weights[name]!r}. Give a number from 0 up."
            )
    if not any(exact.values()):
        raise UsageError("no source has a weight above 0.")
    scale = math.lcm(*(value.denominator for value in exact.values()))
    common = math.gcd(*(int(value * scale) for value in exact.values()))
    return {name: int(value * scale) // common for name, value in exact.items()}


class Mix:
    """Samples from `start` up to `stop`, shared among names by weight.

    >>> Mix({"web": 3, "code": 1}).counts(1024)
    {'code': 256, 'web': 768}
    """

    def __init__(
        self, weights: Mapping[str, Any], *, seed: int = 0, start: int = 0, stop: int | None = None
    ) -> None:
        self.weights, self.start, self.stop, self._seed = whole_weights(weights), start, stop, seed
        self.names = list(self.weights)
        self._sizes = list(self.weights.values())
        self._children: list[tuple[int, int]] = []
        heap = sorted((size, node) for node, size in enumerate(self._sizes) if size)
        while len(heap) > 1:
            (a, left), (b, right) = heapq.heappop(heap), heapq.heappop(heap)
            heapq.heappush(heap, (a + b, len(self._sizes)))
            self._sizes.append(a + b)
            self._children.append((left, right))
        self._root = heap[0][1]

    def _totals(self, samples: int) -> Array:
        totals = [0] * len(self._sizes)
        totals[self._root] = samples
        for node, (left, right) in reversed(list(enumerate(self._children, len(self.names)))):
            size = self._sizes[node]
            totals[left] = (2 * totals[node] * self._sizes[left] + size) // (2 * size)
            totals[right] = totals[node] - totals[left]
        return np.array(totals[: len(self.names)], np.int64)

    def _window(self, window: int) -> tuple[Array, Array]:
        """Each source's count before the window, and the source of each sample in it."""
        low, high = window * WINDOW, (window + 1) * WINDOW
        high = high if self.stop is None else max(min(high, self.stop - self.start), low)
        before = self._totals(low)
        labels = np.repeat(np.arange(len(self.names)), self._totals(high) - before)
        order = Permutation(high - low, "mix", self._seed, self.start, window)
        return before, labels[order(np.arange(high - low))]

    def counts(self, sample: int) -> dict[str, int]:
        """How many of the samples before this one each source gave."""
        window, into = divmod(sample - self.start, WINDOW)
        before, labels = self._window(window)
        found = before + np.bincount(labels[:into], minlength=len(self.names))
        return dict(zip(self.names, found.tolist(), strict=True))

    def sample_with(self, name: str, count: int) -> int | None:
        """The inverse of `draw`: the sample with this count in a source, if there is one."""
        if count < 0 or not self.weights.get(name):
            return None
        source, windows = self.names.index(name), range(_MOST_SAMPLES // WINDOW)
        window = bisect_right(windows, count, key=lambda n: self._totals(n * WINDOW)[source]) - 1
        before, labels = self._window(window)
        found = np.flatnonzero(labels == source)[count - before[source] :]
        return self.start + window * WINDOW + int(found[0]) if len(found) else None

    def draw(self, samples: ArrayLike) -> tuple[Array, Array]:
        """For each sample: its source, as an index into `names`, and its count in that source."""
        places = np.asarray(samples, np.int64) - self.start
        sources, numbers = np.full(len(places), self._root), places.copy()
        for window in np.unique(places // WINDOW).tolist() if self._children else ():
            before, labels = self._window(window)
            order = np.argsort(labels, kind="stable")
            ranks = np.empty(len(labels), np.int64)
            ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
            inside = places // WINDOW == window
            sources[inside] = labels[places[inside] % WINDOW]
            numbers[inside] = before[sources[inside]] + ranks[places[inside] % WINDOW]
        return sources, numbers
