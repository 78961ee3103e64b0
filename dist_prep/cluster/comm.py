"""The communicator: the few collectives that jobs use, and their one-process version.

Every rank makes the same calls in the same order. A rank that waits for others sleeps.
"""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from dist_prep.arrays import Array
from dist_prep.errors import DistPrepError

T = TypeVar("T")
Op = Literal["sum", "max"]


def wait(done: Callable[[], bool]) -> None:
    """Poll until `done()`: eagerly at first, then with naps that keep an idle rank near 1% CPU."""
    start = time.monotonic()
    while not done():
        waited = time.monotonic() - start
        if waited < 0.0005:
            os.sched_yield()
        else:
            time.sleep(min(waited / 20, 0.01))


class Communicator(ABC):
    def __init__(self, rank: int, size: int) -> None:
        self.rank = rank
        self.size = size
        self.seconds: dict[str, float] = {}  # time spent, by phase name
        self.agreed_error: DistPrepError | None = None  # the last that a guard raised on all ranks
        # The command line sets these; a library call leaves them alone.
        self.stopping = False
        self.on_progress: Callable[[str, int, int, int, int], None] | None = None
        self.on_stuck: Callable[[DistPrepError], None] | None = None

    @abstractmethod
    def start_reduce(self, values: Array, op: Op) -> Callable[[], bool]:
        """Begin to combine int64 `values` over all ranks, in place. Returns the test for done."""

    @abstractmethod
    def exclusive_sum(self, values: ArrayLike) -> Array:
        """The int64 sum of `values` over the lower ranks."""

    @abstractmethod
    def broadcast(self, value: T) -> T:
        """Rank 0's value."""

    @abstractmethod
    def gather(self, value: T) -> list[T]:
        """Every rank's value on rank 0; an empty list elsewhere."""

    @abstractmethod
    def swap(self, outgoing: Mapping[int, Array], incoming: Mapping[int, Array]) -> None:
        """Send arrays to the other ranks that key them, and fill arrays of known size likewise."""

    def exchange(self, outgoing: Mapping[int, Array], sources: Sequence[int]) -> list[Array]:
        """Send uint8 arrays to the ranks that key them, and return what `sources` sent here."""
        away = {to: data for to, data in outgoing.items() if to != self.rank}
        sizes = {source: np.zeros(1, np.int64) for source in sources if source != self.rank}
        self.swap({to: np.array([len(data)], np.int64) for to, data in away.items()}, sizes)
        incoming = {source: np.empty(size[0], np.uint8) for source, size in sizes.items()}
        self.swap(away, incoming)
        return [incoming[source] if source in incoming else outgoing[source] for source in sources]

    def scatter(self, values: Sequence[Array]) -> Array:
        """This rank's own of rank 0's int64 arrays, flat."""
        flat = (np.ascontiguousarray(each, np.int64).reshape(-1) for each in values)
        outgoing = {rank: each.view(np.uint8) for rank, each in enumerate(flat)}
        return self.exchange(outgoing, [0])[0].view(np.int64)

    def add_up(self, sums: Sequence[int]) -> list[int]:
        """Each number's sum over all ranks, modulo 2^64."""
        wrapped = np.array([value % (1 << 64) for value in sums], np.uint64)
        return list(self.reduce(wrapped.view(np.int64)).view(np.uint64).tolist())

    def abort(self, code: int) -> None:
        """End every rank at once."""
        os._exit(code)

    def reduce(self, values: ArrayLike, op: Op = "sum") -> Array:
        """`values` combined over all ranks, as int64. Sums wrap around."""
        result = np.array(values, np.int64, order="C")
        if result.size:
            wait(self.start_reduce(result.reshape(-1), op))
        return result

    def share(self, count: int) -> range:
        """This rank's even, contiguous part of `range(count)`."""
        return range(count * self.rank // self.size, count * (self.rank + 1) // self.size)


class OneProcess(Communicator):
    def __init__(self) -> None:
        super().__init__(0, 1)

    def start_reduce(self, values: Array, op: Op) -> Callable[[], bool]:
        return lambda: True

    def exclusive_sum(self, values: ArrayLike) -> Array:
        return np.zeros_like(values, np.int64)

    def broadcast(self, value: T) -> T:
        return value

    def gather(self, value: T) -> list[T]:
        return [value]

    def swap(self, outgoing: Mapping[int, Array], incoming: Mapping[int, Array]) -> None:
        """There is no other rank."""
