"""The chunks in parts, once all are done. Here a chunk's own numbers become its input's lines."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.scattered import sums_before
from dist_prep.formats import documents
from dist_prep.formats.documents import Documents, join_documents
from dist_prep.jobs.encode.parts import Held, Parts
from dist_prep.jobs.encode.plan import Plan
from dist_prep.jobs.encode.same_inputs import Contents
from dist_prep.jobs.encode.tally import total_of
from dist_prep.storage.files import File

_JOINED_TOKENS = 1 << 18  # the documents of small chunks are written together
# A duplicate: its place among its chunk's documents, its sequences and tokens, and its original.
VERDICT = np.dtype(
    [
        ("place", "<i8"),
        ("line", "<i8"),
        ("size", "<i4", (2,)),
        ("first_input", "<i8"),
        ("first_line", "<i8"),
    ]
)


class Verdicts(NamedTuple):
    file: File
    edges: Array  # of this rank's chunks

    def of(self, at: int) -> Array:
        start, stop = self.edges[at : at + 2].tolist()
        return self.file.read_array(
            start * VERDICT.itemsize, (stop - start) * VERDICT.itemsize, "u1"
        ).view(VERDICT)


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
    duplicates: dict[int, Verdicts] = field(default_factory=dict)  # by stream

    def contents(self) -> Iterator[tuple[int, Contents]]:
        """What these chunks tell of their inputs."""
        tallies = self.held.tallies
        found = map(Contents, tallies["checksum"].tolist(), tallies["opening"].tolist())
        return zip(self.inputs.tolist(), found, strict=True)

    def documents(self, start: int, stop: int, stream: int) -> Iterator[Documents]:
        """Those of some of these chunks, with their true input, line and record."""
        waiting, tokens = [], 0
        for at in range(start, stop):
            gone = self.duplicates[stream].of(at)["place"] if self.duplicates else np.zeros(0, int)
            for payload in self.parts.read(self.held.places[at], stream):
                batch = documents.unpack(payload)
                if len(gone):
                    kept = np.ones(len(batch), bool)
                    kept[gone[gone < len(batch)]] = False
                    batch, gone = batch.take(kept), gone[gone >= len(kept)] - len(kept)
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
