"""Trying a job on a sample, for `--dry-run`. Each rank takes its own part, for a limited time.

Some of the input is read, to learn how much text its bytes hold. A part of that is encoded.
"""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Tick
from dist_prep.columns.documents import Per
from dist_prep.columns.quantiles import Quantiles, as_numbers
from dist_prep.columns.ragged import edges
from dist_prep.datasets.funnel import KEPT
from dist_prep.inputs.batch import Batch
from dist_prep.inputs.chunks import ChunkReader, chunks_of
from dist_prep.jobs.encode.prepare.setup import Setup
from dist_prep.recipe.outcome import SIDES, Outcome

_FILES = 64
_READ, _READ_FROM_AFAR, _ENCODED = 768 << 20, 96 << 20, 96 << 20  # bytes of text, at most
_SECONDS, _SECONDS_TO_START = 7, 2


@dataclass
class Estimate:
    records: float = 0
    documents: float = 0
    tokens: float = 0
    held_out: float = 0
    all_tokens: float = 0  # with those held out
    text_bytes: float = 0  # of the records as they are read
    kept_bytes: float = 0  # of the texts that became documents
    by_reason: Counter[str] = field(default_factory=Counter)  # records, with the KEPT
    bytes_by_reason: Counter[str] = field(default_factory=Counter)
    # The training tokens, by key and partition.
    by_dataset: Counter[tuple[int, bytes]] = field(default_factory=Counter)

    def count(self, outcome: Outcome, record_sizes: Array, counted_keys: int) -> None:
        is_training = outcome.destinations == SIDES.index("train")
        partitions = outcome.partitions or [b""] * len(is_training)
        self.text_bytes += int(record_sizes.sum())
        for number, key in enumerate(outcome.keys):
            kept, sizes = key.fates.kept, np.diff(key.documents.bounds()[Per.TOKEN])
            self.tokens += int(sizes[kept & is_training].sum())
            for partition, size in zip(
                partitions, (sizes * (kept & is_training)).tolist(), strict=True
            ):
                self.by_dataset[number, partition] += size
            self.all_tokens += int(sizes[kept].sum())
            self.kept_bytes += int(key.text_sizes[kept].sum())
        for fates in (key.fates for key in outcome.keys[:counted_keys]):  # as in a run's summary
            self.records += len(fates.kept)
            self.documents += int((fates.kept & is_training).sum())
            self.held_out += int((fates.kept & ~is_training).sum())
            for reason, places in fates.by_reason():
                self.by_reason[label := reason.label if reason else KEPT] += len(places)
                self.bytes_by_reason[label] += int(record_sizes[places].sum())

    def add(self, other: "Estimate", scale: float) -> None:
        for name, value in vars(other).items():
            if isinstance(value, Counter):
                getattr(self, name).update({each: n * scale for each, n in value.items()})
            else:
                setattr(self, name, getattr(self, name) + value * scale)


def _numbers(outcome: Outcome) -> dict[str, Array]:
    """What the steps judged by, and what is kept. Each is from the first step that needed it."""
    key, found = outcome.keys[0], dict[str, Array]()
    for evidence in key.fates.evidence.values():
        found |= {n: as_numbers(each) for n, each in evidence.values.items() if n not in found}
    kept = defaultdict[str, list[Any]](list)
    for line in key.documents.columns.get("fields", np.zeros(0)).tobytes().splitlines():
        for name, value in json.loads(line).items():
            for inner, each in value.items() if isinstance(value, dict) else [("", value)]:
                kept[f"{name}.{inner}" if inner else name].append(each)
    return found | {name: as_numbers(each) for name, each in kept.items() if name not in found}


def _mixed(count: int) -> list[int]:
    """0 and then the other numbers in no order, so that any start of them is a fair sample."""
    return [0, *(np.random.default_rng(0).permutation(count - 1) + 1).tolist()] if count else []


def _sample(comm: Communicator, setup: Setup) -> list[tuple[float, Iterator[Batch]]]:
    """This rank's pieces: the bytes on disk that each stands for, and batches of one input."""
    catalog = setup.catalog
    chunks, starts = chunks_of(catalog, catalog.sizes), edges(catalog.sizes)
    total = int(starts[-1])
    if total <= _READ or len(catalog) <= _FILES:
        numbers, shares = np.arange(len(catalog)), catalog.sizes.astype(float)
    else:  # the files at evenly spaced bytes
        marks = (np.arange(_FILES) + 0.5) * total / _FILES
        numbers, hits = np.unique(starts.searchsorted(marks, "right") - 1, return_counts=True)
        shares = hits * total / _FILES
    budget, pieces = _READ_FROM_AFAR if catalog.remote else _READ, list[tuple[float, list[int]]]()
    for at in _mixed(len(numbers)):
        number, share = int(numbers[at]), float(shares[at])
        count, first = int(chunks.counts[number]), int(chunks.firsts[number])
        wanted = min(int(budget * share / max(total, 1) / chunks.steps[number]) + 1, count)
        if chunks.streamed[number]:
            pieces.append((share, list(range(first, first + wanted))))
            continue
        picks, step = np.array(_mixed(wanted)) * count // wanted, chunks.steps[number]
        sizes = np.clip(catalog.sizes[number] - picks * step, 1, step)
        for mine in (slice(rank, None, comm.size) for rank in range(min(comm.size, wanted))):
            pieces.append((share * sizes[mine].sum() / sizes.sum(), (first + picks[mine]).tolist()))
    reader = ChunkReader(catalog, chunks, setup.reading, {})
    return [
        (share, (batch for chunk in some for batch in reader.read(chunk, lambda _: None)))
        for share, some in pieces[comm.rank :: comm.size]
    ]


