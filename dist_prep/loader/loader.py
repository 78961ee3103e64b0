"""The loader: one rank's batches, and the only thing here that has a position."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Self

from dist_prep.errors import DistPrepError, UsageError, check_choice, require, whole_number
from dist_prep.formats.manifest import other_tokenizer
from dist_prep.loader import state
from dist_prep.loader.batches import IGNORE, Collator
from dist_prep.loader.hosts import check_host, lightning_resumes, refused_resume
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
from dist_prep.loader.source_names import named_sources, named_weights
from dist_prep.loader.sources.base import Chunked, Source
from dist_prep.loader.sources.files import refuse_mixed_paths
from dist_prep.loader.sources.recognize import open_source
from dist_prep.loader.stream import Cursors, Location, Sample, Stream
from dist_prep.loader.topology import check_lanes, has_process_group, topology
from dist_prep.loader.workers import in_workers

log = logging.getLogger(__name__)
LARGE_LANES = 3072  # any power of two up to 1,024 divides it, and three times one


class Loader:
    """Batches of `input_ids`, `labels`, `position_ids` and `sample_ids`. Ranks never communicate.

        >>> loader = Loader({"web": "out/web", "code": "out/code"}, weights={"web": 4, "code": 1},
        ...                 seq_len=2048, batch_size=8)
        >>> next(iter(loader))["input_ids"].shape
        torch.Size([8, 2048])

    Sample n holds the same row on any world size, and goes to rank n mod world size. Iterating
    goes on from the current position. Other keywords go to `open_source` for each source.
    """

    def __init__(
        self,
        sources: Any,
        *,
        weights: Mapping[str, float] | Sequence[float] | str | None = None,
        seq_len: int = 2048,
        batch_size: int = 8,
        seed: int = 0,
        packing: str | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        shuffle: bool = True,
        epochs: int | None = None,
        shift_labels: bool = True,
        num_workers: int = 0,
        tensors: str = "torch",
        pad_id: int = 0,
        lanes: int | str = 96,
        mask_boundaries: bool = False,
        cu_seqlens: bool = False,
        restart: bool = False,
        schedule: Mapping[int, Mapping[str, float]] | None = None,
        split_at: int | None = None,
        **source_options: Any,
    ) -> None:
        check_choice("packing", packing or "concat", *PACKINGS)
        check_choice("tensors", tensors, "torch", "numpy")
        seed = whole_number("seed", seed, -(1 << 64))
        lanes = whole_number("lanes", LARGE_LANES if lanes == "large" else lanes, 1)
        if not isinstance(schedule, Mapping | None):
            raise UsageError("schedule must be a dict from sample numbers to weights.")
        schedule = {
            whole_number("a schedule's sample", n, 0): w for n, w in (schedule or {}).items()
        }
        if not hasattr(pad_id, "__index__"):  # many tokenizers' pad_token_id is None
            raise UsageError(f"pad_id is {pad_id!r}. Give any id: padding is not trained on.")
        if split_at is not None:
            split_at = whole_number("split_at", split_at, 0)
        if schedule and epochs is not None:
            raise UsageError("a schedule needs an endless run. Leave out epochs=.")
        self._shape = Shape(
            seed, whole_number("seq_len", seq_len, 1), packing or "concat", bool(shuffle)
        )
        self._place = None if rank is world_size is None else topology(rank, world_size)
        self._batch_size, self._workers = (
            whole_number("batch_size", batch_size, 1),
            whole_number("num_workers", num_workers, 0),
        )
        how = pad_id, tensors, shift_labels, mask_boundaries, cu_seqlens
        self._collator = Collator(self._batch_size, self._shape.seq_len, *how)
        self._tensors, self._restart, self._split_at = tensors, restart, split_at
        self._extended = state.Extension(0, {})
        self._positioned = False  # whether the user has loaded a state or sought a sample
        self._read_ahead_by: str | None = None  # a trainer that has no adapter
        self._maps: list[Callable[[Any], Any]] = []
        self._join_torch()

        named = named_sources(sources)
        if not isinstance(sources, Mapping) and source_options.get("split") is None:
            refuse_mixed_paths(list(named.values()))
        opened: dict[str, Any] = {
            name: each if isinstance(each, Rows) else open_source(each, **source_options)
            for name, each in named.items()
        }
        self._given, self._packing_is_given = opened, packing is not None
        # Unless a packing is given, conversations stay whole.
        masked = [
            name for name, each in opened.items() if isinstance(each, Source) and each._masked
        ]
        self._kept_whole = [] if packing else masked
        if len(self._kept_whole) == len(opened):
            self._shape = replace(self._shape, packing="best-fit")
        tokenizers = {name: each._tokenizer for name, each in opened.items() if each._tokenizer}
        if differing := other_tokenizer(tokenizers):
            raise UsageError(
                f"the sources {' and '.join(map(repr, differing))} have different "
                "tokenizers. Encode them with the same tokenizer file."
            )
        self._schedule = {
            start: Mix(named_weights(each, list(opened))).weights
            for start, each in sorted(schedule.items())
        }
        self._asked = self._schedule.pop(0, weights), epochs, lanes
        self._read_from(self._packed({}))
        self._resumed: set[str] = set()  # the sources that a loaded state had
        self._moves = 0
        self._cursors: Cursors = {}
        self._move(0, [], {})
        for name, reader in self._stream.readers.items():
            if packing and isinstance(reader, TokenRows) and (notice := reader.cut_notice()):
                log.warning("%s: %s", name, notice)
        if self._place or has_process_group():
            self._settle()

    def _settle(self) -> tuple[int, int]:
        """The rank is settled at first use, since a trainer may start the processes later."""
        self._place = self._place or topology(None, None)
        if (in_lanes := self._stream.lane_sources) and not self._cursors:
            check_lanes(self._stream.lanes, self._place[1])
            lanes = range(self._place[0], self._stream.lanes, self._place[1])
            self._cursors = {name: dict.fromkeys(lanes, Cursor()) for name in in_lanes}
        return self._place

    @property
    def rank(self) -> int:
        return self._settle()[0]

    @property
    def world_size(self) -> int:
        return self._settle()[1]

    def _packed(self, saved: Mapping[str, str]) -> dict[str, Any]:
        """The sources, with conversations packed whole unless a `saved` fingerprint says not."""
        sources = dict(self._given)
        for name in self._kept_whole if self._shape.packing == "concat" else ():
            if name not in saved or has_own_packing(saved[name]):
                sources[name] = pack(sources[name], "best-fit", seq_len=self._shape.seq_len)
        return sources

    def _refuse_cut_conversations(self) -> None:
        """Not at the start, since a state that is loaded later may have been saved with cuts."""
        length = self._shape.seq_len
        for name in self._kept_whole:
            source = self._given[name]
            if name not in self._resumed and (count := longer_than(source, length)):
                raise UsageError(
                    f"{name}: {count:,} of {len(source):,} conversations are longer than a row, "
                    f"and would be cut from their questions. Pass max_length={length} to leave "
                    'them out, packing="best-fit" to cut them, or a longer seq_len.'
                )

    def _read_from(self, opened: dict[str, Any]) -> None:
        """Work out all that depends on the sources' sizes."""
        (weights, epochs, lanes), shape = self._asked, self._shape
        by_chunk = LaneRows if epochs is None else CountedRows
        readers: dict[str, RowReader] = {
            name: by_chunk(name, shape, each, lanes)
            if isinstance(each, Chunked)
            else TokenRows(name, shape, each)
            for name, each in opened.items()
        }
        if weights is None:
            weights = {
                name: reader.size() if len(readers) > 1 else 1 for name, reader in readers.items()
            }
        self._weights = Mix(named_weights(weights, list(readers))).weights
        self._stop = None
        if epochs is not None:
            rows = sum(reader.size() for name, reader in readers.items() if self._weights[name])
            self._stop = whole_number("epochs", epochs, 1) * rows
        self._stream = Stream(readers, [], lanes, self._split_at)
        in_lanes = self._stream.lane_sources
        self._tokenizers = [each._tokenizer for each in opened.values() if each._tokenizer]
        self._identity = state.Identity(
            asdict(shape),
            state.tokenizer_hash(next(iter(self._tokenizers), None)),
            {name: each.fingerprint() for name, each in opened.items()},
            lanes if in_lanes else None,
            sorted(in_lanes),
        )

    def _join_torch(self) -> None:
        """Count as an IterableDataset, without needing torch to define the class."""
        if self._tensors == "torch":
            require("torch", "torch", 'tensors="torch" (the other choice is "numpy")')
        if data := sys.modules.get("torch.utils.data"):
            data.IterableDataset.register(Loader)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._join_torch()

    def _move(self, sample: int, phases: list[Mix], cursors: Cursors) -> None:
        """Go to a position. Other weights or another end than the last phase's start a new one."""
        stop = None if self._stop is None else max(self._stop, sample)
        if sample and stop is not None and phases[-1].weights != self._weights:
            raise UsageError(
                "the saved state has other sources or weights, and a finite pass would repeat or "
                "skip rows. Restore them, or go on with epochs=None."
            )
        begun = [each for start, each in self._schedule.items() if start <= sample]
        weights = begun[-1] if begun else self._weights
        later = {start: each for start, each in self._schedule.items() if start > sample}
        current, *coming = (
            Mix(each, seed=self._shape.seed, start=start, stop=end)
            for (start, each), end in zip(
                [(sample, weights), *later.items()], [*later, stop], strict=True
            )
        )
        if not phases or (phases[-1].weights, phases[-1].stop) != (weights, current.stop):
            phases = [phase for phase in phases if phase.start < sample] + [current]
        self._stream = replace(self._stream, phases=phases + coming, offsets=self._extended.offsets)
        self._sample, self._finished = sample, False
        self._cursors = cursors
        self._moves += 1

    def map(self, function: Callable[[Any], Any]) -> Self:
        """Pass each batch through `function`, in this process. Returns this loader."""
        self._maps.append(function)
        return self

    def __len__(self) -> int:
        """The steps of a whole finite pass: the same on every rank."""
        if self._stop is None:
            raise TypeError("an endless loader has no length. Pass epochs= for a finite pass.")
        return -(-self._stop // (self._batch_size * self.world_size))

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        if (data := sys.modules.get("torch.utils.data")) and data.get_worker_info():
            raise UsageError(
                "a Loader inside a DataLoader's workers would repeat rows and lose its state. "
                "Give the DataLoader num_workers=0 and batch_size=None, and the Loader num_workers."
            )
        self._read_ahead_by = check_host(self.world_size)
        if self._read_ahead_by and not self._positioned and lightning_resumes():
            return refused_resume(self._read_ahead_by)
        return self._iterate()

    def _iterate(self) -> Iterator[Any]:
        self._refuse_cut_conversations()
        if self._finished or self._restart:  # so that an evaluation pass can be run again
            self._extended = state.Extension(0, {})
            self._move(0, [], {})
        return self._batches()

    def _begin_next_pass(self) -> None:
        """For training: a finite pass again, in the order of each source's next epochs."""
        offsets = {}
        for name, taken in self._stream.counts(self._sample).items():
            size = self._stream.readers[name].size()
            offsets[name] = self._extended.offsets.get(name, 0) + -(-taken // size) * size
        self._extended = state.Extension(0, offsets)
        self._move(0, [], {})

    def _collate(self, samples: list[Sample]) -> dict[str, Any]:
        samples = sorted(samples, key=lambda sample: sample.number)
        batch, first = self._collator(samples), int(not self._collator.shift_labels)
        if (
            any(each.mask is not None for each in samples)
            and (batch["labels"][:, first:] == IGNORE).all()
        ):
            warnings.warn(
                "a batch has no token to train on, so its mean loss is NaN. Skip it; or pass "
                'packing="best-fit" and max_length=seq_len, so that no conversation is cut.',
                stacklevel=3,
            )
        if self._stream.chunked:
            batch["locations"] = [sample.location for sample in samples]
        return batch

    def _batches(self) -> Iterator[Any]:
        while True:
            place, stream = (self.rank, self.world_size, self._batch_size), self._stream
            steps = partial(stream.steps, self._sample, self._cursors, *place)
            moves, workers = self._moves, self._workers * (not stream.remote)  # that has threads
            with closing(in_workers(steps, workers) if workers else steps(0, 1)) as ahead:
                for samples in ahead:
                    batch = self._collate(samples)
                    for function in self._maps:
                        batch = function(batch)
                    self._advance(samples)
                    moves += 1
                    yield batch
                    if moves != self._moves:  # a state was loaded, or another iterator went on
                        break
                else:
                    self._finished = True
                    return

    def _advance(self, samples: list[Sample]) -> None:
        self._moves += 1
        self._sample += self._batch_size * self.world_size
        if self._stream.stop is not None:
            self._sample = min(self._sample, self._stream.stop)
            self._finished = self._sample == self._stream.stop
        for sample in samples:
            if sample.cursor:
                name, cursor = sample.cursor
                self._cursors[name][sample.number % self._stream.lanes] = cursor

    def state_dict(self) -> dict[str, str]:
        """The position after the batches delivered so far."""
        self._settle()
        return self._state_at(self._sample, self._cursors)

    def _state_at(self, sample: int, cursors: Cursors) -> dict[str, str]:
        phases = self._phases_to(sample)
        return state.dump(
            self._identity, sample, phases, cursors, self._extended, self._read_ahead_by
        )

    def _phases_to(self, sample: int) -> list[Mix]:
        return [each for each in self._stream.phases if each.start <= sample]

    def load_state_dict(
        self,
        state_dict: Mapping[str, Any] | Sequence[Mapping[str, Any]],
        *,
        new_seq_len: bool = False,
    ) -> None:
        """Resume from one rank's state, or a list of every rank's, saved on any world size.

        With `new_seq_len`, the state may be of a run with another seq_len.
        """
        lanes = range(self.rank, self._stream.lanes, self.world_size)
        before, saved = dict(vars(self)), state.outline(state_dict)
        try:
            self._become(saved)
            found = state.load(state_dict, self._identity, lanes, self._tokenizers, new_seq_len)
            self._extended = found.extension
            self._move(found.sample, found.phases, found.cursors)
            if found.seq_len != self._shape.seq_len:
                self._extend(found.seq_len)
            self._positioned, self._resumed = True, set(saved.fingerprints)
        except BaseException:
            vars(self).update(before)
            raise

    def _become(self, saved: state.Outline) -> None:
        """Take on the packing, and the forms of the sources, that a state was saved with."""
        same_packing = self._packing_is_given or saved.packing in (None, self._shape.packing)
        if not same_packing and saved.packing in PACKINGS:
            self._shape = replace(self._shape, packing=str(saved.packing))
        elif saved.fingerprints.items() <= self._identity.sources.items():
            return
        sources = self._packed(saved.fingerprints)
        for name, fingerprint in saved.fingerprints.items():
            if name in sources and sources[name].fingerprint() != fingerprint:
                sources[name] = sources[name]._as_saved(fingerprint)
        self._read_from(sources)

    def _extend(self, before: int) -> None:
        """Go on from a position that was reached with rows of the length `before`."""
        if self._stop is not None:
            raise UsageError("a finite pass cannot change its seq_len. Go on with epochs=None.")
        counts, offsets = self._stream.counts(self._sample), {}
        for name, reader in self._stream.readers.items():
            if isinstance(reader, TokenRows):
                taken = counts[name] + self._extended.offsets.get(name, 0)
                offsets[name] = reader.row_after(taken, before) - counts[name]
            else:
                log.warning("%s: each lane starts its current chunk again", name)
                lanes = self._cursors[name]
                lanes |= {lane: at._replace(row=0) for lane, at in lanes.items()}
        self._extended = state.Extension(self._sample, offsets)
        self._stream = replace(self._stream, offsets=offsets)

    def seek(self, sample_id: int) -> None:
        """Go on from this sample, as when skipping data after a loss spike."""
        if self._stream.lane_sources:
            raise DistPrepError("sources that are read in lanes cannot seek. Encode them first.")
        sample = whole_number("sample_id", sample_id, self._extended.sample)
        sample = sample if self._stream.stop is None else min(sample, self._stream.stop)
        self._move(sample, self._phases_to(sample), {})
        self._positioned = True

    def locate(self, sample_id: int) -> Location:
        """The source, the epoch, and the spans of documents in a row."""
        sample, stop = int(sample_id), self._stream.stop
        if sample < 0 or (stop is not None and sample >= stop):
            raise UsageError(f"sample {sample} is not in this run; -1 marks a filler row.")
        if sample < self._extended.sample:
            raise UsageError(f"sample {sample} had another seq_len. Ask a loader with that one.")
        return self._stream.locate(sample)

    def progress(self) -> dict[str, dict[str, float]]:
        """By source, for all ranks: `rows`, `tokens`, `epochs`, `share`, `padded` and `cut`."""
        self._settle()
        counts, report = self._stream.counts(self._sample), {}
        for name, reader in self._stream.readers.items():
            rows, (measured, tally) = counts[name], reader.tally()
            filled = tally.used / max(measured * self._shape.seq_len, 1)
            report[name] = {
                "rows": rows,
                "tokens": rows * tally.used // max(measured, 1),
                "epochs": reader.epochs(self._cursors[name])
                if isinstance(reader, LaneRows)
                else (rows + self._extended.offsets.get(name, 0)) / reader.size(),
                "share": rows / max(self._sample, 1),
                "padded": 1 - filled,
                "cut": tally.cut / max(tally.total, 1),
            }
        return report
