"""Random access to the records of one JSONL file."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, SupportsIndex, TypeVar, cast, overload

from dist_prep.arrays import Array
from dist_prep.cluster.comm import Communicator, OneProcess
from dist_prep.cluster.launch import adopt
from dist_prep.cluster.phase import on_root
from dist_prep.columns.ragged import spans_up_to
from dist_prep.datasets.dataset import position
from dist_prep.errors import InputError
from dist_prep.inputs.catalog import Catalog
from dist_prep.inputs.faults import Fault
from dist_prep.inputs.file_formats import JSONL
from dist_prep.inputs.indexing import ensure_indexes, index_path, with_sound_indexes
from dist_prep.inputs.json_values import parse_exactly
from dist_prep.inputs.jsonl_index import JsonlIndex
from dist_prep.inputs.readers import BATCH_BYTES
from dist_prep.inputs.readers.jsonl_indexed import IndexedReader
from dist_prep.inputs.survey import refuse_faults, survey
from dist_prep.options import MAX_RECORD
from dist_prep.storage import store
from dist_prep.storage.files import File
from dist_prep.storage.paths import StrPath, absolute

T = TypeVar("T")
SMALL_INDEX = 4 << 20  # up to this size, rank 0 reads the index for everyone


class IndexedJSONL:
    """The records of a JSONL file, by number. Blank lines are not records.

        >>> records = IndexedJSONL("data.jsonl")
        >>> records[7]
        {'text': 'The quick brown fox'}

    The index is built if it is missing or stale: by all ranks together if `comm` is given.
    The object can be pickled, and used from forked or spawned workers.
    """

    def __init__(
        self, path: StrPath, *, index_dir: StrPath | None = None, comm: object = None
    ) -> None:
        team, path = adopt(comm), absolute(path)
        folder = None if index_dir is None else os.fspath(index_dir)

        def find() -> Catalog:
            return Catalog([(path, store.stat(path))])

        catalog = on_root(team, "index", find)
        survey(team, catalog)
        refuse_faults(team, catalog, 1)
        if catalog[0].format is not JSONL:
            raise InputError(
                f"{path}: is {catalog[0].format.name}, and only plain UTF-8 JSONL allows "
                "random access. Unpack or convert it first."
            )
        self._catalog, self._folder = catalog, folder
        self._open(team)

    def _open(self, team: Communicator) -> None:
        catalog, folder = self._catalog, self._folder
        ensure_indexes(team, catalog, folder)
        item = catalog[0]

        def read_small() -> bytes | None:
            with File(index_path(item, folder)) as file:
                return file.read(0, file.size) if file.size <= SMALL_INDEX else None

        contents = on_root(team, "index", read_small)
        index = JsonlIndex(index_path(item, folder), item.stamp.size, item.records, contents)
        self._reader = IndexedReader(item, index, MAX_RECORD)

    def __len__(self) -> int:
        return self._reader.index.records

    @overload
    def __getitem__(self, index: SupportsIndex) -> Any: ...
    @overload
    def __getitem__(self, index: slice | Sequence[SupportsIndex]) -> list[Any]: ...
    def __getitem__(self, index: SupportsIndex | slice | Sequence[SupportsIndex]) -> Any:
        """A parsed record; or for a slice or a list, a list. A slice with step 1 costs one read."""
        if isinstance(index, list | tuple | range) or getattr(index, "ndim", 0) == 1:
            return [self[number] for number in cast(Sequence[SupportsIndex], index)]
        if not isinstance(index, slice):
            number = position(cast(SupportsIndex, index), len(self), "record")
            return self._parsed(number, number + 1)[0]
        wanted = range(len(self))[index]
        if wanted.step == 1 and wanted:
            return self._parsed(wanted.start, wanted.stop)
        return [self[number] for number in wanted]

    def __iter__(self) -> Iterator[Any]:
        for first in range(0, len(self), 4096):
            bounds = self._soundly(partial(self._bounds, first, min(first + 4096, len(self))))
            for start, stop in spans_up_to(bounds, BATCH_BYTES):
                yield from self._parsed(first + start, first + stop)

    def read_raw(self, index: SupportsIndex) -> bytes:
        """A record's line as it stands in the file, without the line end."""
        number = position(index, len(self), "record")
        return self._lines(number, number + 1)[0].partition(b"\n")[0].removesuffix(b"\r")

    def _soundly(self, read: Callable[[], T]) -> T:
        return with_sound_indexes(alone := OneProcess(), read, partial(self._open, alone))

    def _bounds(self, start: int, stop: int) -> Array:
        return self._reader.index.bounds(start, stop)

    def _line_of(self, record: int) -> int:
        return self._reader.line_at(int(self._bounds(record, record)[0]))

    def _lines(self, start: int, stop: int) -> list[bytes]:
        return self._soundly(partial(self._load, start, stop))

    def _load(self, start: int, stop: int) -> list[bytes]:
        reader = self._reader
        reader.item.check_unchanged(reader.file)
        bounds = reader.index.bounds(start, stop)
        offset = int(bounds[0])
        if start == 0:
            reader.check_start(offset)
        data, places = reader.load(bounds)[0], (bounds - offset).tolist()
        return [data[places[n] : places[n + 1]] for n in range(stop - start)]

    def _parsed(self, start: int, stop: int) -> list[Any]:
        records = [parse_exactly(line) for line in self._lines(start, stop)]
        for number, record in enumerate(records, start):
            if isinstance(record, Fault):
                line = self._soundly(partial(self._line_of, number))
                raise InputError(
                    f"{self._reader.item.path}:{line}: {record.cause}. {record.remedy}, "
                    "or get its bytes with read_raw()."
                )
        return records
