"""One rank's work on its chunks: records in; documents, skipped records and a tally out.

What a chunk stores counts from the chunk's own start, and names no other input. So it is still
right after a change to any other part of the corpus.
"""

import json
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from typing import Any, Protocol

import numpy as np

from dist_prep.arrays import Array, Bytes
from dist_prep.cluster.phase import Phase
from dist_prep.cluster.sharing import Sharing, Tasks
from dist_prep.inputs.batch import Batch
from dist_prep.inputs.readers.jsonl import lines_placed
from dist_prep.jobs.encode.chunks.counts import Tally
from dist_prep.jobs.encode.chunks.destinations import Sorted, by_destination
from dist_prep.jobs.encode.chunks.funnel import ChunkNote
from dist_prep.jobs.encode.chunks.indexes import index_entries
from dist_prep.jobs.encode.chunks.partition_values import ValueWatch
from dist_prep.jobs.encode.prepare.plan import Plan
from dist_prep.jobs.encode.prepare.setup import Setup
from dist_prep.jobs.encode.prepare.unseen_fields import MappedFieldWatch
from dist_prep.jobs.encode.resume.map_versions import MapNotes
from dist_prep.output.skip_list import Skip, entry_end
from dist_prep.output.work_folder import Workspace
from dist_prep.recipe.outcome import Outcome
from dist_prep.recipe.quality.masking import masker_for


class Sink(Protocol):
    """Where chunks go: into parts, or straight into shards."""

    def deal(self, missing: Array, busy: Array, rank: int) -> Tasks:
        """A rank's first share of the runs `missing`. `busy` weighs each rank's other work."""

    def chunks_of(self, task: int) -> Iterable[int]: ...
    def add_documents(self, batch: Sorted) -> None: ...
    def add_skips(self, key: int, skips: list[Skip]) -> None: ...
    def add_index_entries(self, entries: list[Bytes]) -> None: ...

    def commit(self, chunk: int, tally: Tally, note: dict[str, Any]) -> None:
        """All that was added since the last commit is this chunk's. The note is for the funnel."""

    def finish_writing(self) -> None: ...


def _store(
    setup: Setup, batch: Batch, outcome: Outcome, tally: Tally, sink: Sink, watch: ValueWatch
) -> None:
    lines = batch.lines - batch.start.lines
    records = batch.records - batch.start.records if setup.settings.exchanges else None
    tally.of_steps[:] += np.array(outcome.counts, np.int64)
    tally.unaligned += outcome.unaligned
    for key, made in enumerate(outcome.keys):
        documents, fates = made.documents.having(line=lines, record=records), made.fates
        targets = setup.settings.targets_of(key)
        in_order = by_destination(targets, documents, fates.kept, outcome)
        for partition in filter(None, in_order.partitions):
            watch.see(partition)
        sink.add_documents(in_order)
        counts = tally.key(key)
        counts.records += len(batch)
        counts.repaired += made.repaired
        for reason, places in fates.places:
            counts.drop(reason, len(places))
        if fates.faults or fates.matches:
            masked = masker_for(setup.settings.options.hidden_kinds).value
            ends = {
                at: entry_end(bad.reason.label, masked(bad.cause))
                for at, bad in fates.faults.items()
            }
            for at, (reason, cause, details) in fates.matches.items():
                ends[at] = entry_end(reason.label, cause, json.dumps(details))
            numbers = lines.tolist()
            sink.add_skips(key, [(numbers[at], end) for at, end in sorted(ends.items())])
            counts.listed += len(ends)


class ChunkEncoding:
    """The phase in which chunks are encoded. It may take them in several waves."""

    def __init__(
        self, work: Workspace, setup: Setup, plan: Plan, sink: Sink, missing: Array
    ) -> None:
        """`missing` are the runs of chunks of all the waves, for the progress."""
        self._work, self._setup, self._plan, self._sink = work, setup, plan, sink
        self._phase = Phase(work.comm, "encode", plan.chunks.size_of(missing))
        self._reader, self._map_notes = plan.reader(), MapNotes(work, setup, plan.chunks)
        self._watch, self._fields = ValueWatch(), MappedFieldWatch(setup, plan.awaited_fields)
        self._is_checking = False

    def encode(
        self,
        wave: Array,
        lines: int | None = None,
        after_batch: Callable[[int], None] = lambda tokens: None,
    ) -> None:
        """Finish the chunks in some runs, or only their first `lines`. Collective.

        One rank on each host checks the engine against the library, and is given less else to do.
        """
        work, recipe, sink, phase = self._work, self._setup.recipe, self._sink, self._phase
        checks_engine = np.array(work.host_leaders) == np.arange(work.comm.size)
        busy = np.where(checks_engine, 0 if self._is_checking else recipe.check_cost, 0)
        sharing = Sharing(work.comm, partial(sink.deal, wave, busy))
        phase.riders = [sharing, self._watch] if self._setup.settings.partitioned else [sharing]
        with lines_placed(work.comm), phase:
            if work.leads_host and not self._is_checking:
                recipe.encoder.start_checking()
            self._is_checking = True
            for chunk in chain.from_iterable(map(sink.chunks_of, sharing.mine(phase))):
                self._encode_chunk(chunk, lines, after_batch)
            sink.finish_writing()

    def _encode_chunk(
        self, chunk: int, lines: int | None, after_batch: Callable[[int], None]
    ) -> None:
        setup, plan, sink, phase = self._setup, self._plan, self._sink, self._phase
        tally, skip_errors = Tally(setup.tally_shape), setup.settings.options.on_error == "skip"
        item = int(plan.chunks.input_of(np.array(chunk)))
        note = ChunkNote(setup, item, chunk - int(plan.chunks.firsts[item]))
        for batch in self._reader.read(chunk, phase.tick):
            tally.opening ^= batch.opening()
            tally.records = batch.end.records - batch.start.records
            tally.lines = batch.end.lines - batch.start.lines
            batch = plan.taken(batch)
            if lines is not None:
                batch = batch.take(batch.lines - batch.start.lines <= lines)
            outcome = setup.recipe.apply(batch, skip_errors=skip_errors)
            _store(setup, batch, outcome, tally, sink, self._watch)
            note.see(batch, outcome)
            self._map_notes.see(outcome.mapped)
            self._fields.see(outcome)
            if plan.indexes[batch.input.number]:
                sink.add_index_entries(index_entries(batch))
            tokens = sum(len(key.documents["tokens"]) for key in outcome.keys)
            phase.count(len(batch), tokens)
            after_batch(tokens)
        if plan.reads_all:
            tally.checksum = self._reader.checksum(chunk, phase.tick)
        self._map_notes.before_finishing(chunk)
        sink.commit(chunk, tally, note.reasons)
