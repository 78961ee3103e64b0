"""Many texts as slices of one buffer of valid UTF-8, so that none needs a Python object."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import overload

import numpy as np

from dist_prep.arrays import Array
from dist_prep.columns.ragged import edges, gather


class Texts(Sequence[str]):
    def __init__(self, data: Array, starts: Array, stops: Array) -> None:
        self.data = data
        self.starts, self.stops = (np.ascontiguousarray(each, np.int64) for each in (starts, stops))

    @classmethod
    def packed(cls, parts: Sequence[bytes]) -> "Texts":
        bounds = edges(np.fromiter(map(len, parts), np.int64, len(parts)))
        return cls(np.frombuffer(b"".join(parts), np.uint8), bounds[:-1], bounds[1:])

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Texts":
        return texts if isinstance(texts, Texts) else cls.packed(list(map(str.encode, texts)))

    def __len__(self) -> int:
        return len(self.starts)

    @overload
    def __getitem__(self, at: int) -> str: ...
    @overload
    def __getitem__(self, at: slice | Array) -> "Texts": ...
    def __getitem__(self, at: int | slice | Array) -> "str | Texts":
        if isinstance(at, slice | np.ndarray):
            return Texts(self.data, self.starts[at], self.stops[at])
        return str(self.view(at), "utf-8")

    def view(self, at: int) -> memoryview:
        return self.data[self.starts[at] : self.stops[at]].data

    def __iter__(self) -> Iterator[str]:
        return map(str, self.views(), repeat("utf-8"))

    def views(self) -> Iterator[memoryview]:
        return map(
            self.data.data.__getitem__, map(slice, self.starts.tolist(), self.stops.tolist())
        )

    @property
    def sizes(self) -> Array:
        return np.asarray(self.stops - self.starts)

    @property
    def edges(self) -> Array:
        """For texts that lie back to back from the buffer's start."""
        return np.append(0, self.stops)

    def heads(self, size: int) -> Iterator[str]:
        """The whole characters in each text's first `size` bytes."""
        cut = Texts(self.data, self.starts, np.minimum(self.starts + size, self.stops))
        return map(str, cut.views(), repeat("utf-8"), repeat("ignore"))

    def tails(self, size: int) -> Iterator[str]:
        cut = Texts(self.data, np.maximum(self.stops - size, self.starts), self.stops)
        return map(str, cut.views(), repeat("utf-8"), repeat("ignore"))

    def back_to_back(self) -> "Texts":
        """The same texts, in a buffer that holds nothing else."""
        bounds = edges(self.sizes)
        return Texts(gather(self.data, self.starts, self.sizes), bounds[:-1], bounds[1:])

    def followed_by(self, others: "Texts") -> "Texts":
        base = len(self.data)
        return Texts(
            np.concatenate([self.data, others.data]),
            np.append(self.starts, others.starts + base),
            np.append(self.stops, others.stops + base),
        )

    def replacing(self, places: Array, others: "Texts") -> "Texts":
        order = np.arange(len(self))
        order[places] = len(self) + np.arange(len(others))
        return self.followed_by(others)[order]

    def spliced(self, parts: "Texts", counts: Array, others: "Texts") -> "Texts":
        """With `others` in place of `parts`, of which each text has so many, in order."""
        firsts, numbers = edges(counts), np.arange(len(self) + 1)
        starts = np.insert(parts.stops, firsts[:-1], self.starts)
        around = Texts(self.data, starts, np.insert(parts.starts, firsts[1:], self.stops))
        news = np.arange(len(parts))
        after = news + np.repeat(numbers[1:], counts)
        order = np.insert(np.arange(len(around)), after, len(around) + news)
        joined = around.followed_by(others)[order].back_to_back()
        bounds = joined.edges[2 * firsts + numbers]
        return Texts(joined.data, bounds[:-1], bounds[1:])
