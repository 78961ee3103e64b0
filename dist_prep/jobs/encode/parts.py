"""Which rank holds which finished chunk, in this run's parts or in those of earlier runs.

An old part is read by one rank, on a host that can see it. A chunk that is damaged, or whose part
no host can see, is simply missing, and is done again.
"""

import os
from array import array
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from dist_prep.arrays import Array, Bytes
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.cluster.scattered import settle_holders
from dist_prep.formats import documents, part
from dist_prep.formats.documents import Documents
from dist_prep.jobs.encode.note import read_note, update_note
from dist_prep.jobs.encode.plan import Plan
from dist_prep.jobs.encode.setup import Setup
from dist_prep.jobs.encode.tally import as_numbers, usable
from dist_prep.jobs.output.workspace import Workspace
from dist_prep.storage import writing
from dist_prep.storage.files import File, remove
from dist_prep.storage.signed import signed, signed_paths


def _own_parts(work: Workspace) -> str:
    """How the names of this rank's parts in this run begin."""
    return f"part-{work.token}-{work.comm.rank:05d}-"


def _list_parts(folders: list[str]) -> list[str]:
    found = []
    for folder in folders:
        with suppress(OSError):
            found += signed_paths(folder, "part")
    return found


def discard_parts(work: Workspace) -> None:
    """Remove the parts of all runs on this output. Collective."""
    noted = on_root(work.comm, "clean", lambda: read_note(work)["folders"])
    folders = sorted({*noted, work.scratch} - {work.folder})
    with Phase(work.comm, "clean"):
        for path in _list_parts([work.scratch]) if work.scratch != work.folder else ():
            if os.path.basename(path).startswith(_own_parts(work)):
                remove(path)
    with Phase(work.comm, "clean"):
        if work.leads_host:
            for path in _list_parts(folders + [work.folder] * (work.comm.rank == 0 or work.remote)):
                remove(path)
            for folder in folders:
                with suppress(OSError):
                    os.rmdir(folder)
        if work.comm.rank == 0:
            writing.delete(signed_paths(work.shared, "job", "shard", "reads"))


class Held(NamedTuple):
    """One rank's finished chunks, in order."""

    chunks: Array
    tallies: Array
    places: Array  # rows of (part, start, stop)


