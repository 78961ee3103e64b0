"""A batch of records from one input, and the texts in it."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
import xxhash

from dist_prep import native
from dist_prep.arrays import Array
from dist_prep.errors import InputError
from dist_prep.inputs.catalog import Input
from dist_prep.inputs.column import Column, to_column
from dist_prep.inputs.extraction import Extracted, Kind, extract_fields
from dist_prep.inputs.faults import Fault, missing_key
from dist_prep.inputs.fields import (
    COMPUTED,
    PATH,
    as_cell,
    column_of,
    field_of,
    is_missing,
    partition_of,
)
from dist_prep.inputs.file_formats import CSV, format_named
from dist_prep.inputs.json_values import parse, parse_each, parse_exactly


class Place(NamedTuple):
    """How many records and lines lie before some point of an input."""

    records: int = 0
    lines: int = 0


_BEGINNING = Place()


class Member(NamedTuple):
    """A file in an archive."""

    name: str
    lines_before: int = 0  # in the archive's earlier members


class Setting(NamedTuple):
    """What a file's path and format add to its records."""

    partition: dict[str, Any]  # a record's own field counts for more than one of these
    is_csv: bool


def setting_of(member: Member) -> Setting:
    return Setting(partition_of(member.name), format_named(member.name)[1] is CSV)


class UnplacedError(InputError):
    """A fault in a record whose line is known only as counted from a byte of its input."""

    item: Input
    offset: int
    line: int
    cause: str


