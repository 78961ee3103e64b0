"""Which rank holds which finished chunk, in this run's parts or in those of earlier runs.

An old part is read by one rank, on a host that can see it. A chunk that is damaged, or whose part
no host can see, is simply missing, and is done again.
"""

import json
import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from dist_prep.cluster.comm import Array
from dist_prep.cluster.files import Bytes, File, remove, replace_file
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.errors import DistPrepError
from dist_prep.formats import part
from dist_prep.jobs.workspace import Workspace

log = logging.getLogger(__name__)


def _note_path(work: Workspace) -> str:
    return os.path.join(work.folder, "job.json")


def _part_path(work: Workspace) -> str:
    return os.path.join(work.scratch, f"part-{work.token}-{work.comm.rank:05d}")


def _read_note(work: Workspace) -> dict[str, list[str]]:
    """What earlier runs left: their job, their inputs' digest, and the folders of their parts."""
    with (
        suppress(FileNotFoundError, ValueError, KeyError, TypeError),
        open(_note_path(work)) as file,
    ):
        note = json.load(file)
        return {name: list(note[name]) for name in ("job", "inputs", "folders")}
    return {"job": [], "inputs": [], "folders": []}


def _list_parts(folders: list[str]) -> list[str]:
    found = []
    for folder in folders:
        with suppress(OSError):
            names = os.listdir(folder)
            found += [os.path.join(folder, name) for name in names if name.startswith("part-")]
    return found


def discard_parts(work: Workspace) -> None:
    """Remove the parts of all runs on this output. Collective."""
    noted = on_root(work.comm, "clean", lambda: _read_note(work)["folders"])
    folders = sorted({*noted, work.scratch} - {work.folder})
    with Phase(work.comm, "clean"):
        remove(_part_path(work))
    with Phase(work.comm, "clean"):
        if work.leads_host:
            for path in _list_parts(folders + [work.folder] * (work.comm.rank == 0)):
                remove(path)
            for folder in folders:
                with suppress(OSError):
                    os.rmdir(folder)
    if work.comm.rank == 0:
        for name in os.listdir(work.folder):
            if name.startswith("job.json"):
                remove(os.path.join(work.folder, name))


def expect_new_input(work: Workspace) -> None:
    """The run failed on its input, so the user will mend that: let the next run start afresh."""
    if work.comm.rank == 0:
        with suppress(OSError):
            replace_file(_note_path(work), json.dumps(_read_note(work) | {"inputs": []}).encode())


class Parts:
    def __init__(self, work: Workspace, job: bytes, chunks: int, counters: int) -> None:
        self._work, self._job = work, job
        self._paths: list[str] = []
        self._open: File | None = None
        self._writer: part.PartWriter | None = None
        self._places = np.zeros((chunks, 3), np.int64)  # part, start, stop; all 0 if not held here
        self._counts = np.zeros((chunks, counters), np.int64)

    @property
    def held(self) -> Array:
        """This rank's chunks, in order."""
        return np.flatnonzero(self._places[:, 2])

    def recover(self, inputs: str, usable: Callable[[Array], bool], *, overwrite: bool) -> Array:
        """Take over the sound chunks of earlier runs. Returns those still to do. Collective."""
        work, comm = self._work, self._work.comm
        folders = on_root(comm, "resume", lambda: self._update_note(inputs, overwrite))
        with Phase(comm, "resume"):
            visible = _list_parts(folders) if work.leads_host else []
        mine = comm.broadcast(self._assign(comm.gather(visible)))[comm.rank]
        with Phase(comm, "resume") as phase:
            for path in mine:
                with suppress(FileNotFoundError):
                    self._take_over(path, usable, phase)
        # A chunk may be held twice, if its part was out of reach for one run.
        holders = comm.reduce((self._places[:, 2] > 0) * (comm.rank + 1), "max")
        lost = self.held[holders[self.held] != comm.rank + 1]
        self._places[lost], self._counts[lost] = 0, 0
        return np.flatnonzero(holders == 0)

    def _update_note(self, inputs: str, overwrite: bool) -> list[str]:
        work, old = self._work, _read_note(self._work)
        if old["inputs"] not in ([], [inputs]) and not overwrite:
            raise DistPrepError(
                f"{work.output}: the input has changed since the unfinished run in {work.folder}. "
                "Restore it to continue that run, or pass --overwrite to start afresh."
            )
        if old["job"] not in ([], [self._job.hex()]):
            log.warning("starting afresh: the unfinished run had other input, options or libraries")
        folders = sorted({*old["folders"], work.folder, work.scratch})
        note = {"job": [self._job.hex()], "inputs": [inputs], "folders": folders}
        replace_file(_note_path(work), json.dumps(note).encode())
        return folders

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

    def _take_over(self, path: str, usable: Callable[[Array], bool], phase: Phase) -> None:
        kept = False
        with File(path) as file:
            for chunk, start, stop, counts in part.sound_chunks(file, self._job, phase.tick):
                if usable(counts):
                    self._places[chunk], self._counts[chunk] = (
                        (len(self._paths), start, stop),
                        counts,
                    )
                    kept = True
        if kept:
            self._paths.append(path)
        else:
            remove(path)

    def _own(self) -> part.PartWriter:
        if self._writer is None:
            self._paths.append(_part_path(self._work))
            self._writer = part.PartWriter(self._paths[-1], self._job)
        return self._writer

    def add(self, chunk: int, stream: int, payload: list[Bytes]) -> None:
        self._own().add(chunk, stream, payload)

    def commit(self, chunk: int, counts: Array) -> None:
        start, stop = self._own().commit(chunk, counts)
        self._places[chunk], self._counts[chunk] = (len(self._paths) - 1, start, stop), counts.flat

    def finish_writing(self) -> None:
        if self._writer:
            self._writer.file.close()

    def all_counts(self) -> Array:
        """Every chunk's counts, on every rank. Collective."""
        return self._work.comm.reduce(self._counts)

    def read(self, chunk: int, stream: int) -> Iterator[Array]:
        number, start, stop = self._places[chunk].tolist()
        if self._open is None or self._open.path != self._paths[number]:
            self._open = File(self._paths[number])
        return part.read_stream(self._open, start, stop, stream)

    def close(self) -> None:
        """Let go of the files: NFS keeps a removed file's name while it is open."""
        self._open = self._writer = None
