"""One rank's work on its chunks: records in, frames of documents and a tally out.

What a chunk stores counts from the chunk's own start, and names no other input.
"""

import json
from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np

from dist_prep.arrays import Array, Bytes, DType
from dist_prep.cluster.phase import Phase
from dist_prep.formats.documents import Documents
from dist_prep.inputs.batch import Batch
from dist_prep.inputs.readers.jsonl import lines_placed
from dist_prep.jobs.encode.indexes import index_entries
from dist_prep.jobs.encode.map_files import MapNotes
from dist_prep.jobs.encode.plan import Plan
from dist_prep.jobs.encode.setup import Setup
from dist_prep.jobs.encode.tally import INDEX_STREAM, stream_of
from dist_prep.jobs.output.workspace import Workspace
from dist_prep.recipe.recipe import Outcome, count_unaligned


class Sink(Protocol):
    """Where chunks go: into parts, or straight into shards."""

    tally_type: DType

    def deal(self, missing: Array, busy: Array) -> Iterable[int]:
        """This rank's chunks among the runs `missing`."""

    def add_documents(self, stream: int, batch: Documents) -> None: ...
    def add(self, stream: int, payload: list[Bytes]) -> None: ...
    def commit(self, chunk: int, tally: Any) -> None: ...
    def finish_writing(self) -> None: ...


def _store(
    outcome: Outcome, batch: Batch, key: int, tally: Any, parts: Sink, numbered: bool
) -> None:
    lines, kept = batch.lines - batch.start.lines, outcome.kept
    records = batch.records - batch.start.records if numbered else None
    made = outcome.documents.having(line=lines, record=records)
    out = outcome.held_out
    splits = {"train": kept} if out is None else {"train": kept & ~out, "valid": kept & out}
    for split, chosen in splits.items():
        if chosen.any():
            some = made if chosen.all() else made.take(chosen)
            tally[split] += some.extent
            parts.add_documents(stream_of(key, split), some)
    tally["records"] += len(batch)
    tally["repaired"] += outcome.repaired
    for reason, places in outcome.dropped.items():
        tally["dropped"][reason.label] += len(places)
    if faults := outcome.faults:
        entries = [
            (int(lines[at]), each.reason.label, each.cause) for at, each in sorted(faults.items())
        ]
        tally["listed"] += len(entries)
        parts.add(stream_of(key, "skips"), [json.dumps(entries).encode()])


def tokenize(
    work: Workspace, setup: Setup, plan: Plan, parts: Sink, missing: Array, lines: int | None = None
) -> None:
    """Finish the chunks in the runs `missing`, or only their first `lines`. Collective.

    One rank on each host checks the engine against the library, and is given less else to do.
    """
    comm, encoder = work.comm, setup.recipe.encoder
    busy = (np.array(work.host_leaders) == np.arange(comm.size)) * setup.recipe.check_cost
    phase, reader = Phase(comm, "encode", plan.chunks.size_of(missing)), plan.reader()
    map_notes = MapNotes(work, setup)
    skip_errors, numbered = setup.settings.on_error == "skip", setup.settings.exchanges
    with lines_placed(comm), phase:
        if work.leads_host:
            encoder.start_checking()
        for chunk in parts.deal(missing, busy):
            tally = np.zeros(1, parts.tally_type)[0]
            for batch in reader.read(chunk, phase.tick):
                tally["opening"] ^= batch.opening()
                batch = plan.taken(batch)
                if lines is not None:
                    batch = batch.take(batch.lines - batch.start.lines <= lines)
                outcomes = setup.recipe.apply(batch, skip_errors=skip_errors)
                if outcomes[0].seen:
                    tally["seen"] += outcomes[0].seen
                tally["unaligned"] += count_unaligned(outcomes)
                phase.count(len(batch), sum(len(each.documents["tokens"]) for each in outcomes))
                for key, outcome in enumerate(outcomes):
                    _store(outcome, batch, key, tally["keys"][key], parts, numbered)
                if plan.indexes[batch.input.number]:
                    parts.add(INDEX_STREAM, index_entries(batch))
                tally["records"] = batch.end.records - batch.start.records
                tally["lines"] = batch.end.lines - batch.start.lines
            if plan.reads_all:
                tally["checksum"] = reader.checksum(chunk, phase.tick)
            map_notes.update()
            parts.commit(chunk, tally)
        parts.finish_writing()
