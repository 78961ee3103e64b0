"""From the chunks in parts to staged datasets: in input order, or through the exchange.

Here a chunk's own numbers become lines of its input and positions in the output.
"""

import json
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase
from dist_prep.cluster.scattered import runs_of, sums_before
from dist_prep.cluster.shared import write_shared
from dist_prep.formats import documents
from dist_prep.formats.documents import HEADER_BYTES, Documents, Extent, join_documents
from dist_prep.formats.items import ITEM_COST, Items
from dist_prep.formats.ragged import edges
from dist_prep.jobs.encode.parts import Held, Parts
from dist_prep.jobs.encode.plan import Plan, record_order
from dist_prep.jobs.encode.setup import Setup
from dist_prep.jobs.encode.tally import SPLITS, skip_lines, stream_of, total_of
from dist_prep.jobs.exchange import Bucket, reorder
from dist_prep.jobs.output.parallel_merge import Run, Stored, merge_runs
from dist_prep.jobs.output.publishing import SKIPPED
from dist_prep.jobs.output.shards import by_shard, write_shards
from dist_prep.jobs.output.workspace import Workspace
from dist_prep.storage.files import Write, write_file

log = logging.getLogger(__name__)

_JOINED_TOKENS = 1 << 18  # the documents of small chunks are written together


@dataclass(frozen=True)
class Finished:
    """This rank's chunks, once every chunk is done."""

    parts: Parts
    held: Held
    total: Any  # the tally of all ranks' chunks
    inputs: Array  # for each chunk: its input,
    lines: Array  # the lines of that input before it,
    records: Array  # and the records of all inputs before it
    size: int  # of all ranks' chunks, on disk

    def documents(self, start: int, stop: int, stream: int) -> Iterator[Documents]:
        """Those of some of these chunks, with their true input, line and record."""
        waiting, tokens = [], 0
        for at in range(start, stop):
            for payload in self.parts.read(self.held.places[at], stream):
                batch = documents.unpack(payload)
                true = {"input": np.full(len(batch), self.inputs[at], "<u4")}
                for name, before in ("line", self.lines), ("record", self.records):
                    if name in batch.columns:
                        true[name] = batch[name] + before[at]
                waiting.append(batch.having(**true))
                if (tokens := tokens + len(batch["tokens"]) + len(batch)) >= _JOINED_TOKENS:
                    yield join_documents(waiting)
                    waiting, tokens = [], 0
        if waiting:
            yield join_documents(waiting)


def place_chunks(comm: Communicator, plan: Plan, parts: Parts) -> Finished:
    """Collective."""
    held = parts.held()
    spans = np.column_stack([held.tallies["records"], held.tallies["lines"]])
    records, lines = sums_before(comm, held.chunks, spans).T
    inputs, earlier = plan.chunks.input_of(held.chunks), np.zeros(len(plan.chunks.sizes), np.int64)
    leading = held.chunks == plan.chunks.firsts[inputs]
    earlier[inputs[leading]] = lines[leading]
    lines = lines - comm.reduce(earlier)[inputs]
    size = plan.chunks.size_of(np.array([[0, comm.reduce([len(held.chunks)])[0]]]))
    return Finished(parts, held, total_of(comm, held.tallies), inputs, lines, records, size)


def _runs_in_order(comm: Communicator, done: Finished, key: int, split: str) -> list[Run]:
    sizes, stream = done.held.tallies["keys"][split][:, key], stream_of(key, split)
    starts = sums_before(comm, done.held.chunks, sizes)
    return [
        Run(
            Extent(*starts[start].tolist()),
            Extent(*sizes[start:stop].sum(axis=0).tolist()),
            partial(done.documents, start, stop, stream),
        )
        for start, stop in runs_of(done.held.chunks)
    ]


