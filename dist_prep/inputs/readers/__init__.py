"""What every reader of an input can do, and the settings that it reads with."""

import pkgutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any, Protocol, cast

from dist_prep.inputs.files.names import ALL_FILES, Choice
from dist_prep.options import MAX_RECORD

if TYPE_CHECKING:
    from dist_prep.cluster.phase import Tick
    from dist_prep.inputs.batch import Batch
    from dist_prep.inputs.catalog import Input
    from dist_prep.inputs.parents import Parents

BATCH_BYTES = 1 << 20
NO_LIMIT = 1 << 62


class Reader(Protocol):
    """A reader must not be part of a cycle of references, as it is if it holds one of its own
    generators. It has megabytes of buffers, which must be freed as soon as it is dropped."""

    item: "Input"

    def piece(self, piece: int, pieces: int, step: int, tick: "Tick") -> Iterator["Batch"]:
        """One of the input's chunks. `tick` is called while the reader passes over others."""

    def checksum(self, piece: int, pieces: int, step: int, tick: "Tick") -> int:
        """A chunk's share of the input's checksum. It costs least right after `piece`."""

    def near(self, lines: Sequence[int], tick: "Tick") -> Iterator["Batch"]:
        """Batches that hold the records at these rising lines, and perhaps others."""

    def count(self) -> Iterator[tuple[int, int]]:
        """Count the records, in steps of (records, bytes on disk)."""


@dataclass(frozen=True)
class Reading:
    """How to read records."""

    keys: tuple[str, ...]
    max_record: int = MAX_RECORD
    index_dir: str | None = None
    text_unit: str | None = None
    choice: Choice = ALL_FILES  # among an archive's members
    serial: bool = False  # one rank writes an index
    whole: bool = False  # all of a table's columns are wanted, not just those of `keys`
    json_shapes: bool = False  # a table's objects lack the fields that are null in them
    fields: tuple[str, ...] = ()  # with `whole`: those that the job names all the same
    temporary_bytes: int = NO_LIMIT  # the most that a member of an archive may take on disk
    batch_bytes: int = BATCH_BYTES
    quoting: str | None = None  # "on" or "off"; by default, a CSV file must make it clear
    hive_texts: tuple[str, ...] = ()  # the columns of Hive's folders whose digits are text
    named_folders: frozenset[str] = frozenset()  # a record's `_path` starts below one of them
    parents: "Parents | None" = None  # if the inputs are the shards of datasets

    def sees(self, field: str) -> bool:
        """Whether a record's field of this name can make a difference."""
        return self.whole or field in self.keys

    def open(self, item: "Input", limit: int = NO_LIMIT) -> Reader:
        """A reader that stops before record `limit`."""
        item = replace(item, hive_texts=self.hive_texts, named_folders=self.named_folders)
        return cast(Reader, resolve(item.format.reader)(item, self, limit))


@cache
def resolve(name: str) -> Any:
    """A reader or a converter, by its name in the table."""
    return pkgutil.resolve_name(f"{__name__}.{name}")
