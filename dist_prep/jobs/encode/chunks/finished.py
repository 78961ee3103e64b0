"""The chunks in parts, once all are done. Here a chunk's own numbers become its input's lines."""

import heapq
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, pairwise
from typing import Any

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.scattered import runs_of, sums_before
from dist_prep.columns.documents import Documents, Extent, Per
from dist_prep.columns.ragged import RisingNumbers, edges, spans_up_to
from dist_prep.inputs.catalog import Catalog
from dist_prep.inputs.parents import Parents
from dist_prep.jobs.encode.chunks.counts import Totals
from dist_prep.jobs.encode.chunks.destinations import Target
from dist_prep.jobs.encode.prepare.plan import Plan
from dist_prep.jobs.encode.prepare.same_inputs import Contents
from dist_prep.jobs.encode.prepare.setup import Setup
from dist_prep.jobs.encode.resume.parts import Detail, Held, Parts, Sizes
from dist_prep.jobs.encode.verdicts import Verdicts
from dist_prep.output.shared_files import Run
from dist_prep.output.skip_list import Entries, Skip, skip_lines

_JOINED_SIZE = 1 << 20  # in tokens and bytes of fields: small chunks are written together
_SKIPS_AT_ONCE = 4096  # of which one chunk may have hundreds of thousands


def _without(batches: Iterator[Documents], gone: Iterator[Array]) -> Iterator[Documents]:
    """`gone` gives rising places among all the documents of the batches."""
    places, first = RisingNumbers(gone), 0
    for batch in batches:
        kept = np.ones(len(batch), bool)
        kept[places.take_below(first + len(batch)) - first] = False
        first += len(batch)
        yield batch if kept.all() else batch.take(kept)


