"""The list of a job's inputs, held in columns so that a million files stay small."""

import copy
import os
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import xxhash

from dist_prep.arrays import Array
from dist_prep.cluster.phase import Phase
from dist_prep.columns.ragged import edges
from dist_prep.datasets.manifest import InputFacts
from dist_prep.errors import InputError, changed_meanwhile
from dist_prep.inputs.file_formats import FORMATS, Format
from dist_prep.inputs.jsonl_index import Stamp
from dist_prep.storage import store
from dist_prep.storage.paths import common_folder, path_below
from dist_prep.storage.readable import Readable
from dist_prep.storage.status import Status


@dataclass(frozen=True)
class Input:
    number: int
    path: str
    stamp: Stamp
    format: Format
    records: int  # -1 until it is indexed or counted
    index_place: int  # which of `index_paths` holds its index
    hive_texts: tuple[str, ...] = ()  # as in `Reading`
    named_folders: frozenset[str] = frozenset()

    @property
    def named_path(self) -> str:
        return path_below(self.path, self.named_folders)

    def check_unchanged(self, file: Readable | None = None) -> None:
        now = file.status() if file else store.find(self.path)
        if not now or (now.size, now.mtime_ns) != (self.stamp.size, self.stamp.mtime_ns):
            raise changed_meanwhile(self.path)

    def open(self, *, ahead: bool = True) -> Readable:
        listed = Status("file", self.stamp.size, self.stamp.mtime_ns, None)
        file = store.open_file(self.path, listed, ahead=ahead)
        self.check_unchanged(file)
        return file


class Catalog:
    def __init__(self, files: Sequence[tuple[str, Status]]) -> None:
        """`files` gives each absolute path with its `stat`."""
        self.root = common_folder(os.path.dirname(path) for path, _ in files)
        self.remote = any(store.is_far(path) for path, _ in files)
        skip = len(os.path.join(self.root, ""))
        names = [os.fsencode(path[skip:]) for path, _ in files]
        self._names, self._edges = b"".join(names), edges([len(name) for name in names])
        self.sizes = np.array([status.size for _, status in files], np.int64)
        self.mtimes = np.array([status.mtime_ns for _, status in files], np.int64)
        self.samples = np.zeros(len(files), np.uint64)
        self.formats = np.zeros(len(files), np.uint8)  # places in FORMATS
        self.expansions = np.ones(len(files), np.int64)  # likely bytes of text for each on disk
        self.records = np.full(len(files), -1, np.int64)
        self.index_places = np.zeros(len(files), np.uint8)
        self.named_folders: Sequence[str] = ()  # those that the user named, or named files in
        self.left_out: dict[str, list[str]] = {}  # by reason, on rank 0
        self.fault: tuple[int, InputError] | None = None  # the first that this rank's survey met

    def __len__(self) -> int:
        return len(self.sizes)

    def _name(self, number: int) -> bytes:
        return self._names[self._edges[number] : self._edges[number + 1]]

    def __getitem__(self, number: int) -> Input:
        return Input(
            number,
            os.path.join(self.root, os.fsdecode(self._name(number))),
            Stamp(int(self.sizes[number]), int(self.mtimes[number]), int(self.samples[number])),
            FORMATS[self.formats[number]],
            int(self.records[number]),
            int(self.index_places[number]),
        )

    def __iter__(self) -> Iterator[Input]:
        return (self[number] for number in range(len(self)))

    def hive_paths(self) -> list[str]:
        """The paths that may lie in Hive's folders."""
        has_any = "=" in self.root or b"=" in self._names
        return [item.path for item in self] if has_any else []

    def name(self, number: int) -> str:
        """The path below the root, the same in every locale."""
        return self._name(number).decode("utf-8", "surrogateescape")

    def accessed_by(self, access: str) -> Array:
        """A mask of the inputs whose format has this `access`."""
        return np.asarray(np.array([each.access == access for each in FORMATS])[self.formats])

    def has_any(self, *formats: Format) -> bool:
        return bool(np.isin(self.formats, list(map(FORMATS.index, formats))).any())

    def facts(self) -> list[InputFacts]:
        return [
            InputFacts(
                self.name(item.number),
                item.format.name,
                item.stamp.size,
                item.stamp.stored_sample,
            )
            for item in self
        ]

    def check_unchanged(self, phase: Phase, inputs: int) -> None:
        """Refuse if one of the first `inputs` has changed. Collective."""
        with phase:
            mine: Iterator[Input] = map(self.__getitem__, phase.comm.share(inputs))
            mine = (item for item in mine if store.may_change(item.path))
            for _ in store.each(Input.check_unchanged, mine, remote=self.remote):
                phase.tick()

    def only(self, numbers: list[int]) -> "Catalog":
        """Some of the inputs, under the same root."""
        some, names = copy.copy(self), list(map(self._name, numbers))
        some._names, some._edges = b"".join(names), edges(list(map(len, names)))
        for name, column in vars(self).items():
            if isinstance(column, np.ndarray) and name != "_edges":
                setattr(some, name, column[numbers])
        return some

    def named_apart_from(self, taken: Container[str]) -> "Catalog":
        """The same inputs, with as many folders in their names as it takes to avoid some others."""
        found = self
        while any(found.name(n) in taken for n in range(len(self))):
            parent, folder = os.path.split(found.root)
            if not folder or parent.endswith(":"):
                break
            names = [os.fsencode(folder + "/") + found._name(n) for n in range(len(self))]
            found = copy.copy(found)
            found.root, found._names = parent, b"".join(names)
            found._edges = edges(list(map(len, names)))
        return found

    def digest(self) -> str:
        """Changes when any input does."""
        hasher = xxhash.xxh3_128(self._names)
        for column in (self._edges, self.sizes, self.mtimes, self.samples):
            hasher.update(column.data)
        return hasher.hexdigest()
