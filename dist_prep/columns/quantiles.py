"""Quantiles of any number of weighted values, in bounded memory."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from dist_prep.arrays import Array

PERCENTILES = (1, 10, 25, 50, 75, 90, 99)
_POINTS = 8192


class _Points(NamedTuple):
    values: Array  # rising
    weights: Array


def _joined(parts: Iterable[_Points]) -> _Points:
    values, weights = map(np.concatenate, zip(*parts, strict=True))
    distinct, places = np.unique(values, return_inverse=True)
    return _Points(distinct, np.bincount(places, weights))


def _at(points: _Points, shares: Array) -> Array:
    reached = np.cumsum(points.weights)
    return np.asarray(points.values[reached.searchsorted(shares * reached[-1])])


def _thinned(points: _Points) -> _Points:
    if len(points.values) <= _POINTS:
        return points
    values = _at(points, (np.arange(_POINTS) + 0.5) / _POINTS)
    return _Points(values, np.full(_POINTS, points.weights.sum() / _POINTS))


class Quantiles:
    """Sets of points are joined as the bits of a counter are, so a value is thinned only about 20
    times in a million additions. Each time moves its rank by at most 0.006 of a percentile.
    """

    def __init__(self) -> None:
        self._levels: dict[int, _Points] = {}
        self.least, self.most = np.inf, -np.inf

    def __bool__(self) -> bool:
        return bool(self._levels)

    def _put(self, level: int, points: _Points) -> None:
        while level in self._levels:
            points, level = _thinned(_joined([points, self._levels.pop(level)])), level + 1
        self._levels[level] = points

    def add(self, values: Array, weights: Array) -> None:
        """Values that are not finite are passed over."""
        if len(places := np.flatnonzero(np.isfinite(values) & (weights > 0))):
            points = _joined([_Points(values[places], weights[places])])
            self.least = min(self.least, float(points.values[0]))
            self.most = max(self.most, float(points.values[-1]))
            self._put(0, _thinned(points))

    def join(self, other: Self, scale: float = 1) -> None:
        self.least, self.most = min(self.least, other.least), max(self.most, other.most)
        for level, points in other._levels.items():
            self._put(level, _Points(points.values, points.weights * scale))

    def percentiles(self) -> dict[str, float]:
        found = _at(_joined(self._levels.values()), np.array(PERCENTILES) / 100).tolist()
        named = {f"p{p}": each for p, each in zip(PERCENTILES, found, strict=True)}
        return {"min": self.least, **named, "max": self.most}

    def histogram(self, edges: Array) -> list[int]:
        values, weights = _joined(self._levels.values())
        return [round(each) for each in np.histogram(values, edges, weights=weights)[0].tolist()]


def as_numbers(values: Sequence[Any] | Array) -> Array:
    """NaN for each value that is no number."""
    if isinstance(values, np.ndarray):
        return values.astype(float)
    return np.array(
        [each if type(each) in (int, float) and abs(each) < 1e300 else np.nan for each in values],
        float,
    )
