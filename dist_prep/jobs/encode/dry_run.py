"""`--dry-run`: what a run would make, estimated from a sample. It writes nothing.

Some of the input is read, to learn how much text its bytes hold. A part of that is encoded.
"""

import logging
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Tick, on_root
from dist_prep.errors import UsageError
from dist_prep.formats.ragged import edges
from dist_prep.inputs.batch import Batch, LineBatch
from dist_prep.inputs.chunks import ChunkReader, chunks_of
from dist_prep.inputs.readers.jsonl import lines_placed
from dist_prep.jobs.encode.appending import for_append
from dist_prep.jobs.encode.checks import unseen_field
from dist_prep.jobs.encode.job import Summary
from dist_prep.jobs.encode.settings import EncodeSettings
from dist_prep.jobs.encode.setup import Setup, set_up

log = logging.getLogger(__name__)
_FILES, _READ, _ENCODED = 64, 768 << 20, 96 << 20  # the last two in bytes of text


def _weight(batch: Batch) -> int:
    if isinstance(batch, LineBatch):
        return int((batch.stops - batch.starts).sum())
    return int(batch.rows.nbytes) if hasattr(batch, "rows") else batch.cost


def _sample(setup: Setup, tick: Tick) -> Iterator[tuple[int, float, Iterator[Batch]]]:
    """For some inputs: its number, the bytes on disk that it stands for, and some batches."""
    catalog, reading = setup.catalog, setup.settings.reading
    chunks, starts = chunks_of(catalog, catalog.sizes), edges(catalog.sizes)
    if starts[-1] <= _READ or len(catalog) <= _FILES:
        numbers, shares = np.arange(len(catalog)), catalog.sizes.astype(float)
    else:
        marks = (np.arange(_FILES) + 0.5) * starts[-1] / _FILES
        numbers, hits = np.unique(starts.searchsorted(marks, "right") - 1, return_counts=True)
        shares = hits * starts[-1] / _FILES
    budget, read = _READ >> 3 * catalog.remote, ChunkReader(catalog, chunks, reading, {}).read
    for number, share in zip(numbers.tolist(), shares.tolist(), strict=True):
        count, first = int(chunks.counts[number]), int(chunks.firsts[number])
        wanted = min(int(budget * share / max(starts[-1], 1) / chunks.steps[number]) + 1, count)
        picks = (
            range(wanted)
            if chunks.streamed[number]
            else [n * count // wanted for n in range(wanted)]
        )
        yield number, share, (batch for n in picks for batch in read(first + n, tick))


def _estimate(setup: Setup) -> Summary:
    s, recipe, catalog, started = setup.settings, setup.recipe, setup.catalog, time.monotonic()
    total, first, encoded, busy = Counter[str](), None, 0, 0.0
    rate = min(_ENCODED / max(min(int((catalog.sizes * catalog.expansions).sum()), _READ), 1), 1)
    seen = np.zeros(len(recipe.where.fields) if recipe.where else 0, np.int64)
    for _, share, batches in _sample(setup, lambda _: None):
        found, cost, read, taken = Counter[str](), 0, 0, 0
        for batch in batches:
            cost, read = cost + batch.cost, read + (weight := _weight(batch))
            if not len(batch) or (first and taken > rate * (read - weight)):
                continue
            taken, began = taken + weight, time.monotonic()
            for outcome in recipe.apply(batch, skip_errors=s.on_error == "skip"):
                if outcome.seen:
                    seen += outcome.seen
                kept = outcome.kept
                train = kept if outcome.held_out is None else kept & ~outcome.held_out
                sizes = np.diff(outcome.documents.bounds()[2])
                found.update(
                    {
                        "records": len(batch),
                        "documents": int(train.sum()),
                        "tokens": int(sizes[train].sum()),
                    }
                )
                found.update(
                    {"held_out": int((kept & ~train).sum()), "all": int(sizes[kept].sum())}
                )
                found.update({reason.label: len(some) for reason, some in outcome.dropped.items()})
                if not first and kept.any():
                    ids = outcome.documents.take(np.flatnonzero(kept)[:1])["tokens"].tolist()
                    first = {
                        "input": batch.input.path,
                        "ids": ids,
                        "text": recipe.encoder.tokenizer.decode(ids),
                    }
                    began = time.monotonic()  # that may have loaded the library
            busy += time.monotonic() - began
        encoded += taken
        scale = read / max(taken, 1) * share / max(cost, 1)
        total.update(
            {name: round(count * scale) for name, count in (found | {"bytes": taken}).items()}
        )
    if encoded and (fault := unseen_field(setup, seen, "record of the sample")):
        log.warning("%s", fault)
    part = min((s.options.count or np.inf) / max(total["records"], 1), 1)
    part = min((s.options.max_tokens or np.inf) / max(total["tokens"], 1), part)
    counts: dict[str, Any] = {name: round(count * part) for name, count in total.items()}
    text, tokens = counts.pop("bytes", 0), counts.pop("all", 0)
    main = [counts.pop(name, 0) for name in ("records", "documents", "tokens", "held_out")]
    per_document = 32 + 16 * s.options.dedup
    preview = {
        "files": [item.path for item in catalog],
        "left_out": catalog.left_out,
        "first": first,
        "bytes_per_token": text / max(tokens, 1),
        "disk": tokens * (recipe.dtype.itemsize + bool(s.options.train_on))
        + per_document * (main[1] + main[3]),
        "core_seconds": busy / max(encoded, 1) * (total["bytes"] if s.options.reorders else text),
    }
    skipped, seconds = {n: c for n, c in counts.items() if c}, {"total": time.monotonic() - started}
    return Summary(
        main[0],
        main[1],
        main[2],
        main[3],
        skipped,
        0,
        [],
        recipe.encoder.engine,
        seconds,
        False,
        preview,
    )


def preview(comm: Communicator, settings: EncodeSettings) -> Summary:
    """Collective."""
    if settings.from_stdin:
        raise UsageError("--dry-run would use up standard input. Give it a file.")
    setup = set_up(comm, settings)
    setup = for_append(comm, setup) if settings.append else setup
    with lines_placed(comm):
        return on_root(comm, "sample", lambda: _estimate(setup))
