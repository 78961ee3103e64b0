"""Which rank holds which finished chunk, in this run's parts or in those of earlier runs.

An old part is read by one rank, on a host that can see it. A chunk that is damaged, or whose part
no host can see, is simply missing, and is done again.
"""

import json
import os
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from dist_prep.arrays import Array, Bytes, as_bytes
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.cluster.scattered import settle_holders
from dist_prep.cluster.sharing import Tasks
from dist_prep.columns import documents
from dist_prep.columns.documents import Documents, Extent, Per
from dist_prep.columns.ragged import edges
from dist_prep.datasets.shard_files import SKETCHES
from dist_prep.jobs.encode.chunks.counts import Tally
from dist_prep.jobs.encode.chunks.destinations import Sorted, Target, code_of
from dist_prep.jobs.encode.prepare import identity
from dist_prep.jobs.encode.prepare.plan import Plan
from dist_prep.jobs.encode.prepare.setup import Setup
from dist_prep.jobs.encode.resume.note import read_note, update_note
from dist_prep.output import part
from dist_prep.output.skip_list import Skip
from dist_prep.output.work_folder import Workspace
from dist_prep.storage import writing
from dist_prep.storage.files import File, remove
from dist_prep.storage.signed import signed, signed_paths


def _list_parts(folders: list[str]) -> list[str]:
    found = []
    for folder in folders:
        with suppress(OSError):
            found += signed_paths(folder, "part")
    return found


def discard_parts(work: Workspace) -> None:
    """Remove the parts of all runs on this output. Collective."""
    noted = on_root(work.comm, "clean", lambda: read_note(work).folders)
    folders = sorted({*noted, work.scratch} - {work.folder})
    with Phase(work.comm, "clean"):
        while work.own_parts:  # freeing a large file takes a while, so all ranks help
            remove(work.own_parts.pop())
    with Phase(work.comm, "clean"):
        if work.leads_host:
            sees_own_folder = work.comm.rank == 0 or work.remote
            for path in _list_parts([*folders, work.folder] if sees_own_folder else folders):
                remove(path)
            for folder in folders:
                with suppress(OSError):
                    os.rmdir(folder)
        if work.comm.rank == 0:
            writing.delete(signed_paths(work.shared, "job", "shard", "reads"))


@dataclass(frozen=True)
class Sizes:
    """What some chunks hold for each target. There is an entry for each frame of documents."""

    count: int
    places: Array  # each entry's chunk, by its place among the `count`
    codes: Array  # its target's
    frames: Array  # where in its part it starts; -1 for an entry that takes documents away
    packet_sizes: Array  # the bytes of its small columns
    extents: Array

    def __getitem__(self, some: slice | Array) -> "Sizes":
        columns = self.places, self.codes, self.frames, self.packet_sizes, self.extents
        return Sizes(self.count, *(each[some] for each in columns))

    @cached_property
    def _by_code(self) -> Array:
        """So that a target's entries are found without a look at those of all the partitions."""
        return np.lexsort((self.frames, self.places, self.codes))

    def _only(self, target: Target) -> "Sizes":
        start, stop = self.codes.searchsorted([target.code, target.code + 1], sorter=self._by_code)
        return self[self._by_code[start:stop]]

    def of(self, target: Target) -> Array:
        """An extent for each chunk."""
        found, mine = np.zeros((self.count, len(Extent())), np.int64), self._only(target)
        np.add.at(found, mine.places, mine.extents)
        return found

    def by_target(self, targets: Sequence[Target]) -> Array:
        return np.array([self._only(each).extents.sum(axis=0) for each in targets])

    def frames_of(self, target: Target, chunks: range) -> "Sizes":
        """The entries of a target's frames in some of the chunks, in order."""
        mine = self._only(target)
        return mine[
            (mine.places >= chunks.start) & (mine.places < chunks.stop) & (mine.frames >= 0)
        ]

    def less(self, target: Target, lost: Array) -> "Sizes":
        """Without some documents of a target, whose extent in each chunk is `lost`."""
        places = np.flatnonzero(lost.any(axis=1))
        return Sizes(
            self.count,
            np.append(self.places, places),
            np.append(self.codes, np.full(len(places), target.code)),
            np.append(self.frames, np.full(len(places), -1)),
            np.append(self.packet_sizes, np.zeros_like(places)),
            np.concatenate([self.extents, -lost[places]]),
        )


