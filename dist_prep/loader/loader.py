"""The loader: one rank's batches, and the only thing here that has a position."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Self

import numpy as np

from dist_prep.errors import DistPrepError, UsageError, check_choice, require, whole_number
from dist_prep.formats.manifest import other_tokenizer
from dist_prep.loader import state
from dist_prep.loader.mix import Mix
from dist_prep.loader.packing import PACKINGS, Rows
from dist_prep.loader.row_readers import CountedRows, Cursor, LaneRows, RowReader, Shape, TokenRows
from dist_prep.loader.source_names import named_sources, named_weights
from dist_prep.loader.sources.base import Chunked
from dist_prep.loader.sources.recognize import open_source
from dist_prep.loader.stream import Cursors, Location, Sample, Stream
from dist_prep.loader.topology import check_lanes, topology
from dist_prep.loader.workers import in_workers

IGNORE = -100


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
        packing: str = "concat",
        rank: int | None = None,
        world_size: int | None = None,
        shuffle: bool = True,
        epochs: int | None = None,
        shift_labels: bool = True,
        num_workers: int = 0,
        tensors: str = "torch",
        pad_id: int = 0,
        lanes: int = 96,
        **source_options: Any,
    ) -> None:
        check_choice("packing", packing, *PACKINGS)
        check_choice("tensors", tensors, "torch", "numpy")
        seed, lanes = whole_number("seed", seed, -(1 << 64)), whole_number("lanes", lanes, 1)
        self._shape = Shape(seed, whole_number("seq_len", seq_len, 1), packing, bool(shuffle))
        self.rank, self.world_size = topology(rank, world_size)
        self._batch_size, self._workers = (
            whole_number("batch_size", batch_size, 1),
            whole_number("num_workers", num_workers, 0),
        )
        self._shift_labels, self._tensors, self._pad_id = shift_labels, tensors, pad_id
        self._maps: list[Callable[[Any], Any]] = []
        self._join_torch()

        opened = {
            name: each if isinstance(each, Rows) else open_source(each, **source_options)
            for name, each in named_sources(sources).items()
        }
        tokenizers = {name: each._tokenizer for name, each in opened.items() if each._tokenizer}
        if differing := other_tokenizer(tokenizers):
            raise UsageError(
                f"the sources {' and '.join(map(repr, differing))} have different "
                "tokenizers. Encode them with the same tokenizer file."
            )
        self._asked = weights, epochs, lanes
        self._read_from(opened)
        in_lanes = self._stream.lane_sources
        self._moves = 0
        self._move(0, [], {name: dict.fromkeys(self._lanes, Cursor()) for name in in_lanes})

    def _read_from(self, opened: dict[str, Any]) -> None:
        """Work out all that depends on the sources' sizes."""
        (weights, epochs, lanes), shape, self._opened = self._asked, self._shape, opened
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
        self._stream = Stream(readers, [], lanes)
        in_lanes = self._stream.lane_sources
        if in_lanes:
            check_lanes(lanes, self.world_size)
        self._lanes = range(self.rank, lanes, self.world_size)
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
        if not phases or (phases[-1].weights, phases[-1].stop) != (self._weights, stop):
            fresh = Mix(self._weights, seed=self._shape.seed, start=sample, stop=stop)
            phases = [phase for phase in phases if phase.start < sample] + [fresh]
        self._stream = replace(self._stream, phases=phases)
        self._sample, self._cursors, self._finished = sample, cursors, False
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
        if self._finished:  # so that an evaluation pass can be run again
            self._move(0, [], self._cursors)
        return self._batches()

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

    def _collate(self, samples: list[Sample]) -> dict[str, Any]:
        size, length = self._batch_size, self._shape.seq_len
        inputs, labels, positions = (np.empty((size, length), np.int64) for _ in range(3))
        numbers, counting = np.full(size, -1), np.arange(length)
        positions[:] = counting
        inputs[len(samples) :], labels[len(samples) :] = self._pad_id, IGNORE  # filler rows
        samples = sorted(samples, key=lambda sample: sample.number)
        for row, (number, tokens, starts, _, _, mask) in enumerate(samples):
            targets = tokens if mask is None else np.where(mask, tokens.astype(np.int64), IGNORE)
            targets = targets[1:] if self._shift_labels else targets[:length]
            if len(tokens) > length:
                inputs[row], labels[row] = tokens[:length], targets
            else:
                inputs[row, : len(tokens)], inputs[row, len(tokens) :] = tokens, self._pad_id
                labels[row, : len(targets)], labels[row, len(targets) :] = targets, IGNORE
                starts = [*starts, len(tokens)]  # the padding counts as one more document
            for start, stop in zip(starts, [*starts[1:], length], strict=False):
                positions[row, start:stop] = counting[: stop - start]
            numbers[row] = number
        batch: dict[str, Any] = {
            "input_ids": inputs,
            "labels": labels,
            "position_ids": positions,
            "sample_ids": numbers,
        }
        if self._tensors == "torch":
            batch = {name: sys.modules["torch"].from_numpy(array) for name, array in batch.items()}
        if self._stream.chunked:
            batch["locations"] = [sample.location for sample in samples]
        return batch

    def state_dict(self) -> dict[str, str]:
        """The position after the batches delivered so far."""
        return state.dump(self._identity, self._sample, self._stream.phases, self._cursors)

    def load_state_dict(self, state_dict: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Resume from one rank's state, or a list of every rank's, saved on any world size."""
        before, saved = dict(vars(self)), state.fingerprints(state_dict)
        moved = {
            name: self._opened[name]._as_saved(saved[name])
            for name, fingerprint in self._identity.sources.items()
            if saved.get(name, fingerprint) != fingerprint
        }
        try:
            if moved:
                self._read_from(self._opened | moved)
            self._move(*state.load(state_dict, self._identity, self._lanes, self._tokenizers))
        except BaseException:
            vars(self).update(before)
            raise

    def seek(self, sample_id: int) -> None:
        """Go on from this sample, as when skipping data after a loss spike."""
        if self._cursors:
            raise DistPrepError("sources that are read in lanes cannot seek. Encode them first.")
        sample = whole_number("sample_id", sample_id, 0)
        sample = sample if self._stream.stop is None else min(sample, self._stream.stop)
        self._move(sample, [each for each in self._stream.phases if each.start <= sample], {})

    def locate(self, sample_id: int) -> Location:
        """The source, the epoch, and the spans of documents in a row."""
        sample, stop = int(sample_id), self._stream.stop
        if sample < 0 or (stop is not None and sample >= stop):
            raise UsageError(f"sample {sample} is not in this run; -1 marks a filler row.")
        return self._stream.locate(sample)

    def progress(self) -> dict[str, dict[str, float]]:
        """By source, for all ranks: `rows`, `tokens`, `epochs`, `share`, `padded` and `cut`."""
        counts, report = self._stream.counts(self._sample), {}
        for name, reader in self._stream.readers.items():
            rows, (measured, tally) = counts[name], reader.tally()
            filled = tally.used / max(measured * self._shape.seq_len, 1)
            report[name] = {
                "rows": rows,
                "tokens": rows * tally.used // max(measured, 1),
                "epochs": reader.epochs(self._cursors[name])
                if isinstance(reader, LaneRows)
                else rows / reader.size(),
                "share": rows / max(self._sample, 1),
                "padded": 1 - filled,
                "cut": tally.cut / max(tally.total, 1),
            }
        return report
