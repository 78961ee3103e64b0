"""Cutting sketches into bands. Similar documents very likely agree in one whole band."""

import math

import numpy as np

from dist_prep.arrays import Array
from dist_prep.recipe.words import SKETCH_VALUES

KEY_BITS, BAND_BITS = 49, 6  # a key ends in its band's number
_LEAST_FOUND = 0.9  # of the pairs that have just the wanted similarity
_ODD = np.uint64(0x9E3779B97F4A7C15)


def values_of(sketches: Array) -> Array:
    return np.ascontiguousarray(sketches).view("<u2").reshape(-1, SKETCH_VALUES)


class Bands:
    """As wide as they can be for `similarity`, since wider ones give fewer false candidates."""

    def __init__(self, similarity: float) -> None:
        def found(width: int) -> float:
            return 1 - (1 - similarity**width) ** (SKETCH_VALUES // width)

        self._width = max(n for n in range(2, SKETCH_VALUES + 1) if found(n) >= _LEAST_FOUND)
        self.count = SKETCH_VALUES // self._width
        self.least_equal = math.ceil(similarity * SKETCH_VALUES - 1e-9)  # values, for a match

    def keys(self, values: Array) -> Array:
        """For each sketch, a row with a key for each band."""
        bands = values[:, : self.count * self._width].reshape(len(values), self.count, self._width)
        hashes = np.zeros(bands.shape[:2], np.uint64)
        for column in range(self._width):
            hashes += bands[:, :, column]
            hashes *= _ODD
        hashes >>= np.uint64(64 - KEY_BITS + BAND_BITS)
        return np.asarray(hashes.view(np.int64) << BAND_BITS | np.arange(self.count))