class Held(NamedTuple):
    """One rank's finished chunks, in order."""

    chunks: Array
    tallies: Tally  # a table
    sizes: Sizes
    places: Array  # rows of (part, start, closing, stop): closing is where `commit` began to write


class Detail(Enum):
    """How much of a batch is read. Its sketches and its tokens are most of its bytes."""

    SMALL_COLUMNS = auto()  # neither of them
    NO_TOKENS = auto()  # all but the tokens
    WHOLE = auto()


# A part's streams. A batch's small columns are followed by any sketches, and then by its tokens.
# Each key has a stream of skips, numbered from _SKIPS on, so that must stay the last.
_INDEX, _SMALL_COLUMNS, _SKETCHES, _TOKENS, _PARTITIONS, _NOTES, _SKIPS = range(7)
_PLACE = 4  # numbers
_SIZE = 3 + len(Extent())  # numbers: a target's code, a frame, a packet's size and an extent


def _slices(values: Array, bounds: Array) -> list[memoryview]:
    data = values.view(np.uint8).data
    return [data[start:stop] for start, stop in pairwise((bounds * values.itemsize).tolist())]


def _joined(payloads: Sequence[Array]) -> Array:
    return payloads[0] if len(payloads) == 1 else np.concatenate(payloads)


class Parts:
    """A commit frame has an input's key, a piece of it, `closing`, a tally, and the sizes."""

    def __init__(self, work: Workspace, setup: Setup, plan: Plan) -> None:
        self._work = work
        self._setup = setup
        self._options = setup.settings.options
        self._plan = plan
        self._job, self._shape = identity.chunk_key(setup), setup.tally_shape
        self._has_sketches = setup.settings.has_sketches
        self._cut, self._stop = -1, len(plan.chunks)
        self.disk_is_idle = True  # while chunks are encoded
        self._paths: list[str] = []
        self._open: File | None = None
        self._writer: part.PartWriter | None = None
        self._underway: list[int] = []  # the sizes of the chunk that is being written
        self._index_entries: list[bytes] = []  # that chunk's, for each batch
        self._its_partitions: dict[int, str] = {}  # and their values, by their targets' codes
        self._partitions: dict[int, str] = {}  # the same for all that have been met
        # A row for each chunk that was found or done, in flat arrays to save memory.
        self._chunks = array("q")  # its number, or -1 once it is given up
        self._places, self._tallies = array("q"), array("q")
        self._sizes = array("q")  # entries of a row's number and `_SIZE` more

    def _add_row(self, chunk: int, place: Sequence[int], numbers: Sequence[int]) -> None:
        """`numbers` are a tally and the sizes."""
        width = self._shape.width
        for at in range(width, len(numbers), _SIZE):
            self._sizes.extend([len(self._chunks), *numbers[at : at + _SIZE]])
        self._chunks.append(chunk)
        self._places.extend(place)
        self._tallies.extend(numbers[:width])

    def _give_up(self, chosen: Array) -> None:
        """Of the rows, those that a mask picks."""
        self._chunks = array("q", np.where(chosen, -1, self._chunks).astype(np.int64).tobytes())

    def held(self) -> Held:
        chunks, rows = np.unique(np.array(self._chunks, np.int64), return_index=True)
        wanted = (chunks >= 0) & (chunks < self._stop)
        chunks, rows = chunks[wanted], rows[wanted]
        place_of_row = np.full(len(self._chunks), -1)
        place_of_row[rows] = np.arange(len(rows))
        entries = np.array(self._sizes, np.int64).reshape(-1, 1 + _SIZE)
        entries = entries[place_of_row[entries[:, 0]] >= 0]
        codes, frames, sizes = entries[:, 1:4].T
        return Held(
            chunks,
            Tally(
                self._shape, np.array(self._tallies, np.int64).reshape(-1, self._shape.width)[rows]
            ),
            Sizes(len(rows), place_of_row[entries[:, 0]], codes, frames, sizes, entries[:, 4:]),
            np.array(self._places, np.int64).reshape(-1, _PLACE)[rows],
        )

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
        chunks = self.held().chunks
        keep, missing = settle_holders(comm, chunks, len(self._plan.chunks))
        self._give_up(np.isin(self._chunks, chunks[~keep]))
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

    @cached_property
    def _by_key(self) -> Array:
        return np.argsort(self._plan.keys)

    def _input_with(self, key: int) -> int | None:
        keys = self._plan.keys
        item = self._by_key[keys.searchsorted(key, sorter=self._by_key) % len(keys)]
        return int(item) if keys[item] == key else None

    def _take_over(self, path: str, phase: Phase) -> None:
        before = len(self._chunks)
        with File(path) as file:
            for start, stop, frame in part.sound_chunks(file, self._job, phase.tick):
                key, piece, closing, *numbers = frame.tolist()
                item = self._input_with(key)
                tally = Tally(self._shape, numbers[: self._shape.width])
                if item is not None and tally.is_usable(self._options.on_error):
                    chunk = int(self._plan.chunks.firsts[item]) + piece
                    self._add_row(chunk, (len(self._paths), start, closing, stop), numbers)
        if len(self._chunks) > before:
            self._paths.append(path)
        elif self._options.overwrite:
            remove(path)

    def _own(self) -> part.PartWriter:
        if self._writer is None:
            work = self._work
            name = signed(f"part-{work.token}-{work.comm.rank:05d}-{os.urandom(3).hex()}")
            self._paths.append(os.path.join(work.scratch, name))
            work.own_parts.append(self._paths[-1])
            self._writer = part.PartWriter(
                self._paths[-1], self._job, disk_is_idle=self.disk_is_idle
            )
        return self._writer

    def deal(self, missing: Array, busy: Array, rank: int) -> Tasks:
        chunks = self._plan.chunks
        return chunks.as_tasks(chunks.deal(missing, rank, self._work.comm.size, busy))

    def chunks_of(self, task: int) -> list[int]:
        return [task]

    def add_documents(self, batch: Sorted) -> None:
        whole, own = batch.documents, self._own()
        packets, sizes = documents.pack_each(whole.having(sketch=None, tokens=None), batch.cuts)
        bounds = np.stack(whole.bounds(), axis=1)[batch.cuts]
        columns = {_SMALL_COLUMNS: (packets, edges(sizes))}
        if self._has_sketches:
            columns[_SKETCHES] = np.ascontiguousarray(whole["sketch"]), batch.cuts
        tokens = np.ascontiguousarray(whole["tokens"], self._setup.recipe.dtype)
        columns[_TOKENS] = tokens, bounds[:, Per.TOKEN]
        payloads = zip(*(_slices(*each) for each in columns.values()), strict=True)
        extents = np.diff(bounds, axis=0).tolist()
        for target, partition, extent, its_payloads in zip(
            batch.targets, batch.partitions, extents, payloads, strict=True
        ):
            code = code_of(target.key, target.side, partition)
            frames = [own.add(*each) for each in zip(columns, its_payloads, strict=True)]
            self._underway += [code, frames[0], len(its_payloads[0]), *extent]
            if partition:
                self._its_partitions[code] = partition.decode()

    def add_skips(self, key: int, skips: list[Skip]) -> None:
        self._own().add(_SKIPS + key, json.dumps(skips).encode())

    def add_index_entries(self, entries: list[Bytes]) -> None:
        self._index_entries.append(b"".join(map(as_bytes, entries)))

    def commit(self, chunk: int, tally: Tally, note: dict[str, Any]) -> None:
        """A part names a chunk by its input's key and its place there, never by its number."""
        firsts, numbers = self._plan.chunks.firsts, tally.numbers.tolist() + self._underway
        closing = self._own().add(_NOTES, json.dumps(note).encode())
        for entries in self._index_entries:
            self._own().add(_INDEX, entries)
        if self._its_partitions:
            self._own().add(_PARTITIONS, json.dumps(list(self._its_partitions.items())).encode())
        self._partitions |= self._its_partitions
        self._underway, self._index_entries, self._its_partitions = [], [], {}
        item = firsts.searchsorted(chunk, "right") - 1
        key = -1 if chunk == self._cut else self._plan.keys[item]
        start, stop = self._own().commit([key, chunk - firsts[item], closing, *numbers])
        self._add_row(chunk, (len(self._paths) - 1, start, closing, stop), numbers)

    @contextmanager
    def only_before(self, stop: int) -> Iterator[None]:
        """Meanwhile, later chunks that an earlier run finished are not among those held."""
        self._stop = stop
        yield
        self._stop = len(self._plan.chunks)

    def forget(self, first: int) -> None:
        """Do without the chunks from `first` on. If it is done again, no later run finds it."""
        self._give_up(np.array(self._chunks, np.int64) >= first)
        self._cut = first

    def finish_writing(self) -> None:
        if self._writer:
            self._writer.file.close()
            self._writer = None

    def partition_values(self) -> set[bytes]:
        """Those of the chunks that this rank holds."""
        held = self.held()
        codes, firsts = np.unique(held.sizes.codes, return_index=True)
        for code, at in zip(codes.tolist(), held.sizes.places[firsts].tolist(), strict=True):
            if code not in self._partitions:  # an earlier run met it
                for payload in self._read(held.places[at], _PARTITIONS):
                    self._partitions |= dict(json.loads(payload.tobytes()))
        return {self._partitions[code].encode() for code in codes.tolist()}

    def documents(self, held: Held, entries: Sizes, detail: Detail) -> Documents:
        """Those of some of `held.sizes`, joined."""
        has_sketches = self._has_sketches and detail is not Detail.SMALL_COLUMNS
        sizes = [entries.packet_sizes]
        if has_sketches:
            sizes.append(entries.extents[:, Per.DOCUMENT] * SKETCHES.type.itemsize)
        if detail is Detail.WHOLE:
            sizes.append(entries.extents[:, Per.TOKEN] * self._setup.recipe.dtype.itemsize)
        part_numbers = held.places[entries.places, 0]
        rows = np.column_stack([part_numbers, entries.frames, *sizes]).tolist()
        read = (part.read_frames(self._file(number), at, some) for number, at, *some in rows)
        packets, *others = zip(*read, strict=True)
        batch = documents.unpack_each(_joined(packets), edges(entries.packet_sizes)[:-1])
        if has_sketches:
            batch = batch.having(sketch=_joined(others[0]).view(SKETCHES.type))
        if detail is Detail.WHOLE:
            batch = batch.having(tokens=_joined(others[-1]).view(self._setup.recipe.dtype))
        return batch

    def skips(self, place: Array, key: int) -> Iterator[Array]:
        """This and the next two read from the chunk at one of `Held.places`."""
        return self._read(place, _SKIPS + key)

    def note(self, place: Array) -> dict[str, Any]:
        return dict(json.loads(next(self._read(place, _NOTES)).tobytes()))

    def index_entries(self, place: Array) -> Iterator[Array]:
        return self._read(place, _INDEX)

    def _file(self, number: int) -> File:
        if self._open is None or self._open.path != self._paths[number]:
            self._open = File(self._paths[number])
        return self._open

    def _read(self, place: Array, stream: int) -> Iterator[Array]:
        """`commit` writes all but the skips, so the many frames of documents can be passed over."""
        number, start, closing, stop = place.tolist()
        return part.read_stream(
            self._file(number), start if stream >= _SKIPS else closing, stop, stream
        )

    def close(self) -> None:
        """Let go of the files: NFS keeps a removed file's name while it is open."""
        self._open = self._writer = None
