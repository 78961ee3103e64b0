"""Texts as their lines, and back."""

from typing import NamedTuple

import numpy as np

from dist_prep import native
from dist_prep.arrays import Array
from dist_prep.columns.ragged import edges, gather
from dist_prep.columns.texts import Texts
from dist_prep.recipe.quality.stats import character_classes


class Lines(NamedTuple):
    """A line lies in its text's buffer, and lacks its end. Another byte always follows it."""

    each: Texts
    bounds: Array  # of each text's lines

    @classmethod
    def of(cls, texts: Texts) -> "Lines":
        bounds = edges(texts.sizes + 1)
        padded = (
            texts.data
            if texts.stops.max(initial=0) < len(texts.data)
            else np.append(texts.data, np.uint8(0))
        )
        data = gather(padded, texts.starts, texts.sizes + 1)
        data[bounds[1:] - 1] = ord("\n")
        ends = np.flatnonzero(data == ord("\n"))
        return cls(Texts(data, np.append(0, ends + 1)[:-1], ends), ends.searchsorted(bounds))

    def only(self, chosen: Array) -> "Lines":
        return Lines(self.each[chosen], edges(chosen)[self.bounds])

    def stripped(self) -> "Lines":
        """Without the spaces at the ends of each."""
        data, starts, stops = self.each.data, self.each.starts.copy(), self.each.stops.copy()
        native.c.strip_spaces(character_classes(), data, starts, stops)
        return Lines(Texts(data, starts, stops), self.bounds)

    def joined(self) -> Texts:
        sizes = self.each.sizes + 1
        data, ends = gather(self.each.data, self.each.starts, sizes), edges(sizes)
        data[ends[1:] - 1] = ord("\n")
        starts = ends[self.bounds[:-1]]
        return Texts(data, starts, np.maximum(ends[self.bounds[1:]] - 1, starts))
