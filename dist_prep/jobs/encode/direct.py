"""Encoding straight into shards: each run of chunks is written once, by one rank.

A small record in the work folder, written after its shards, says that a run is done.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dist_prep.arrays import Array, Bytes
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.errors import DistPrepError
from dist_prep.formats.documents import Documents
from dist_prep.formats.manifest import Shard
from dist_prep.formats.ragged import edges
from dist_prep.formats.stored_json import stated
from dist_prep.jobs.encode.note import update_note
from dist_prep.jobs.encode.plan import Plan
from dist_prep.jobs.encode.same_inputs import Contents, added_up
from dist_prep.jobs.encode.setup import Setup
from dist_prep.jobs.encode.skip_list import skip_lines
from dist_prep.jobs.encode.tally import SPLITS, stream_of, usable
from dist_prep.jobs.output.notes import digest, read_checked, write_checked
from dist_prep.jobs.output.records import SKIPPED
from dist_prep.jobs.output.shards import ShardWriter
from dist_prep.jobs.output.workspace import Workspace
from dist_prep.storage import store
from dist_prep.storage.files import write_stream
from dist_prep.storage.signed import signed


class DirectShards:
    """A unit is one run of chunks. Its inputs and its first one's lines count from its start."""

    def __init__(self, work: Workspace, setup: Setup, plan: Plan) -> None:
        self._work, self._setup, self._plan, s = work, setup, plan, setup.settings
        self.tally_type, self._job = setup.tally_type, setup.work_key.hex()
        self._edges = plan.chunks.shard_edges(s.shard_input or 0)
        self._prefixes = {
            stream_of(key, split): prefix
            for key, name in enumerate(setup.recipe.keys)
            for split, prefix in zip(SPLITS, s.splits(name), strict=False)
        }
        self._done: dict[int, dict[str, Any]] = {}  # this rank's records, without their skips
        self.units = len(self._edges) - 1

    def _inputs(self, unit: int) -> tuple[int, int]:
        first, last = self._plan.chunks.input_of(self._edges[unit : unit + 2] - [0, 1]).tolist()
        return first, last

    def _record(self, unit: int) -> str:
        (first, last), plan = self._inputs(unit), self._plan
        pieces = self._edges[unit : unit + 2] - plan.chunks.firsts[first]
        numbers = [unit + self._setup.first_shard(each) for each in self._prefixes.values()]
        key = digest(self._job, plan.keys[first : last + 1].tolist(), pieces.tolist(), numbers)
        return os.path.join(self._work.shared, signed("shard-" + key.hex()))

    def _sound(self, unit: int) -> dict[str, Any] | None:
        record, setup = read_checked(self._record(unit)), self._setup
        if not record or not usable(self._tally(record["tally"]), setup.settings.on_error):
            return None
        for stream, facts in record["shards"].items():
            shard = Shard(**facts)
            name = self._prefixes[int(stream)] + shard.suffix
            for file in setup.settings.files:
                found = store.find(file.path(name))
                if not found or found.size != file.size(shard.size, setup.recipe.dtype):
                    return None
            if not store.find(name + ".src"):
                return None
        return record | {"skips": None}

    def _tally(self, numbers: Any) -> Any:
        return np.array(numbers, "<i8").view(self.tally_type)[0]

    def recover(self) -> Array:
        """Take over the units of earlier runs. Returns the chunks to do, as runs. Collective."""
        work, comm = self._work, self._work.comm
        on_root(comm, "resume", partial(update_note, work, self._setup))
        names = on_root(comm, "resume", lambda: set(store.children(work.shared)))
        done = np.zeros(self.units, np.int64)
        with Phase(comm, "resume") as phase:
            mine = [n for n in comm.share(self.units) if os.path.basename(self._record(n)) in names]
            found = store.each(self._sound, mine, remote=work.remote)
            for unit, record in zip(mine, found, strict=True):
                if record:
                    self._done[unit], done[unit] = record, 1
                phase.tick()
        left = np.flatnonzero(comm.reduce(done) == 0)
        return np.column_stack([self._edges[left], self._edges[left + 1]])

    def deal(self, missing: Array, busy: Array) -> Iterator[int]:
        chunks, comm = self._plan.chunks, self._work.comm
        work = np.interp(missing, chunks.firsts, edges(chunks.weights))
        bounds = np.append(0, np.cumsum(np.diff(work, axis=1)))
        owners = (bounds[:-1] + bounds[1:]) / 2 * comm.size // max(bounds[-1], 1)
        for start, stop in missing[owners == comm.rank].tolist():
            unit = int(self._edges.searchsorted(start))
            self._writers: dict[int, ShardWriter] = {}
            self._skips: dict[int, list[Any]] = defaultdict(list)
            self._total = np.zeros(self.tally_type.itemsize // 8, "<i8")
            inputs = chunks.input_of(np.arange(start, stop))
            self._input = self._lines = 0
            self._contents: list[tuple[int, Contents]] = []
            for chunk, item in enumerate((inputs - inputs[0]).tolist(), start):
                self._input, self._lines = item, self._lines * (item == self._input)
                yield chunk
            self._finish(unit)

    def add_documents(self, stream: int, batch: Documents) -> None:
        if stream not in self._writers:
            files = self._setup.settings.files
            self._writers[stream] = ShardWriter(self._work, self._setup.recipe.dtype, files)
        inputs = np.full(len(batch), self._input, "<u4")
        self._writers[stream].add(batch.having(input=inputs, line=batch["line"] + self._lines))

    def add(self, stream: int, payload: list[Bytes]) -> None:
        self._skips[stream].append([self._input, self._lines, json.loads(bytes(payload[0]))])

    def commit(self, chunk: int, tally: Any) -> None:
        self._total += np.frombuffer(tally.tobytes(), "<i8")
        self._lines += int(tally["lines"])
        self._contents.append(
            (self._input, Contents(int(tally["checksum"]), int(tally["opening"])))
        )

    def _finish(self, unit: int) -> None:
        shards = {}
        for stream, writer in self._writers.items():
            prefix = self._prefixes[stream]
            shards[str(stream)] = stated(
                writer.finish(prefix, unit + self._setup.first_shard(prefix))
            )
        record: dict[str, Any] = {
            "tally": self._total.tolist(),
            "lines": self._lines,
            "shards": shards,
        }
        record["contents"] = [[item, *each] for item, each in added_up(self._contents).items()]
        skips = {str(stream): some for stream, some in self._skips.items()}
        write_checked(self._record(unit), record | {"skips": skips})
        self._done[unit] = record

    def finish_writing(self) -> None:
        pass

    def contents(self) -> Iterator[tuple[int, Contents]]:
        """What this rank's units tell of their inputs."""
        for unit, record in self._done.items():
            first = self._inputs(unit)[0]
            yield from ((first + item, Contents(*each)) for item, *each in record["contents"])

    def collect(self) -> tuple[Any, dict[str, list[Shard]]]:
        """The tally and each dataset's shards. It stages the lists of skips. Collective."""
        everywhere = self._work.comm.gather(self._done)
        return on_root(self._work.comm, "merge", partial(self._collect, everywhere))

    def _collect(self, everywhere: list[dict[int, Any]]) -> tuple[Any, dict[str, list[Shard]]]:
        records = {unit: record for some in everywhere for unit, record in some.items()}
        shards: dict[str, list[Shard]] = defaultdict(list)
        starts, item, lines = [], -1, 0
        for unit in range(self.units):
            first, last = self._inputs(unit)
            starts.append((first, before := lines * (first == item)))
            for stream, facts in records[unit]["shards"].items():
                shard = replace(Shard(**facts), first_input=first, first_line=before)
                shards[self._prefixes[int(stream)]].append(shard)
            item, lines = last, before * (first == last) + records[unit]["lines"]

        def skipped(key: int, name: str) -> Iterator[bytes]:
            for unit, (first, line) in enumerate(starts):
                if self._tally(records[unit]["tally"])["keys"]["listed"][key]:
                    if not (record := read_checked(path := self._record(unit))):
                        raise DistPrepError(f"{path}: is damaged. Run the same command again.")
                    for item, before, entries in record["skips"][str(stream_of(key, "skips"))]:
                        source = self._setup.catalog.name(first + item)
                        yield skip_lines(entries, source, before + line * (not item), name)

        total = self._tally(np.sum([record["tally"] for record in records.values()], axis=0))
        for key, (name, prefix) in enumerate(self._setup.settings.prefixes.items()):
            if total["keys"]["listed"][key]:
                write_stream(self._work.staged(prefix + SKIPPED), skipped(key, name))
        return total, shards
