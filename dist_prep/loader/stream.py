"""The global stream of rows, and one rank's share of it. Nothing here remembers a position."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from dist_prep.arrays import Array
from dist_prep.loader.mix import WINDOW, Mix
from dist_prep.loader.row_readers import Cursor, LaneRows, NumberedRows, RowReader, Served
from dist_prep.storage import store

Cursors = dict[str, dict[int, Cursor]]  # by source, then by lane


class Span(NamedTuple):
    """Tokens `start` to `stop` of one document."""

    path: str | None  # the dataset's prefix, or the file
    document: int  # its number there; for raw text, its line
    start: int
    stop: int


class Location(NamedTuple):
    source: str
    epoch: int
    spans: list[Span]


class Sample(NamedTuple):
    number: int
    tokens: Array
    starts: list[int]  # where each document after the first starts in the row
    location: Location | None
    cursor: tuple[str, Cursor] | None  # where its lane stands after it
    mask: Array | None  # which tokens are trained on, unless all are


def _location(name: str, served: Served) -> Location:
    spans = [Span(*served.source.origin_of(n), start, stop) for n, start, stop in served.row.pieces]
    return Location(name, served.epoch, spans)


@dataclass(frozen=True)
class Stream:
    readers: dict[str, RowReader]
    phases: list[Mix]  # past, current and scheduled
    lanes: int
    split_at: int | None = None  # the id that ends a document, where a source has no boundaries
    offsets: dict[str, int] = field(default_factory=dict)  # added to a source's count of rows

    @property
    def stop(self) -> int | None:
        return self.phases[-1].stop

    @property
    def lane_sources(self) -> list[str]:
        return [name for name, reader in self.readers.items() if isinstance(reader, LaneRows)]

    @cached_property
    def chunked(self) -> bool:
        return any(reader.chunked for reader in self.readers.values())

    @property
    def remote(self) -> bool:
        return any(reader.remote for reader in self.readers.values())

    def counts(self, sample: int) -> Counter[str]:
        """How many of the samples before this one each source gave."""
        total: Counter[str] = Counter()
        ends = [phase.start for phase in self.phases[1:]] + [sample]
        for phase, end in zip(self.phases, ends, strict=True):
            if phase.start < sample:
                total.update(phase.counts(min(end, sample)))
        return total

    def _plan(
        self, phase: Mix, before: Counter[str], samples: Array
    ) -> list[tuple[RowReader, int, int]]:
        """Each sample's reader and, if that is numbered, its epoch and place."""
        sources, numbers = phase.draw(samples)
        epochs, places = np.zeros_like(numbers), np.zeros_like(numbers)
        readers = [self.readers[name] for name in phase.names]
        for index in np.unique(sources).tolist():
            if isinstance(reader := readers[index], NumberedRows):
                chosen = sources == index
                epochs[chosen], places[chosen] = np.divmod(
                    numbers[chosen] + before[reader.name] + self.offsets.get(reader.name, 0),
                    reader.size(),
                )
                for epoch in np.unique(epochs[chosen]).tolist():
                    some = chosen & (epochs == epoch)
                    places[some] = reader.places(epoch, places[some])
        return list(
            zip(
                [readers[n] for n in sources.tolist()],
                epochs.tolist(),
                places.tolist(),
                strict=True,
            )
        )

    def steps(
        self,
        start: int,
        cursors: Cursors,
        rank: int,
        ranks: int,
        batch: int,
        worker: int,
        workers: int,
    ) -> Generator[list[Sample], None, None]:
        """From `start` on, each step's samples for one worker of one rank.

        Workers split each step by sample, so that a lane is always read by the same one.
        """

        def worker_of(numbers: Array) -> Array:
            return np.asarray((numbers % self.lanes if cursors else numbers) // ranks % workers)

        cursors = {
            name: {lane: at for lane, at in lanes.items() if worker_of(np.array(lane)) == worker}
            for name, lanes in cursors.items()
        }
        stride, end = batch * ranks, 1 << 62 if self.stop is None else self.stop
        starts, before = [phase.start for phase in self.phases[1:]], cache(self.counts)
        # Steps are planned in blocks that grow, so that the first batch comes at once.
        most = max(min(WINDOW // batch, 32 * WINDOW // stride), 1)

        def planned() -> Iterator[tuple[int, RowReader, int, int] | None]:
            """Each sample with its place, and None at the end of each step."""
            block, stop = 1, start
            while stop < end:
                first, stop, block = stop, min(stop + block * stride, end), min(4 * block, most)
                mine = np.arange(first + (rank - first) % ranks, stop, ranks)
                mine = mine[worker_of(mine) == worker]
                numbers, done, plan = mine.tolist(), 0, []
                for phase, some in zip(
                    self.phases, np.split(mine, mine.searchsorted(starts)), strict=True
                ):
                    plan += self._plan(phase, before(phase.start), some) if len(some) else []
                for step in range(first, stop, stride):
                    upto = bisect_right(numbers, step + stride - 1)
                    yield from ((numbers[n], *plan[n]) for n in range(done, upto))
                    yield None
                    done = upto

        def fetched(each: Any) -> Any:
            return self._sample({}, *each) if each and each[1].remote else each

        samples: list[Sample] = []
        ahead = store.each(fetched, planned(), remote=True) if self.remote else planned()
        for each in ahead:
            if each is None:
                yield samples
                samples = []
            else:
                samples.append(each if isinstance(each, Sample) else self._sample(cursors, *each))

    def _sample(
        self, cursors: Cursors, number: int, reader: RowReader, epoch: int, place: int
    ) -> Sample:
        moved = None
        if isinstance(reader, NumberedRows):
            served = reader.read(epoch, place)
        else:
            assert isinstance(reader, LaneRows)
            served = reader.take(number % self.lanes, cursors[reader.name])
            moved = reader.name, cursors[reader.name][number % self.lanes]
        starts, at = [], 0
        for _, start, stop in (
            () if served.source.source_traits.prepacked else served.row.pieces[:-1]
        ):
            starts.append(at := at + stop - start)
        if served.source.source_traits.prepacked and self.split_at is not None:
            starts = (np.flatnonzero(served.row.tokens[:-1] == self.split_at) + 1).tolist()
        location = _location(reader.name, served) if self.chunked else None
        mask = (
            served.source.mask_of(served.row.pieces) if served.source.source_traits.masked else None
        )
        return Sample(number, served.row.tokens, starts, location, moved, mask)

    def sample_with(self, name: str, row: int) -> int | None:
        """The sample that has a source's row, which is counted over endless epochs."""
        count = row - self.offsets.get(name, 0)
        for phase, later in zip(self.phases, [*self.phases[1:], None], strict=True):
            sample = phase.sample_with(name, count - self.counts(phase.start)[name])
            if sample is not None and (later is None or sample < later.start):
                return sample
        return None

    def locate(self, sample: int) -> Location:
        phase = [phase for phase in self.phases if phase.start <= sample][-1]
        reader, epoch, place = self._plan(phase, self.counts(phase.start), np.array([sample]))[0]
        if isinstance(reader, NumberedRows):
            return _location(reader.name, reader.read(epoch, place))
        assert isinstance(reader, LaneRows)
        # A lane has no shortcut: read it again from its start.
        lane, cursors = sample % self.lanes, {sample % self.lanes: Cursor()}
        ends = [each.start for each in self.phases[1:]] + [sample]
        for each, end in zip(self.phases, ends, strict=True):
            if reader.name in each.names:
                earlier = np.arange(
                    each.start + (lane - each.start) % self.lanes, min(end, sample), self.lanes
                )
                for some in np.array_split(earlier, len(earlier) // WINDOW + 1):
                    for _ in range(
                        np.count_nonzero(each.draw(some)[0] == each.names.index(reader.name))
                    ):
                        reader.take(lane, cursors)
        return _location(reader.name, reader.take(lane, cursors))