class Trial:
    """What comes of one rank's sample, scaled to the part of the input that it stands for."""

    def __init__(self, counters: int) -> None:
        self.total, self.numbers = Estimate(), defaultdict[str, Quantiles](Quantiles)
        self.first: dict[str, Any] | None = None  # the first document
        self.step_counts = np.zeros(counters, np.int64)
        self.encoded, self.seconds = 0, 0.0  # bytes, and the time that they took

    def join(self, other: "Trial") -> None:
        self.total.add(other.total, 1)
        for name, each in other.numbers.items():
            self.numbers[name].join(each)
        self.first = self.first or other.first
        self.step_counts += other.step_counts
        self.encoded, self.seconds = self.encoded + other.encoded, self.seconds + other.seconds


class _Trying:
    def __init__(self, setup: Setup, tick: Tick) -> None:
        self._setup, self._tick, self.trial = setup, tick, Trial(setup.tally_shape.counters)
        likely_text = int((setup.catalog.sizes * setup.catalog.expansions).sum())
        self._rate = min(_ENCODED / max(min(likely_text, _READ), 1), 1)
        self._at_once = 4  # records; it grows while they take no time

    def piece(self, batches: Iterator[Batch], share: float, until: float) -> Estimate:
        found, on_disk, read = Estimate(), 0, 0
        numbers = defaultdict[str, Quantiles](Quantiles)
        for batch in batches:
            if not self.trial.first or found.text_bytes <= self._rate * read:
                for some in self._slices(batch, until):
                    self._encode(some, found, numbers)
            on_disk, read = on_disk + batch.cost, read + int(batch.sizes.sum())
            if found.records and on_disk and time.monotonic() > until:
                break
        scale = read / max(found.text_bytes, 1) * share / max(on_disk, 1)
        for name, each in numbers.items():
            self.trial.numbers[name].join(each, scale)
        (scaled := Estimate()).add(found, scale)
        return scaled

    def _slices(self, batch: Batch, until: float) -> Iterator[Batch]:
        places, start = np.arange(len(batch)), 0
        while start < len(batch) and (not start or time.monotonic() < until):
            began, stop = time.monotonic(), start + self._at_once
            yield batch.take((start <= places) & (places < stop))
            if time.monotonic() - began < 0.1 and stop <= len(batch):
                self._at_once *= 4
            start = stop

    def _encode(self, batch: Batch, found: Estimate, numbers: dict[str, Quantiles]) -> None:
        trial, recipe, options = self.trial, self._setup.recipe, self._setup.settings.options
        began = time.monotonic()
        outcome = recipe.apply(batch, skip_errors=options.on_error == "skip")
        trial.seconds += time.monotonic() - began
        trial.encoded += int(batch.sizes.sum())
        trial.step_counts += np.array(outcome.counts, np.int64)
        found.count(outcome, batch.sizes, len(options.counted_keys))
        for name, values in _numbers(outcome).items():
            numbers[name].add(values, np.ones(len(values)))
        for key in outcome.keys:
            if not trial.first and key.fates.kept.any():
                ids = key.documents.take(np.flatnonzero(key.fates.kept)[:1])["tokens"].tolist()
                text = recipe.encoder.tokenizer.decode(ids)
                trial.first = {"input": batch.input.path, "ids": ids, "text": text}
        self._tick(0)


def try_sample(comm: Communicator, setup: Setup, tick: Tick) -> Trial:
    pieces, trying, found = _sample(comm, setup), _Trying(setup, tick), Estimate()
    whole, covered = max(sum(share for share, _ in pieces), 1), 0.0
    start = time.monotonic() + _SECONDS_TO_START
    for share, batches in pieces:
        covered += share
        found.add(trying.piece(batches, share, start + _SECONDS * covered / whole), 1)
        if time.monotonic() > start + _SECONDS:
            break
    trying.trial.total.add(found, whole / max(covered, 1))
    return trying.trial
