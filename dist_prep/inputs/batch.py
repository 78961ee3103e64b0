"""A batch of records from one input, and the texts in it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
import xxhash

from dist_prep.arrays import Array
from dist_prep.errors import InputError
from dist_prep.inputs.catalog import Input
from dist_prep.inputs.column import Column, to_column
from dist_prep.inputs.extraction import Kind, extract_fields
from dist_prep.inputs.faults import Fault
from dist_prep.inputs.json_values import field_of, parse, parse_exactly


class Place(NamedTuple):
    """How many records and lines lie before some point of an input."""

    records: int = 0
    lines: int = 0


_BEGINNING = Place()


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
    member: tuple[str, int] | None = None  # in an archive: its name, and the lines before it

    def __len__(self) -> int:
        return len(self.records)

    def error(self, at: int, cause: str) -> InputError:
        """The error for one of these records."""
        path, line = self.input.path, int(self.lines[at])
        if self.member:
            return InputError(f"{path}, in {self.member[0]}:{line - self.member[1]}: {cause}")
        if not self.offset:
            return InputError(f"{path}:{line}: {cause}")
        error = UnplacedError(f"{path}: line {line} from byte {self.offset}: {cause}")
        error.item, error.offset, error.line, error.cause = self.input, self.offset, line, cause
        return error

    def opening(self) -> int:
        """A hash of the input's first record, if this batch has it, and otherwise 0."""
        if not len(self) or self.records[0] or self.offset:
            return 0
        first = self.take(np.arange(len(self)) == 0)
        return xxhash.xxh3_64_intdigest(first._as_bytes()) >> 2

    def _as_bytes(self) -> bytes:
        return ascii(self.values()).encode()

    @abstractmethod
    def columns(self, keys: Sequence[str]) -> list[Column]: ...

    @abstractmethod
    def values(self) -> list[Any]:
        """Each record whole, or a Fault."""

    def fields(self, keys: Sequence[str]) -> list[list[Any]]:
        """For each key, each record's value or a Fault."""
        records = self.values()
        return [[field_of(record, key) for record in records] for key in keys]

    @abstractmethod
    def take(self, chosen: Array) -> Self:
        """The records that a mask picks."""


@dataclass(frozen=True)
class LineBatch(Batch):
    data: bytes
    starts: Array
    stops: Array  # after the line's end and any blank lines

    def take(self, chosen: Array) -> Self:
        names = ("records", "lines", "starts", "stops")
        return replace(self, **{name: getattr(self, name)[chosen] for name in names})

    def _as_bytes(self) -> bytes:
        return b"".join(self.raw()).strip()

    def raw(self) -> list[bytes]:
        data = self.data
        return [data[a:b] for a, b in zip(self.starts.tolist(), self.stops.tolist(), strict=True)]

    def values(self) -> list[Any]:
        return list(map(parse, self.raw()))

    def fields(self, keys: Sequence[str]) -> list[list[Any]]:
        parsed = cache(lambda at: parse_exactly(self.data[self.starts[at] : self.stops[at]]))
        found = extract_fields(self.data, self.starts, self.stops, tuple(keys))
        columns = []
        for key, (kinds, texts) in zip(keys, found, strict=True):
            values: list[Any] = list(texts)
            for at in np.flatnonzero(kinds == Kind.OTHER).tolist():
                values[at] = parse_exactly(values[at].encode())
            for at in np.flatnonzero((kinds != Kind.OTHER) & (kinds != Kind.STRING)).tolist():
                values[at] = field_of(parsed(at), key)
            columns.append(values)
        return columns

    def columns(self, keys: Sequence[str]) -> list[Column]:
        """Whatever is not surely a string goes to the full parser, once for all keys."""
        found, parsed = extract_fields(self.data, self.starts, self.stops, tuple(keys)), {}
        columns = []
        for key, (kinds, texts) in zip(keys, found, strict=True):
            column, others = Column(texts), np.flatnonzero(kinds != Kind.STRING)
            if len(others):
                for at in others.tolist():
                    if at not in parsed:
                        parsed[at] = parse(self.data[self.starts[at] : self.stops[at]])
                values = [field_of(parsed[at], key) for at in others.tolist()]
                column = column.replacing(others, to_column(values, key))
            columns.append(column)
        return columns


@dataclass(frozen=True)
class FaultBatch(Batch):
    """One record that is known to be bad without being parsed, such as one that is too large."""

    fault: Fault

    def take(self, chosen: Array) -> Self:
        return replace(self, records=self.records[chosen], lines=self.lines[chosen])

    def values(self) -> list[Any]:
        return [self.fault] * len(self)

    def columns(self, keys: Sequence[str]) -> list[Column]:
        return [to_column([self.fault] * len(self), key) for key in keys]


def line_batch(
    item: Input, record: int, line: int, data: bytes, starts: Array, lines: Array, cost: int
) -> LineBatch:
    """The batch of `data`, which starts at `record` and `line`, from what `split_lines` found."""
    records, stops = np.arange(record, record + len(starts)), np.append(starts[1:], len(data))
    return LineBatch(item, records, lines + line, cost, data, starts, stops[: len(starts)])


def fault_batch(item: Input, record: int, line: int, cost: int, fault: Fault) -> FaultBatch:
    return FaultBatch(item, np.array([record]), np.array([line]), cost, fault)
