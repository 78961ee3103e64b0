"""The exchange: puts items in order of position, across ranks, with sequential I/O only.

Each rank owns one range of positions. Items travel to their owner in bounded rounds, and spill to
buckets that each cover a narrower range. A bucket that fits in memory is sorted there; a larger
one is split again. Only the positions decide the result, never the ranks or the budget.
"""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.items import ITEM_COST, Items, from_packets, join
from dist_prep.cluster.phase import Phase, Tick
from dist_prep.columns.ragged import edges, spans_up_to
from dist_prep.storage.files import File
from dist_prep.storage.spill_files import read_ahead, remove_in_background

DIRECT_RANKS = 32  # beyond this, items take two hops so that messages stay large
MOST_BUCKETS = 512
_AT_ONCE = 1 << 20
_COMFORTABLE = 16 << 20  # larger buffers only add cache misses and page faults
Measure = Callable[[Items], Any]  # gives something that adds up


class Route:
    """Who sends to whom. On a grid, hop 1 goes along a row and hop 2 along a column."""

    def __init__(self, rank: int, size: int) -> None:
        self.width = width = size if size <= DIRECT_RANKS else math.isqrt(size - 1) + 1

        def along_row(ranks: Array | int, columns: Array | int) -> Array:
            places = np.asarray(ranks // width * width + columns)
            return np.where(places < size, places, places - width)  # the last row may be short

        self.row: list[int] = along_row(rank, np.arange(width)).tolist()
        self.row_sources = np.flatnonzero(along_row(np.arange(size), rank % width) == rank).tolist()
        self.column = list(range(rank % width, size, width))


def round_bytes(ranks: int, memory: int) -> int:
    """What a rank sends in a round: enough for messages of 256 KiB, if the budget allows."""
    return min(memory // 16, max(_COMFORTABLE // 4, Route(0, ranks).width << 18))


def room_in(memory: int) -> int:
    """The cost of the items that a rank may hold. Joining them doubles them for a moment."""
    return memory // 3


class Bucket:
    """The items in one range of positions, in a file or, if all fit, in memory."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.count = self.size = 0
        self.occupied = range(0)  # from its lowest item's position to its highest's
        self.measured: Any = 0
        self.packets: list[int] = []  # their sizes in the file
        self.held: Items | None = None
        self.following: Bucket | None = None  # likely to be read next

    @property
    def cost(self) -> int:
        return self.size + ITEM_COST * self.count

    def read(self, *, keep_ties: bool = False) -> Iterator[Items]:
        """Its items in order, a span at a time. `keep_ties` keeps each position in one span."""
        items = self.held
        if items is None:
            with File(self.path) as file:
                items = from_packets(file.read_array(0, sum(self.packets), np.uint8))
        if self.following:
            self.following.expect()
        items = items.take(np.argsort(items.positions))
        bounds = edges(items.sizes + 16)
        if not keep_ties:
            return (items.take(slice(*span)) for span in spans_up_to(bounds, _AT_ONCE))
        cuts = np.flatnonzero(np.diff(items.positions, prepend=-1, append=-1))
        return (items.take(slice(cuts[a], cuts[b])) for a, b in spans_up_to(bounds[cuts], _AT_ONCE))

    def expect(self) -> None:
        if self.packets:
            with File(self.path) as file:
                read_ahead(file, 0, sum(self.packets))

    def unsorted(self) -> Iterator[Items]:
        if self.held is not None:
            yield self.held
            return
        with File(self.path) as file:
            for start, size in zip(edges(self.packets).tolist(), self.packets, strict=False):
                yield from_packets(file.read_array(start, size, np.uint8))

    def discard(self) -> None:
        self.held, self.packets = None, []
        remove_in_background(self.path)


class _Sorter:
    """Deals one range of positions into buckets."""

    def __init__(self, path: str, positions: range, cost: int, memory: int, measure: Measure):
        self._positions, self._memory, self._measure = positions, memory, measure
        self._room = room_in(memory)
        count = max(-(-cost // self._room), min(cost // _COMFORTABLE, 64), 1)
        self._step = max(-(-len(positions) // min(count, MOST_BUCKETS)), 1)
        bucket_count = -(-len(positions) // self._step)
        self._buckets = [Bucket(f"{path}-{n}") for n in range(bucket_count)]
        if cost > self._room:
            self._room = min(self._room, max(_COMFORTABLE, len(self._buckets) << 18))
        self._waiting: list[Items] = []
        self._cost = 0

    def add(self, items: Items) -> None:
        if len(items):
            self._waiting.append(items)
            self._cost += items.cost
        if self._cost > self._room:
            self._flush(spill=True)

    def _flush(self, *, spill: bool) -> None:
        items, self._waiting, self._cost = join(self._waiting), [], 0
        labels = (items.positions - self._positions.start) // self._step
        for bucket, some in zip(
            self._buckets, items.split(labels, len(self._buckets)), strict=True
        ):
            if not len(some):
                continue
            low, high = int(some.positions.min()), int(some.positions.max()) + 1
            if bucket.count:
                low, high = min(low, bucket.occupied.start), max(high, bucket.occupied.stop)
            bucket.occupied = range(low, high)
            bucket.count += len(some)
            bucket.size += int(some.sizes.sum())
            bucket.measured = bucket.measured + self._measure(some)
            if not spill:
                bucket.held = some
                continue
            with File(bucket.path, "create") as file:
                start = file.size
                bucket.packets.append(file.write(start, some.packet()) - start)

    def finish(self, tick: Tick) -> Iterator[Bucket]:
        """The buckets that hold anything, in order, each small enough to sort."""
        self._flush(spill=any(bucket.packets for bucket in self._buckets))
        for bucket in self._buckets:
            divisible = len(bucket.occupied) > 1
            if bucket.packets and divisible and bucket.cost > self._memory // 2:
                finer = _Sorter(
                    bucket.path, bucket.occupied, bucket.cost, self._memory, self._measure
                )
                for items in bucket.unsorted():
                    finer.add(items)
                    tick(0)
                bucket.discard()
                yield from finer.finish(tick)
            elif bucket.count:
                yield bucket


def _fill(source: Iterator[Items], budget: int) -> Items:
    taken = []
    for items in source:
        taken.append(items)
        budget -= max(items.cost, len(items.data), 4096)
        if budget <= 0:
            break
    return join(taken)


def _packets(items: Items, labels: Array, ranks: list[int]) -> dict[int, Array]:
    groups = items.split(labels, len(ranks))
    return {rank: some.packet() for rank, some in zip(ranks, groups, strict=True)}


class Exchange:
    """All ranks `send` items, once or several times, and then `finish`."""

    def __init__(
        self,
        phase: Phase,
        *,
        positions: int,
        cost: int,
        memory: int,
        folder: str,
        measure: Measure = lambda items: 0,
        grain: int = 1,
    ) -> None:
        """`cost` estimates all ranks' items, and each bucket adds up `measure` over its own.

        A rank's range starts at a multiple of `grain`.
        """
        comm = phase.comm
        self._phase, self._folder, self._route = phase, folder, Route(comm.rank, comm.size)
        self._share = max(-(-positions // (comm.size * grain)), 1) * grain
        self._budget = round_bytes(comm.size, memory)
        mine = range(positions)[comm.rank * self._share : (comm.rank + 1) * self._share]
        path = os.path.join(folder, "bucket")
        self._sorter = _Sorter(path, mine, cost // comm.size, memory, measure)

    def send(self, source: Iterable[Items]) -> None:
        """Collective."""
        phase, comm, ended = self._phase, self._phase.comm, False

        def watched() -> Iterator[Items]:
            nonlocal ended
            yield from source
            ended = True

        with phase:
            os.makedirs(self._folder, exist_ok=True)
            for items in source if comm.size == 1 else ():
                self._sorter.add(items)
                phase.tick()
        remaining, arrived = watched(), list[Array]()
        while comm.size > 1:
            with phase:
                self._take_in(arrived)
                outgoing = self._along_the_row(_fill(remaining, self._budget))
            arrived = self._deliver(outgoing)
            if comm.reduce([ended])[0] == comm.size:
                break
        with phase:
            self._take_in(arrived)

    def finish(self) -> list[Bucket]:
        """This rank's buckets, in order; lower ranks hold lower positions. Collective."""
        with self._phase:
            buckets = list(self._sorter.finish(self._phase.tick))
        for bucket, following in pairwise(buckets):
            bucket.following = following
        return buckets

    def _along_the_row(self, items: Items) -> dict[int, Array]:
        return _packets(items, items.positions // self._share % self._route.width, self._route.row)

    def _deliver(self, outgoing: dict[int, Array]) -> list[Array]:
        """The packets for this rank, after one hop or two. Collective."""
        comm, route = self._phase.comm, self._route
        arrived = comm.exchange(outgoing, route.row_sources)
        if route.width == comm.size:
            return arrived
        with self._phase:
            items = from_packets(np.concatenate(arrived))
            outgoing = _packets(items, items.positions // self._share // route.width, route.column)
        return comm.exchange(outgoing, route.column)

    def _take_in(self, arrived: list[Array]) -> None:
        """Empties the list, so that a packet's memory is freed once it has spilled."""
        while arrived:
            self._sorter.add(from_packets(arrived.pop()))