class Parts:
    def __init__(self, work: Workspace, setup: Setup, plan: Plan) -> None:
        self._work, self._setup, self._settings, self._plan = work, setup, setup.settings, plan
        self.tally_type = setup.tally_type
        self._job = setup.work_key
        self._cut, self._stop = -1, len(plan.chunks)
        self._paths: list[str] = []
        self._open: File | None = None
        self._writer: part.PartWriter | None = None
        self._rows = array("q")  # for each chunk: its number, its place and its tally

    def held(self) -> Held:
        rows = np.array(self._rows, np.int64).reshape(-1, 4 + self.tally_type.itemsize // 8)
        rows = rows[np.unique(rows[:, 0], return_index=True)[1]]
        rows = rows[rows[:, 0] < self._stop]
        return Held(rows[:, 0], rows[:, 4:].copy().view(self.tally_type)[:, 0], rows[:, 1:4])

    def recover(self) -> Array:
        """Take over the sound chunks of earlier runs. Returns the runs still to do. Collective."""
        work, comm = self._work, self._work.comm
        folders = on_root(comm, "resume", partial(update_note, work, self._setup))
        with Phase(comm, "resume"):
            visible = _list_parts(folders) if work.leads_host else []
        mine = comm.broadcast(self._assign(comm.gather(visible)))[comm.rank]
        with Phase(comm, "resume") as phase:
            for path in mine:
                with suppress(FileNotFoundError):
                    self._take_over(path, phase)
        # A chunk may be held twice, if its part was out of reach for one run.
        held = self.held()
        keep, missing = settle_holders(comm, held.chunks, len(self._plan.chunks))
        rows = np.column_stack([held.chunks, held.places, as_numbers(held.tallies)])
        self._rows = array("q", rows[keep].tobytes())
        return missing

    def _assign(self, visible: list[list[str]]) -> list[list[str]]:
        """Give each part to one rank, spread over the hosts that see it."""
        ranks, seers = defaultdict(list), defaultdict(list)
        for rank, leader in enumerate(self._work.host_leaders):
            ranks[leader].append(rank)
        for leader, paths in enumerate(visible):
            for path in paths:
                seers[path].append(leader)
        shares: list[list[str]] = [[] for _ in self._work.host_leaders]
        load = dict.fromkeys(ranks, 0)
        for path in sorted(seers):
            host = min(seers[path], key=lambda leader: load[leader] / len(ranks[leader]))
            shares[ranks[host][load[host] % len(ranks[host])]].append(path)
            load[host] += 1
        return shares

    def _usable(self, tally: Any) -> bool:
        return usable(tally, self._settings.on_error)

    @cached_property
    def _by_key(self) -> Array:
        return np.argsort(self._plan.keys)

    def _take_over(self, path: str, phase: Phase) -> None:
        keys, before = self._plan.keys, len(self._rows)
        with File(path) as file:
            for start, stop, numbers in part.sound_chunks(file, self._job, phase.tick):
                item = self._by_key[keys.searchsorted(numbers[0], sorter=self._by_key) % len(keys)]
                if keys[item] == numbers[0] and self._usable(numbers[2:].view(self.tally_type)[0]):
                    chunk = self._plan.chunks.firsts[item] + numbers[1]
                    self._rows.extend([chunk, len(self._paths), start, stop, *numbers[2:]])
        if len(self._rows) > before:
            self._paths.append(path)
        elif self._settings.overwrite:
            remove(path)

    def _own(self) -> part.PartWriter:
        if self._writer is None:
            name = signed(_own_parts(self._work) + os.urandom(3).hex())
            self._paths.append(os.path.join(self._work.scratch, name))
            self._writer = part.PartWriter(self._paths[-1], self._job)
        return self._writer

    def deal(self, missing: Array, busy: Array) -> list[int]:
        comm = self._work.comm
        return list(self._plan.chunks.deal(missing, comm.rank, comm.size, busy).tolist())

    def add_documents(self, stream: int, batch: Documents) -> None:
        self.add(stream, documents.pack(batch))

    def add(self, stream: int, payload: list[Bytes]) -> None:
        self._own().add(stream, payload)

    def commit(self, chunk: int, tally: Any) -> None:
        """A part names a chunk by its input's key and its place there, never by its number."""
        firsts, counts = self._plan.chunks.firsts, np.frombuffer(tally.tobytes(), "<i8").tolist()
        item = firsts.searchsorted(chunk, "right") - 1
        start, stop = self._own().commit(
            [-1 if chunk == self._cut else self._plan.keys[item], chunk - firsts[item], *counts]
        )
        self._rows.extend([chunk, len(self._paths) - 1, start, stop, *counts])

    @contextmanager
    def only_before(self, stop: int) -> Iterator[None]:
        """Meanwhile, later chunks that an earlier run finished are not among those held."""
        self._stop = stop
        yield
        self._stop = len(self._plan.chunks)

    def forget(self, first: int) -> None:
        """Do without the chunks from `first` on. If it is done again, no later run finds it."""
        rows = np.array(self._rows, np.int64).reshape(-1, 4 + self.tally_type.itemsize // 8)
        self._rows, self._cut = array("q", rows[rows[:, 0] < first].tobytes()), first

    def finish_writing(self) -> None:
        if self._writer:
            self._writer.file.close()
            self._writer = None

    def read(self, place: Array, stream: int) -> Iterator[Array]:
        number, start, stop = place.tolist()
        if self._open is None or self._open.path != self._paths[number]:
            self._open = File(self._paths[number])
        return part.read_stream(self._open, start, stop, stream)

    def close(self) -> None:
        """Let go of the files: NFS keeps a removed file's name while it is open."""
        self._open = self._writer = None
