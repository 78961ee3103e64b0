"""Where a loader stands in its stream of rows: moving, saving and restoring that place.

This is the loader's inner interface. `Loader` adds the batches, and the adapters go through it.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from dist_prep.errors import DistPrepError, UsageError, whole_number
from dist_prep.loader import state
from dist_prep.loader.mix import Mix
from dist_prep.loader.packing import PACKINGS, Rows, has_own_packing, pack
from dist_prep.loader.row_readers import (
    CountedRows,
    Cursor,
    LaneRows,
    RowReader,
    Shape,
    TokenRows,
    longer_than,
)
from dist_prep.loader.source_names import named_weights
from dist_prep.loader.sources.base import Chunked, Source
from dist_prep.loader.stream import Cursors, Location, Sample, Stream
from dist_prep.loader.topology import check_lanes, topology

log = logging.getLogger(__name__)
Opened = Source | Chunked | Rows


@dataclass(frozen=True)
class Request:
    """What the user asked a loader to read."""

    sources: dict[str, Opened]
    shape: Shape
    packing_is_given: bool
    weights: Mapping[str, float] | Sequence[float] | str | None
    schedule: dict[int, dict[str, int]]  # later weights, by the sample at which they begin
    epochs: int | None
    lanes: int
    split_at: int | None


class Bookmark(NamedTuple):
    """A place that a position has had, and can go back to."""

    sample: int
    cursors: Cursors


class Position:
    stream: Stream
    stop: int | None  # the samples in a finite pass
    sample: int  # the next one, of all ranks
    cursors: Cursors  # of this rank's lanes
    finished: bool

    def __init__(self, request: Request, place: tuple[int, int] | None) -> None:
        """`place` is the rank and the world size, if the user gave them."""
        self._request = request
        self._place, self._place_is_given = place, place is not None
        self._shape = request.shape
        # Unless a packing is given, conversations stay whole.
        self._kept_whole = {
            name: source
            for name, source in request.sources.items()
            if isinstance(source, Source)
            and source.source_traits.masked
            and not request.packing_is_given
        }
        if len(self._kept_whole) == len(request.sources):
            self._shape = replace(self._shape, packing="best-fit")
        self._resumed: set[str] = set()  # the sources that a loaded state had
        self.was_set = False  # whether the user has loaded a state or sought a sample
        self.just_set = False  # and no batch has been taken since
        self.moves = 0  # lets an iterator notice that another has moved it
        self._read_from(self._packed({}))
        self.rewind()

    def settle(self) -> tuple[int, int]:
        """The rank and the world size. They wait for first use: a trainer may start ranks later."""
        self._place = self._place or topology(None, None)
        rank, world_size = self._place
        if self.stream.lane_sources and not self.cursors:
            check_lanes(self.stream.lanes, world_size)
            lanes = range(rank, self.stream.lanes, world_size)
            self.cursors = {
                name: dict.fromkeys(lanes, Cursor()) for name in self.stream.lane_sources
            }
        return self._place

    def take_place(self, place: tuple[int, int]) -> None:
        """Go by a trainer's data-parallel rank and size, unless the user has given their own."""
        if self._place_is_given or place == self._place:
            return
        if self._place and self.cursors and (self.sample or self.was_set):
            raise UsageError(
                f"this loader has been used as rank {self._place[0]} of {self._place[1]}, but the "
                f"trainer's data-parallel rank is {place[0]} of {place[1]}. Pass those to the "
                "Loader as rank and world_size."
            )
        self._place, self.cursors = place, {}

    def _packed(self, saved: Mapping[str, str]) -> dict[str, Opened]:
        """The sources, with conversations packed whole unless a `saved` fingerprint says not."""
        sources = dict(self._request.sources)
        if self._shape.packing == "concat":
            for name, source in self._kept_whole.items():
                if name not in saved or has_own_packing(saved[name]):
                    sources[name] = pack(source, "best-fit", seq_len=self._shape.seq_len)
        return sources

    def refuse_cut_conversations(self) -> None:
        """Not at the start, since a state that is loaded later may have been saved with cuts."""
        length = self._shape.seq_len
        for name, source in self._kept_whole.items():
            if name not in self._resumed and (count := longer_than(source, length)):
                raise UsageError(
                    f"{name}: {count:,} of {len(source):,} conversations are longer than a row, "
                    f"and would be cut from their questions. Pass max_length={length} to leave "
                    'them out, packing="best-fit" to cut them, or a longer seq_len.'
                )

    def _reader(self, name: str, source: Opened) -> RowReader:
        if not isinstance(source, Chunked):
            return TokenRows(name, self._shape, source)
        by_chunk = LaneRows if self._request.epochs is None else CountedRows
        return by_chunk(name, self._shape, source, self._request.lanes)

    def _read_from(self, sources: dict[str, Opened]) -> None:
        """Work out all that depends on the sources' sizes."""
        request = self._request
        readers = {name: self._reader(name, source) for name, source in sources.items()}
        weights = request.weights
        if weights is None:
            weights = {
                name: reader.size() if len(readers) > 1 else 1 for name, reader in readers.items()
            }
        self._weights = Mix(named_weights(weights, list(readers))).weights
        self.stop = None
        if request.epochs is not None:
            rows = sum(reader.size() for name, reader in readers.items() if self._weights[name])
            self.stop = request.epochs * rows
        self.stream = Stream(readers, [], request.lanes, request.split_at)
        tokenizers = (source.source_traits.tokenizer for source in sources.values())
        self._tokenizers = [each for each in tokenizers if each]
        self._identity = state.Identity(
            settings=asdict(self._shape),
            tokenizer=state.tokenizer_hash(next(iter(self._tokenizers), None)),
            sources={name: source.fingerprint() for name, source in sources.items()},
            lanes=request.lanes if self.stream.lane_sources else None,
            lane_sources=sorted(self.stream.lane_sources),
        )

    def _move(self, sample: int, phases: list[Mix], cursors: Cursors) -> None:
        """Go to a place. Other weights or another end than the last phase's start a new phase."""
        stop = None if self.stop is None else max(self.stop, sample)
        if sample and stop is not None and phases[-1].weights != self._weights:
            raise UsageError(
                "the saved state has other sources or weights, and a finite pass would repeat or "
                "skip rows. Restore them, or go on with epochs=None."
            )
        weights_from = {sample: self._weights}
        for start, weights in self._request.schedule.items():
            weights_from[max(start, sample)] = weights
        starts = list(weights_from)
        current, *coming = (
            Mix(weights_from[start], seed=self._shape.seed, start=start, stop=end)
            for start, end in zip(starts, [*starts[1:], stop], strict=True)
        )
        if not phases or (phases[-1].weights, phases[-1].stop) != (current.weights, current.stop):
            phases = [phase for phase in phases if phase.start < sample] + [current]
        self.stream = replace(self.stream, phases=phases + coming, offsets=self._extended.offsets)
        self.sample = sample
        self.cursors = cursors
        self.finished = False
        self.moves += 1

    def _phases_to(self, sample: int) -> list[Mix]:
        return [each for each in self.stream.phases if each.start <= sample]

    def rewind(self) -> None:
        self._extended = state.Extension(0, {})
        self._move(0, [], {})

    def begin_next_pass(self) -> None:
        """For training: a finite pass again, in the order of each source's next epochs."""
        offsets = {}
        for name, taken in self.stream.counts(self.sample).items():
            size = self.stream.readers[name].size()
            epochs_begun = -(-taken // size)
            offsets[name] = self._extended.offsets.get(name, 0) + epochs_begun * size
        self._extended = state.Extension(0, offsets)
        self._move(0, [], {})

    def advance(self, rows: int, samples: list[Sample]) -> None:
        """Pass the `rows` of one step of all ranks. `samples` are this rank's."""
        self.moves += 1
        self.just_set = False
        self.sample += rows
        if self.stream.stop is not None:
            self.sample = min(self.sample, self.stream.stop)
            self.finished = self.sample == self.stream.stop
        for sample in samples:
            if sample.cursor:
                name, cursor = sample.cursor
                self.cursors[name][sample.number % self.stream.lanes] = cursor

    def bookmark(self) -> Bookmark:
        self.settle()
        return Bookmark(self.sample, {name: dict(lanes) for name, lanes in self.cursors.items()})

    def go_back(self, bookmark: Bookmark) -> None:
        self._move(bookmark.sample, self._phases_to(bookmark.sample), bookmark.cursors)

    def state_at(self, bookmark: Bookmark, read_ahead_by: str | None = None) -> dict[str, str]:
        sample, cursors = bookmark
        phases = self._phases_to(sample)
        return state.dump(self._identity, sample, phases, cursors, self._extended, read_ahead_by)

    def load(
        self, states: Mapping[str, Any] | Sequence[Mapping[str, Any]], *, new_seq_len: bool
    ) -> None:
        """A state that is refused changes nothing."""
        rank, world_size = self.settle()
        lanes = range(rank, self.stream.lanes, world_size)
        before = dict(vars(self))
        saved = state.saved_sources(states)
        try:
            self._become(saved)
            found = state.load(states, self._identity, lanes, self._tokenizers, new_seq_len)
            self._extended = found.extension
            self._move(found.sample, found.phases, found.cursors)
            if found.seq_len != self._shape.seq_len:
                self._extend(found.seq_len)
        except BaseException:
            vars(self).update(before)
            raise
        self._resumed = set(saved.fingerprints)
        self.was_set = self.just_set = True

    def _become(self, saved: state.SavedSources) -> None:
        """Take on the packing, and the forms of the sources, that a state was saved with."""
        same_packing = self._request.packing_is_given or saved.packing in (
            None,
            self._shape.packing,
        )
        if not same_packing and saved.packing in PACKINGS:
            self._shape = replace(self._shape, packing=str(saved.packing))
        elif saved.fingerprints.items() <= self._identity.sources.items():
            return
        sources = self._packed(saved.fingerprints)
        for name, fingerprint in saved.fingerprints.items():
            if name in sources and sources[name].fingerprint() != fingerprint:
                sources[name] = sources[name].as_saved(fingerprint)
        self._read_from(sources)

    def _extend(self, before: int) -> None:
        """Go on from a position that was reached with rows of the length `before`."""
        if self.stop is not None:
            raise UsageError("a finite pass cannot change its seq_len. Go on with epochs=None.")
        counts, offsets = self.stream.counts(self.sample), {}
        for name, reader in self.stream.readers.items():
            if isinstance(reader, TokenRows):
                taken = counts[name] + self._extended.offsets.get(name, 0)
                offsets[name] = reader.row_after(taken, before) - counts[name]
            else:
                log.warning("%s: each lane starts its current chunk again", name)
                lanes = self.cursors[name]
                lanes |= {lane: at._replace(row=0) for lane, at in lanes.items()}
        self._extended = state.Extension(self.sample, offsets)
        self.stream = replace(self.stream, offsets=offsets)

    def seek(self, sample_id: int) -> None:
        if self.stream.lane_sources:
            raise DistPrepError("sources that are read in lanes cannot seek. Encode them first.")
        sample = whole_number("sample_id", sample_id, self._extended.sample)
        sample = sample if self.stream.stop is None else min(sample, self.stream.stop)
        self._move(sample, self._phases_to(sample), {})
        self.was_set = self.just_set = True

    def locate(self, sample_id: int) -> Location:
        sample, stop = int(sample_id), self.stream.stop
        if sample < 0 or (stop is not None and sample >= stop):
            raise UsageError(f"sample {sample} is not in this run; -1 marks a filler row.")
        if sample < self._extended.sample:
            raise UsageError(f"sample {sample} had another seq_len. Ask a loader with that one.")
        return self.stream.locate(sample)

    def samples_of(self, source: str, path: str | None, document: int, epoch: int) -> list[int]:
        if (reader := self.stream.readers.get(source)) is None:
            raise UsageError(
                f"there is no source {source!r}. They are {list(self.stream.readers)}."
            )
        if not isinstance(reader, TokenRows):
            raise UsageError(
                f"the source {source!r} is read in chunks, so its rows cannot be looked up. "
                "Encode it, and load the dataset."
            )
        rows = reader.numbers_holding(path, document, epoch)
        samples = (self.stream.sample_with(source, row) for row in rows)
        return sorted(n for n in samples if n is not None and n >= self._extended.sample)

    def progress(self) -> dict[str, dict[str, float]]:
        self.settle()
        counts, report = self.stream.counts(self.sample), {}
        for name, reader in self.stream.readers.items():
            rows, (measured, tally) = counts[name], reader.tally()
            filled = tally.used / max(measured * self._shape.seq_len, 1)
            if isinstance(reader, LaneRows):
                epochs = reader.epochs(self.cursors[name])
            else:
                epochs = (rows + self._extended.offsets.get(name, 0)) / reader.size()
            report[name] = {
                "rows": rows,
                "tokens": rows * tally.used // max(measured, 1),
                "epochs": epochs,
                "share": rows / max(self.sample, 1),
                "padded": 1 - filled,
                "cut": tally.cut / max(tally.total, 1),
            }
        return report
