"""BOS, EOD and the like around documents: the one way to take them off and put them on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from dist_prep.arrays import Array
from dist_prep.columns.ragged import edges, gather

TokensAt = Callable[[Array], Array]  # the tokens at some rising places


@dataclass(frozen=True)
class Marks:
    """The ids before and after a document's own tokens."""

    before: tuple[int, ...] = ()
    after: tuple[int, ...] = ()

    @classmethod
    def of(cls, bos: int | None, eod: int | None) -> Self:
        return cls(() if bos is None else (bos,), () if eod is None else (eod,))

    def __len__(self) -> int:
        return len(self.before) + len(self.after)

    def outside(self, inner: "Marks") -> "Marks":
        return Marks(self.before + inner.before, inner.after + self.after)

    def bodies(self, bounds: Array, tokens_at: TokensAt) -> tuple[Array, Array]:
        """Where documents with edges `bounds` start and stop without the marks that they have."""
        starts, stops = bounds[:-1].copy(), bounds[1:].copy()
        for ends, step, marks in (starts, 1, self.before), (stops, -1, self.after[::-1]):
            for mark in marks:
                some = np.flatnonzero(starts < stops)
                places = ends[some] - 1 if step < 0 else ends[some]
                ends[some[tokens_at(places) == mark]] += step
        return starts, stops

    def around(self, tokens: Array, starts: Array, stops: Array, dtype: DTypeLike) -> Array:
        """The bodies `tokens[start:stop]`, each between these marks, joined as `dtype`."""
        before, after = len(self.before), len(self.after)
        if len(tokens) < max(before, after):
            tokens = np.resize(tokens, max(before, after))
        # Any tokens hold the marks' places at first, so that the bodies are copied only once.
        places, sizes = np.zeros((2, len(starts), 3), np.int64)
        sizes[:] = before, 0, after
        places[:, 1], sizes[:, 1] = starts, stops - starts
        joined = gather(tokens, places.ravel(), sizes.ravel()).astype(dtype, copy=False)
        bounds = edges(stops - starts + len(self))[:, None]
        joined[bounds[:-1] + np.arange(before)] = self.before
        joined[bounds[1:] + np.arange(-after, 0)] = self.after
        return joined

    def slice(
        self, body: Callable[[int, int], ArrayLike], size: int, start: int, stop: int
    ) -> Array:
        """Part of what `around` gives for one body of `size`, of which only that part is read."""
        first = len(self.before)
        low, high = (min(max(at - first, 0), size) for at in (start, stop))
        after = self.after[max(start - first - size, 0) : max(stop - first - size, 0)]
        parts = self.before[start:stop], body(low, high) if low < high else (), after
        return np.concatenate([np.asarray(part, np.int64) for part in parts])
