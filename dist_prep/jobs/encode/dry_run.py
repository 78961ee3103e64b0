"""`--dry-run`: what a run would make, estimated from a sample. It writes nothing.

Some of the input is read, to learn how much text its bytes hold. A part of that is encoded.
"""

import logging
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import on_root
from dist_prep.columns.documents import Extent, Per
from dist_prep.columns.ragged import edges
from dist_prep.datasets.origins import ORIGIN
from dist_prep.errors import UsageError
from dist_prep.inputs.batch import Batch
from dist_prep.inputs.chunks import ChunkReader, chunks_of
from dist_prep.inputs.readers.jsonl import lines_placed
from dist_prep.jobs.encode.chunks.checks import complaints, findings
from dist_prep.jobs.encode.prepare.appending import for_append
from dist_prep.jobs.encode.prepare.settings import EncodeSettings
from dist_prep.jobs.encode.prepare.setup import Setup, set_up
from dist_prep.jobs.encode.summary import Summary
from dist_prep.recipe.outcome import SIDES, Outcome

log = logging.getLogger(__name__)
_FILES = 64
_READ, _READ_FROM_AFAR, _ENCODED = 768 << 20, 96 << 20, 96 << 20  # bytes of text


@dataclass
class _Estimate:
    records: int = 0
    documents: int = 0
    tokens: int = 0
    held_out: int = 0
    all_tokens: int = 0  # with those held out
    text_bytes: int = 0  # of the records as they are read
    kept_bytes: int = 0  # of the texts that became documents
    skipped: Counter[str] = field(default_factory=Counter)
    # The training tokens, by key and partition.
    by_dataset: Counter[tuple[int, bytes]] = field(default_factory=Counter)

    def count(self, outcome: Outcome, counted_keys: int) -> None:
        is_training = outcome.destinations == SIDES.index("train")
        partitions = outcome.partitions or [b""] * len(is_training)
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
            self.skipped.update({reason.label: n for reason, n in fates.dropped.items()})

    def add(self, other: "_Estimate", scale: float) -> None:
        for name, value in vars(other).items():
            if isinstance(value, int):
                setattr(self, name, getattr(self, name) + round(value * scale))
        self.skipped.update({label: round(n * scale) for label, n in other.skipped.items()})
        self.by_dataset.update({each: round(n * scale) for each, n in other.by_dataset.items()})


def _sample(setup: Setup) -> Iterator[tuple[float, Iterator[Batch]]]:
    """For each of some inputs: the bytes on disk that it stands for, and some of its batches."""
    catalog = setup.catalog
    chunks, starts = chunks_of(catalog, catalog.sizes), edges(catalog.sizes)
    total = int(starts[-1])
    if total <= _READ or len(catalog) <= _FILES:
        numbers, shares = np.arange(len(catalog)), catalog.sizes.astype(float)
    else:  # the files at evenly spaced bytes
        marks = (np.arange(_FILES) + 0.5) * total / _FILES
        numbers, hits = np.unique(starts.searchsorted(marks, "right") - 1, return_counts=True)
        shares = hits * total / _FILES
    budget = _READ_FROM_AFAR if catalog.remote else _READ
    reader = ChunkReader(catalog, chunks, setup.reading, {})
    for number, share in zip(numbers.tolist(), shares.tolist(), strict=True):
        count, first = int(chunks.counts[number]), int(chunks.firsts[number])
        wanted = min(int(budget * share / max(total, 1) / chunks.steps[number]) + 1, count)
        spread = [n * count // wanted for n in range(wanted)]
        picks = range(wanted) if chunks.streamed[number] else spread
        yield share, (batch for n in picks for batch in reader.read(first + n, lambda _: None))


class _Trial:
    """Encodes a part of the sample, and scales what comes of it to the whole input."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self.total = setup, _Estimate()
        self.first: dict[str, Any] | None = None  # the first document
        self.step_counts = np.zeros(setup.tally_shape.counters, np.int64)
        self.encoded, self.seconds = 0, 0.0
        likely_text = int((setup.catalog.sizes * setup.catalog.expansions).sum())
        self._rate = min(_ENCODED / max(min(likely_text, _READ), 1), 1)
        for share, batches in _sample(setup):
            self._try_input(share, batches)

    def _try_input(self, share: float, batches: Iterator[Batch]) -> None:
        found, on_disk, read = _Estimate(), 0, 0
        for batch in batches:
            is_due = not self.first or found.text_bytes <= self._rate * read
            if len(batch) and is_due:
                found.text_bytes += batch.text_bytes
                found.count(self._encode(batch), len(self._setup.settings.options.counted_keys))
            on_disk += batch.cost
            read += batch.text_bytes
        self.encoded += found.text_bytes
        from_encoded_to_read = read / max(found.text_bytes, 1)
        from_read_to_all = share / max(on_disk, 1)
        self.total.add(found, from_encoded_to_read * from_read_to_all)

    def _encode(self, batch: Batch) -> Outcome:
        recipe, began = self._setup.recipe, time.monotonic()
        outcome = recipe.apply(batch, skip_errors=self._setup.settings.options.on_error == "skip")
        self.seconds += time.monotonic() - began
        self.step_counts += np.array(outcome.counts, np.int64)
        for key in outcome.keys:
            if not self.first and key.fates.kept.any():
                ids = key.documents.take(np.flatnonzero(key.fates.kept)[:1])["tokens"].tolist()
                text = recipe.encoder.tokenizer.decode(ids)
                self.first = {"input": batch.input.path, "ids": ids, "text": text}
        return outcome


def _estimate(setup: Setup) -> Summary:
    options, started = setup.settings.options, time.monotonic()
    trial = _Trial(setup)
    if trial.encoded:
        for complaint in complaints(setup, trial.step_counts, "record of the sample"):
            log.warning("%s", complaint)
    taken = _Estimate()
    records = trial.total.records / len(options.counted_keys)
    by_count = min((options.count or np.inf) / max(records, 1), 1)
    budget, sizes = options.max_tokens or np.inf, trial.total.by_dataset.values()
    within_budget = sum(min(by_count * size, budget) for size in sizes)  # it holds for each dataset
    taken.add(trial.total, within_budget / sum(sizes) if any(sizes) else by_count)
    documents = taken.documents + taken.held_out
    extent = Extent(documents, documents, taken.all_tokens)
    disk = sum(file.size(extent, setup.recipe.dtype) for file in setup.settings.files)
    to_encode = (trial.total if options.reorders else taken).text_bytes
    return Summary(
        records=taken.records,
        documents=taken.documents,
        tokens=taken.tokens,
        held_out=taken.held_out,
        skipped=dict(+taken.skipped),
        repaired=0,
        datasets=[],
        engine=setup.recipe.encoder.engine,
        seconds={"total": time.monotonic() - started},
        already_complete=False,
        findings=findings(setup, trial.step_counts),
        preview={
            "files": [item.path for item in setup.catalog],
            "left_out": setup.catalog.left_out,
            "first": trial.first,
            "bytes_per_token": taken.kept_bytes / max(taken.all_tokens, 1),
            "disk": disk + ORIGIN.itemsize * documents,
            "core_seconds": trial.seconds / max(trial.encoded, 1) * to_encode,
        },
    )


def preview(comm: Communicator, settings: EncodeSettings) -> Summary:
    """Collective."""
    if settings.from_stdin:
        raise UsageError("--dry-run would use up standard input. Give it a file.")
    setup = set_up(comm, settings)
    if settings.options.append:
        setup = for_append(comm, setup)
    with lines_placed(comm):
        return on_root(comm, "sample", lambda: _estimate(setup))
