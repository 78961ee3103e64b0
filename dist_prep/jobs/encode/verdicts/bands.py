"""Cutting sketches into bands. Similar documents very likely agree in one whole band."""

import math
from dataclasses import dataclass

import numpy as np

from dist_prep.arrays import Array
from dist_prep.columns.ragged import steps
from dist_prep.recipe.sketches import BAND_VALUES

KEY_BITS, BAND_BITS = 49, 6  # a key ends in its band's number
_LEAST_FOUND = 0.9  # of the pairs that have just the wanted similarity
_OPENING_SHARE = 1 / 8  # of the bands
_ODD = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Bands:
    """All of a sketch's bands, or some that are neighbours."""

    numbers: range
    width: int

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def columns(self) -> range:
        """Where their values are in a sketch."""
        return range(self.numbers.start * self.width, self.numbers.stop * self.width)

    def opening_and_rest(self) -> tuple["Bands", "Bands"]:
        """The first few bands, which find most near-copies, and the others, if there are any."""
        count = math.ceil(len(self) * _OPENING_SHARE)
        return Bands(self.numbers[:count], self.width), Bands(self.numbers[count:], self.width)

    def cut(self, most: int) -> list["Bands"]:
        return [Bands(range(*span), self.width) for span in steps(self.numbers, most)]

    def keys(self, values: Array) -> Array:
        """For each band, a row with each sketch's key. `values` has a row for each of `columns`."""
        weights = np.full(self.width, _ODD).cumprod()[::-1]
        bands = values.reshape(len(self), self.width, values.shape[1])
        hashes = np.einsum("v,bvs->bs", weights, bands)
        hashes >>= np.uint64(64 - KEY_BITS + BAND_BITS)
        return np.asarray(hashes.view(np.int64) << BAND_BITS | np.array(self.numbers)[:, None])


def bands_for(similarity: float) -> Bands:
    """As wide as they can be, since wider ones give fewer false candidates."""

    def found(width: int) -> float:
        return 1 - (1 - similarity**width) ** (BAND_VALUES // width)

    width = max(n for n in range(2, BAND_VALUES + 1) if found(n) >= _LEAST_FOUND)
    return Bands(range(BAND_VALUES // width), width)