@dataclass(frozen=True)
class Batch(ABC):
    input: Input
    records: Array  # each record's number in its input
    lines: Array  # and its line or row, from 1
    cost: int  # the bytes on disk that this batch stands for
    _: KW_ONLY
    # In a chunk: the numbers at the chunk's start, and those after this batch.
    start: Place = _BEGINNING
    end: Place = _BEGINNING
    offset: int = 0  # a reader that starts in mid-file numbers from this byte on
    byte: int = 0  # in a plain file, where its `cost` bytes begin
    # In an archive: the members that these records may lie in. They all have the same `Setting`.
    members: Sequence[Member] = ()

    def __len__(self) -> int:
        return len(self.records)

    def error(self, at: int, cause: str) -> InputError:
        """The error for one of these records."""
        path, line = self.input.path, int(self.lines[at])
        if self.members:
            member = next(each for each in reversed(self.members) if each.lines_before < line)
            return InputError(f"{path}, in {member.name}:{line - member.lines_before}: {cause}")
        if not self.offset:
            return InputError(f"{path}:{line}: {cause}")
        error = UnplacedError(f"{path}: line {line} from byte {self.offset}: {cause}")
        error.item, error.offset, error.line, error.cause = self.input, self.offset, line, cause
        return error

    @property
    def text_bytes(self) -> int:
        """About the size of the records as they are held."""
        return self.cost

    @property
    def sizes(self) -> Array:
        """About the bytes of each record."""
        return np.full(len(self), self.text_bytes // max(len(self), 1))

    def opening(self) -> int:
        """A hash of the input's first record, if this batch has it, and otherwise 0."""
        if not len(self) or self.records[0] or self.offset:
            return 0
        first = self.take(np.arange(len(self)) == 0)
        return xxhash.xxh3_64_intdigest(first._as_bytes()) >> 2

    def _as_bytes(self) -> bytes:
        return ascii(self._own_values()).encode()

    @property
    def _setting(self) -> Setting:
        if self.members:
            return setting_of(self.members[-1])
        return Setting(
            partition_of(self.input.path, self.input.hive_texts), self.input.format is CSV
        )

    def values(self) -> list[Any]:
        """Each record whole, or a Fault."""
        records, (partition, is_csv) = self._own_values(), self._setting
        for record in records if partition or is_csv else ():
            if type(record) is dict:
                if is_csv:
                    record.update({name: as_cell(value) for name, value in record.items()})
                record.update({n: value for n, value in partition.items() if n not in record})
        return records

    def ready_for(self, keys: Sequence[str]) -> Self:
        """The same records, for a caller that will ask for these keys in several calls."""
        return self

    def fields(self, keys: Sequence[str]) -> list[list[Any]]:
        """For each key, each record's value or a Fault."""
        columns, (partition, is_csv) = self._own_fields(keys), self._setting
        for key, values in zip(keys, columns, strict=True):
            if is_csv:
                values[:] = map(as_cell, values)
            if key in partition:
                values[:] = [partition[key] if is_missing(each) else each for each in values]
            if key == PATH:
                values[:] = [
                    b if is_missing(a) else a for a, b in zip(values, self.paths(), strict=True)
                ]
        return columns

    def paths(self) -> list[str]:
        """Each record's `_path`."""
        if not self.members:
            return [self.input.named_path] * len(self)
        places = np.searchsorted([each.lines_before for each in self.members], self.lines) - 1
        return [f"{self.input.named_path}/{self.members[at].name}" for at in places.tolist()]

    def columns(self, keys: Sequence[str]) -> list[Column]:
        """For each key, each record's text."""
        if self._setting.partition.keys().isdisjoint(keys) and PATH not in keys:
            return self._own_columns(keys)
        return list(map(to_column, self.fields(keys), keys))

    @abstractmethod
    def _own_values(self) -> list[Any]:
        """This and the next two give only what is stored in the records themselves."""

    @abstractmethod
    def _own_fields(self, keys: Sequence[str]) -> list[list[Any]]: ...

    @abstractmethod
    def _own_columns(self, keys: Sequence[str]) -> list[Column]: ...

    @abstractmethod
    def take(self, chosen: Array) -> Self:
        """The records that a mask picks."""


@dataclass(frozen=True)
class LineBatch(Batch):
    data: bytes
    starts: Array
    stops: Array  # after the line's end and any blank lines
    extracted: dict[str, Extracted] | None = None  # by key, so that the lines are scanned once

    def take(self, chosen: Array) -> Self:
        names = ("records", "lines", "starts", "stops")
        taken = {name: getattr(self, name)[chosen] for name in names}
        return replace(self, extracted=None, **taken)

    def ready_for(self, keys: Sequence[str]) -> Self:
        return replace(self, extracted=dict(zip(keys, self._extract(keys), strict=True)))

    def _extract(self, keys: Sequence[str]) -> list[Extracted]:
        if self.extracted and self.extracted.keys() >= set(keys):
            return [self.extracted[key] for key in keys]
        return extract_fields(self.data, self.starts, self.stops, tuple(keys))

    def _as_bytes(self) -> bytes:
        return b"".join(self.raw()).strip()

    @property
    def text_bytes(self) -> int:
        return int((self.stops - self.starts).sum())

    @property
    def sizes(self) -> Array:
        return np.asarray(self.stops - self.starts)

    def raw(self) -> list[bytes]:
        data = self.data
        return [data[a:b] for a, b in zip(self.starts.tolist(), self.stops.tolist(), strict=True)]

    def _own_values(self) -> list[Any]:
        return list(map(parse, self.raw()))

    def _own_fields(self, keys: Sequence[str]) -> list[list[Any]]:
        parsed = cache(lambda at: parse_exactly(self.data[self.starts[at] : self.stops[at]]))
        found = self._extract(keys)
        columns = []
        for key, (kinds, texts) in zip(keys, found, strict=True):
            strings, others = kinds == Kind.STRING, kinds == Kind.OTHER
            values = np.empty(len(self), object)
            values[strings] = np.fromiter(texts[strings], object)
            values[others] = np.fromiter(parse_each(texts[others]), object)
            absent = (kinds == Kind.MISSING) & key.startswith(COMPUTED)  # as a rule, so no parsing
            values[absent] = missing_key(key, (), ())
            for at in np.flatnonzero(~(strings | others | absent)).tolist():
                values[at] = field_of(parsed(at), key)
            columns.append(values.tolist())
        return columns

    def _own_columns(self, keys: Sequence[str]) -> list[Column]:
        """Whatever is not surely a string goes to the full parser, once for all keys."""
        found, parsed = self._extract(keys), {}
        columns = []
        for key, (kinds, texts) in zip(keys, found, strict=True):
            column, others = Column(texts), np.flatnonzero(kinds != Kind.STRING)
            if len(others):
                spans = others.tolist(), self.starts[others].tolist(), self.stops[others].tolist()
                odd = ((kinds[others] == Kind.UNSURE) & native.BUILT).tolist()
                for at, start, stop, is_odd in zip(*spans, odd, strict=True):
                    if at not in parsed:
                        parsed[at] = parse(self.data[start:stop], is_odd=is_odd)
                values = [field_of(parsed[at], key) for at in others.tolist()]
                column = column.replacing(others, to_column(values, key))
            columns.append(column)
        return columns


@dataclass(frozen=True)
class ValueBatch(Batch):
    """Records that are Python's values already, or Faults."""

    held: list[Any]
    source_bytes: int = 0  # of the records that these were made from

    @classmethod
    def in_place_of(cls, batch: Batch, values: list[Any]) -> Self:
        where = {each.name: getattr(batch, each.name) for each in dataclasses.fields(Batch)}
        return cls(held=values, source_bytes=batch.text_bytes, **where)

    @property
    def text_bytes(self) -> int:
        return self.source_bytes or self.cost

    @property
    def _setting(self) -> Setting:
        return Setting({}, is_csv=False)

    def take(self, chosen: Array) -> Self:
        held = list(compress(self.held, chosen.tolist()))
        return replace(self, records=self.records[chosen], lines=self.lines[chosen], held=held)

    def _own_values(self) -> list[Any]:
        return self.held.copy()

    def _own_fields(self, keys: Sequence[str]) -> list[list[Any]]:
        return [column_of(self.held, key) for key in keys]

    def _own_columns(self, keys: Sequence[str]) -> list[Column]:
        return list(map(to_column, self._own_fields(keys), keys))


def line_batch(
    item: Input, record: int, line: int, data: bytes, starts: Array, lines: Array, cost: int
) -> LineBatch:
    """The batch of `data`, which starts at `record` and `line`, from what `split_lines` found."""
    records, stops = np.arange(record, record + len(starts)), np.append(starts[1:], len(data))
    return LineBatch(item, records, lines + line, cost, data, starts, stops[: len(starts)])


def fault_batch(item: Input, record: int, line: int, cost: int, fault: Fault) -> ValueBatch:
    """One record that is known to be bad without being parsed, such as one that is too large."""
    return ValueBatch(item, np.array([record]), np.array([line]), cost, [fault])