def _shard_positions(setup: Setup, done: Finished, key: int) -> int:
    """How many positions a shard covers, so that there is one for each --shard-input."""
    if not (size := setup.settings.shard_input):
        return 1
    return max(-(-int(done.total["keys"][key]["records"]) // max(-(-done.size // size), 1)), 1)


@contextmanager
def _runs_reordered(
    work: Workspace, setup: Setup, done: Finished, key: int, split: str
) -> Iterator[list[Run]]:
    """The documents' "record" becomes their position."""
    comm, total = work.comm, Extent(*done.total["keys"][key][split].tolist())
    phase = Phase(comm, "shuffle", total.tokens * setup.recipe.dtype.itemsize)
    order = record_order(setup.settings.options, int(done.total["records"]))

    def source() -> Iterator[Items]:
        for batch in done.documents(0, len(done.inputs), stream_of(key, split)):
            data, sizes = documents.pack_each(batch.having(record=None))
            yield Items(order(batch["record"]), edges(sizes)[:-1], sizes, data)
            phase.tick(batch["tokens"].nbytes)

    def read(bucket: Bucket) -> Iterator[Documents]:
        for some in bucket.read():
            yield documents.unpack(some.data, some.starts).having(record=some.positions)

    buckets = reorder(
        phase,
        source(),
        positions=int(done.total["keys"][key]["records"]),
        cost=phase.total + 4 * total.sequences + (ITEM_COST + 2 * HEADER_BYTES) * total.documents,
        grain=_shard_positions(setup, done, key),
        memory=setup.settings.memory,
        folder=work.spill_folder(),
        measure=lambda some: documents.packed_extent(some.data, some.starts),
    )
    bounds = edges(np.array([bucket.measured for bucket in buckets], np.int64).reshape(-1, 3))
    bounds += comm.exclusive_sum(bounds[-1])
    yield [
        Run(Extent(*start.tolist()), Extent(*bucket.measured.tolist()), partial(read, bucket))
        for start, bucket in zip(bounds, buckets, strict=False)
    ]
    with Phase(comm, "merge"):
        for bucket in buckets:
            bucket.discard()


def _stage_skips(work: Workspace, setup: Setup, done: Finished, key: int) -> None:
    name = setup.recipe.keys[key]
    path = work.staged(setup.settings.prefixes[name] + SKIPPED)
    listing = np.flatnonzero(done.held.tallies["keys"]["listed"][:, key]).tolist()

    def texts(at: int) -> Iterator[bytes]:
        item, before = setup.catalog.name(int(done.inputs[at])), int(done.lines[at])
        for payload in done.parts.read(done.held.places[at], stream_of(key, "skips")):
            yield skip_lines(json.loads(payload.tobytes()), item, before, name)

    def pieces() -> Iterator[Write]:
        for at in listing:
            offset = int(starts[at, 0])
            for text in texts(at):
                yield path, offset, text
                offset += len(text)

    sizes = np.zeros((len(done.inputs), 1), np.int64)
    with Phase(work.comm, "merge") as phase:
        if work.comm.rank == 0:
            write_file(path)
        for at in listing:
            sizes[at] = sum(map(len, texts(at)))
            phase.tick()
    starts = sums_before(work.comm, done.held.chunks, sizes)
    write_shared(phase, pieces(), serial=work.serial or work.remote)


def _stored(
    work: Workspace, setup: Setup, prefix: str, runs: list[Run], total: Extent, step: int
) -> Stored:
    s, dtype, first = setup.settings, setup.recipe.dtype, setup.first_shard(prefix)
    if not s.shard_input:
        return merge_runs(work, prefix, runs.copy, total, dtype, s.shard_size, s.files)
    batches = (batch for run in runs for _, batch in run.batches())
    numbered = (
        each for batch in batches for each in by_shard(batch, first + batch["record"] // step)
    )
    phase = Phase(work.comm, "write", total.tokens * dtype.itemsize)
    return Stored(write_shards(work, phase, prefix, numbered, dtype, s.files), "")


def store_datasets(work: Workspace, setup: Setup, done: Finished) -> dict[str, Stored]:
    """Write all but the manifests. Collective."""
    comm, s, stored = work.comm, setup.settings, {}
    for key, name in enumerate(setup.recipe.keys):
        tally, step = done.total["keys"][key], _shard_positions(setup, done, key)
        for split, prefix in zip(SPLITS, s.splits(name), strict=False):
            if not (total := Extent(*tally[split].tolist())).tokens:
                continue  # Megatron cannot open an empty pair
            with ExitStack() as stack:
                if s.exchanges:
                    runs = stack.enter_context(_runs_reordered(work, setup, done, key, split))
                else:
                    runs = _runs_in_order(comm, done, key, split)
                stored[prefix] = _stored(work, setup, prefix, runs, total, step)
        if tally["listed"]:
            _stage_skips(work, setup, done, key)
    done.parts.close()
    return stored