@dataclass(frozen=True)
class Finished:
    """This rank's chunks. A chunk is given by its place `at` among them."""

    parts: Parts
    held: Held
    totals: Totals  # of all ranks' chunks
    inputs: Array  # for each chunk: its input,
    lines: Array  # the lines of that input before it,
    records: Array  # and the records of all inputs before it
    size: int  # of all ranks' chunks, on disk
    catalog: Catalog
    parents: Parents | None
    verdicts: dict[Target, Verdicts] = field(default_factory=dict)
    differing_fields: set[str] = field(default_factory=set)  # within the groups that it has joined

    def contents(self) -> Iterator[tuple[int, Contents]]:
        """What these chunks tell of their inputs."""
        tallies = self.held.tallies
        found = map(Contents, tallies.checksum.tolist(), tallies.opening.tolist())
        return zip(self.inputs.tolist(), found, strict=True)

    def _read(self, frames: Sizes, detail: Detail) -> Documents:
        """Until `_placed`, the column "input" has each document's chunk, so that drops keep it."""
        batch = self.parts.documents(self.held, frames, detail)
        return batch.having(input=np.repeat(frames.places, frames.extents[:, Per.DOCUMENT]))

    def _placed(self, batch: Documents, as_read: bool) -> Documents:
        chunks = batch["input"]
        inputs, lines = self.inputs[chunks].astype("<u4"), batch["line"] + self.lines[chunks]
        if self.parents and not as_read:  # a shard and a place there become the first source's
            for span in pairwise(edges(np.unique(chunks, return_counts=True)[1]).tolist()):
                some, shard = slice(*span), self.catalog[int(inputs[span[0]])].path
                origins = self.parents.origins(shard, lines[some])
                inputs[some], lines[some] = origins["input"], origins["line"]
        records = batch["record"] + self.records[chunks] if "record" in batch.columns else None
        return batch.having(input=inputs, line=lines, record=records)

    def documents(
        self,
        target: Target,
        start: int = 0,
        stop: int | None = None,
        detail: Detail = Detail.WHOLE,
        *,
        as_read: bool = False,
    ) -> Iterator[Documents]:
        """A target's documents in some of these chunks, with their true input, line and record.

        With `as_read`, a child's documents have their places in its parents, and not their origins.
        """
        frames = self.held.sizes.frames_of(target, range(len(self.inputs))[start:stop])
        spans = spans_up_to(edges(frames.extents.sum(axis=1)), _JOINED_SIZE)
        batches: Iterator[Documents] = (self._read(frames[a:b], detail) for a, b in spans)
        if verdicts := self.verdicts.get(target):
            chunks, firsts = np.unique(frames.places, return_index=True)
            before = edges(frames.extents[:, Per.DOCUMENT])[firsts]
            gone = (verdicts.of(at)["place"] + n for at, n in zip(chunks, before, strict=True))
            batches = _without(batches, gone)
        return (self._placed(batch, as_read) for batch in batches)

    def runs(self, comm: Communicator, target: Target, written_early: int = 0) -> list[Run]:
        """A target's documents. The first `written_early` chunks give no tokens. Collective."""
        chunks, sizes = self.held.chunks, self.held.sizes.of(target)
        starts = sums_before(comm, chunks, sizes)
        is_written = chunks < written_early
        with_gap = np.where(is_written, chunks, chunks + 1)  # ends a run where those chunks end
        details = [Detail.NO_TOKENS if each else Detail.WHOLE for each in is_written]
        return [
            Run(
                Extent(*starts[start].tolist()),
                Extent(*sizes[start:stop].sum(axis=0).tolist()),
                partial(self.documents, target, start, stop, details[start]),
            )
            for start, stop in runs_of(with_gap)
        ]

    def notes(self) -> Iterator[tuple[int, int, dict[str, Any]]]:
        """For the funnel: each chunk's input, the lines before it, and its note."""
        return zip(
            self.inputs.tolist(),
            self.lines.tolist(),
            map(self.parts.note, self.held.places),
            strict=True,
        )

    def skips(self, setup: Setup, key: int) -> Entries:
        """This rank's share of one key's skipped records: the bad ones, and those of verdicts."""
        listed, name = self.held.tallies.key(key).listed, setup.settings.options.keys[key]
        verdicts = [each for target, each in self.verdicts.items() if target.key == key]

        def bad(at: int) -> Iterator[Skip]:
            for payload in self.parts.skips(self.held.places[at], key):
                yield from map(tuple, json.loads(payload.tobytes()))

        def lines(at: int) -> Iterator[bytes]:
            if not listed[at]:
                return
            item, before = setup.catalog.name(int(self.inputs[at])), int(self.lines[at])
            skips = heapq.merge(bad(at), *(each.skips(at, before) for each in verdicts))
            if self.parents:
                for line, end in skips:
                    source, line = setup.origin_of(int(self.inputs[at]), before + line)
                    yield skip_lines([(line, end)], source, 0, name)
            while text := skip_lines(islice(skips, _SKIPS_AT_ONCE), item, before, name):
                yield text

        return Entries(self.held.chunks, lines)


def totals_of(comm: Communicator, held: Held, targets: list[Target]) -> Totals:
    """Collective."""
    sizes = comm.reduce(held.sizes.by_target(targets)).tolist()
    return Totals(held.tallies.total(comm), [Extent(*each) for each in sizes])


def place_chunks(comm: Communicator, setup: Setup, plan: Plan, parts: Parts) -> Finished:
    """Collective."""
    held, chunks = parts.held(), plan.chunks
    spans = np.column_stack([held.tallies.records, held.tallies.lines])
    records, lines = sums_before(comm, held.chunks, spans).T
    inputs = chunks.input_of(held.chunks)
    # Whoever holds an input's first chunk knows how many lines the earlier inputs have.
    is_first = held.chunks == chunks.firsts[inputs]
    earlier_lines = np.zeros(len(chunks.sizes), np.int64)
    earlier_lines[inputs[is_first]] = lines[is_first]
    lines = lines - comm.reduce(earlier_lines)[inputs]
    (count,) = comm.reduce([len(held.chunks)])
    totals = totals_of(comm, held, setup.settings.targets)
    return Finished(
        parts,
        held,
        totals,
        inputs,
        lines,
        records,
        chunks.size_of(np.array([[0, count]])),
        plan.catalog,
        setup.settings.parents,
    )
