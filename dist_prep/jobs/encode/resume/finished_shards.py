"""Writes each shard straight to its file, so that no merge is needed.

A *unit* is the run of chunks that makes one shard of each dataset, and one rank does all of it.
Once its shards are in place, a small note in the work folder says so, and a later run keeps them.
Like a chunk, a unit counts its inputs, and the lines of its first input, from its own start.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dist_prep.arrays import Array, Bytes
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.cluster.sharing import Tasks
from dist_prep.columns.documents import Extent, total_extent
from dist_prep.columns.ragged import edges
from dist_prep.datasets.manifest import Shard
from dist_prep.errors import DistPrepError
from dist_prep.jobs.encode.chunks.counts import Tally, Totals
from dist_prep.jobs.encode.chunks.destinations import Sorted, Target
from dist_prep.jobs.encode.chunks.funnel import PlacedNote
from dist_prep.jobs.encode.prepare import identity
from dist_prep.jobs.encode.prepare.plan import Plan
from dist_prep.jobs.encode.prepare.same_inputs import Contents, added_up
from dist_prep.jobs.encode.prepare.setup import Setup
from dist_prep.jobs.encode.resume.note import update_note
from dist_prep.output.notes import digest, read_checked, write_checked
from dist_prep.output.skip_list import Entries, Skip, skip_lines
from dist_prep.output.whole_shards import ShardWriter
from dist_prep.output.work_folder import Workspace
from dist_prep.storage import store
from dist_prep.storage.signed import signed
from dist_prep.storage.stored_json import stated


@dataclass(frozen=True)
class _Unit:
    """A finished unit. Its note holds the same, and also its skipped records."""

    tally: Tally
    lines: int  # read from its last input
    shards: dict[int, Shard]  # by target
    contents: dict[int, Contents]  # by input


class _Underway:
    """The unit that this rank is writing."""

    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self.input = 0
        self.lines = 0  # of that input, before the current chunk
        self.writers: dict[Target, ShardWriter] = {}
        self.skips: list[tuple[int, int, int, list[Skip]]] = []  # key, input, lines before, entries
        self.contents: list[tuple[int, Contents]] = []
        self.funnel: list[PlacedNote] = []


class DirectShards:
    def __init__(self, work: Workspace, setup: Setup, plan: Plan) -> None:
        self._work, self._setup, self._plan = work, setup, plan
        self._job = identity.chunk_key(setup).hex()
        self._edges = plan.chunks.shard_edges(setup.settings.options.shard_input or 0)
        self._done: dict[int, _Unit] = {}  # by this rank, or taken over by it
        self._now = _Underway(Tally(setup.tally_shape))
        self._lines_before: list[int] = []  # for each unit, those of its first input
        self.units = len(self._edges) - 1

    def _inputs(self, unit: int) -> tuple[int, int]:
        """Its first and its last."""
        first, last = self._plan.chunks.input_of(self._edges[unit : unit + 2] - [0, 1]).tolist()
        return first, last

    def _note(self, unit: int) -> str:
        """The note's path, which depends on all that decides the unit's shards."""
        plan, (first, last) = self._plan, self._inputs(unit)
        pieces = self._edges[unit : unit + 2] - plan.chunks.firsts[first]
        numbers = [unit + self._setup.first_shard(each) for each in self._setup.settings.datasets]
        key = digest(self._job, plan.keys[first : last + 1].tolist(), pieces.tolist(), numbers)
        return os.path.join(self._work.shared, signed("shard-" + key.hex()))

    def _is_in_place(self, target: Target, shard: Shard) -> bool:
        name = target.prefix + shard.suffix
        for file in self._setup.settings.files:
            found = store.find(file.path(name))
            if not found or found.size != file.size(shard.size, self._setup.recipe.dtype):
                return False
        return store.is_file(name + ".src")

    def _take_over(self, unit: int) -> _Unit | None:
        if not (note := read_checked(self._note(unit))):
            return None
        s, tally = self._setup.settings, Tally(self._setup.tally_shape, note["tally"])
        shards = {target: Shard(**facts) for target, facts in note["shards"]}
        in_place = all(self._is_in_place(s.targets[n], shard) for n, shard in shards.items())
        if not in_place or not tally.is_usable(s.options.on_error):
            return None
        contents = {item: Contents(*each) for item, *each in note["contents"]}
        return _Unit(tally, note["lines"], shards, contents)

    def recover(self) -> Array:
        """Take over the units of earlier runs. Returns the chunks to do, as runs. Collective."""
        work, comm = self._work, self._work.comm
        on_root(comm, "resume", partial(update_note, work, self._setup))
        names = on_root(comm, "resume", lambda: set(store.children(work.shared)))
        is_done = np.zeros(self.units, np.int64)
        with Phase(comm, "resume") as phase:
            noted = [n for n in comm.share(self.units) if os.path.basename(self._note(n)) in names]
            found = store.each(self._take_over, noted, remote=work.remote)
            for number, unit in zip(noted, found, strict=True):
                if unit:
                    self._done[number] = unit
                    is_done[number] = True
                phase.tick()
        left = np.flatnonzero(comm.reduce(is_done) == 0)
        return np.column_stack([self._edges[left], self._edges[left + 1]])

    def deal(self, missing: Array, busy: Array, rank: int) -> Tasks:
        """Each unit goes to the rank in whose even share of the work its middle lies."""
        chunks = self._plan.chunks
        weights = np.diff(np.interp(missing, chunks.firsts, edges(chunks.weights)), axis=1)[:, 0]
        bounds = np.append(0, np.cumsum(weights))
        middles = (bounds[:-1] + bounds[1:]) / 2
        mine = middles * self._work.comm.size // max(bounds[-1], 1) == rank
        firsts = missing[mine, 0]
        entry_costs = chunks.as_tasks(firsts).entry_costs
        return Tasks(self._edges.searchsorted(firsts), weights[mine].astype(np.int64), entry_costs)

    def chunks_of(self, task: int) -> Iterator[int]:
        """A task is a unit. It is finished once its last chunk has been."""
        start, stop = self._edges[task : task + 2].tolist()
        now = self._now = _Underway(Tally(self._setup.tally_shape))
        inputs = self._plan.chunks.input_of(np.arange(start, stop))
        for chunk, item in enumerate((inputs - inputs[0]).tolist(), start):
            if item != now.input:
                now.input, now.lines = item, 0
            yield chunk
        self._finish(task)

    def add_documents(self, batch: Sorted) -> None:
        now, setup, documents = self._now, self._setup, batch.documents
        inputs = np.full(len(documents), now.input, "<u4")
        documents = documents.having(input=inputs, line=documents["line"] + now.lines)
        for target, some in zip(batch.targets, documents.cut(batch.cuts), strict=True):
            if target not in now.writers:
                now.writers[target] = ShardWriter(
                    self._work, setup.recipe.dtype, setup.settings.files
                )
            now.writers[target].add(some)

    def add_skips(self, key: int, skips: list[Skip]) -> None:
        self._now.skips.append((key, self._now.input, self._now.lines, skips))

    def add_index_entries(self, entries: list[Bytes]) -> None:
        raise AssertionError("a plan for whole shards makes no indexes")

    def commit(self, chunk: int, tally: Tally, note: dict[str, Any]) -> None:
        now = self._now
        now.funnel.append((now.input, now.lines, note))
        now.tally.numbers += tally.numbers
        now.lines += int(tally.lines)
        now.contents.append((now.input, Contents(int(tally.checksum), int(tally.opening))))

    def _finish(self, number: int) -> None:
        now, first_shard = self._now, self._setup.first_shard
        shards = {
            target.number: writer.finish(target.prefix, number + first_shard(target.prefix))
            for target, writer in now.writers.items()
        }
        unit = _Unit(now.tally, now.lines, shards, added_up(now.contents))
        note = {
            "tally": unit.tally.numbers.tolist(),
            "lines": unit.lines,
            "shards": [(target, stated(shard)) for target, shard in shards.items()],
            "contents": [(item, *each) for item, each in unit.contents.items()],
            "skips": now.skips,
            "funnel": now.funnel,
        }
        write_checked(self._note(number), note)
        self._done[number] = unit

    def finish_writing(self) -> None:
        """Each unit has been finished with its last chunk."""

    def contents(self) -> Iterator[tuple[int, Contents]]:
        """What this rank's units tell of their inputs."""
        for number, unit in self._done.items():
            first, _ = self._inputs(number)
            yield from ((first + item, each) for item, each in unit.contents.items())

    def collect(self) -> tuple[Totals, dict[int, list[Shard]]]:
        """What all units come to, and each target's shards. Collective."""
        comm = self._work.comm
        units = {number: unit for some in comm.gather(self._done) for number, unit in some.items()}
        totals, shards, self._lines_before = on_root(comm, "merge", partial(self._joined, units))
        return totals, shards

    def _joined(self, units: dict[int, _Unit]) -> tuple[Totals, dict[int, list[Shard]], list[int]]:
        shards = defaultdict[int, list[Shard]](list)
        lines_before: list[int] = []
        item, lines = -1, 0  # where the previous unit stopped
        for number in range(self.units):
            unit, (first, last) = units[number], self._inputs(number)
            before = lines if first == item else 0
            lines_before.append(before)
            for target, shard in unit.shards.items():
                shards[target].append(replace(shard, first_input=first, first_line=before))
            item, lines = last, unit.lines + (before if first == last else 0)
        numbers = np.sum([unit.tally.numbers for unit in units.values()], axis=0)
        targets = range(len(self._setup.settings.targets))
        sizes: list[Extent] = [total_extent(each.size for each in shards[n]) for n in targets]
        return Totals(Tally(self._setup.tally_shape, numbers), sizes), dict(shards), lines_before

    def _read_note(self, unit: int) -> dict[str, Any]:
        if not (note := read_checked(path := self._note(unit))):
            raise DistPrepError(f"{path}: is damaged. Run the same command again.")
        return note

    def notes(self) -> Iterator[PlacedNote]:
        """For the funnel. Call `collect` first."""
        numbers = sorted(self._done)
        for number, unit in zip(
            numbers, store.each(self._read_note, numbers, remote=self._work.remote), strict=True
        ):
            for item, before, note in unit["funnel"]:
                yield (
                    self._inputs(number)[0] + item,
                    before + (0 if item else self._lines_before[number]),
                    note,
                )

    def skips(self, key: int) -> Entries:
        """This rank's share of one key's skipped records. Call `collect` first."""
        numbers, name = sorted(self._done), self._setup.settings.options.keys[key]

        def lines(at: int) -> Iterator[bytes]:
            number = numbers[at]
            if not self._done[number].tally.key(key).listed:
                return
            first, _ = self._inputs(number)
            for of_key, item, before, skips in self._read_note(number)["skips"]:
                if of_key == key:
                    start = before + (self._lines_before[number] if item == 0 else 0)
                    yield skip_lines(skips, self._setup.catalog.name(first + item), start, name)

        return Entries(np.array(numbers, np.int64), lines)
