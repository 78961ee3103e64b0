"""A batch of records from one input, and the texts in it."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import orjson

from dist_prep.arrays import Array
from dist_prep.errors import InputError
from dist_prep.inputs.catalog import Input
from dist_prep.inputs.faults import Fault, Reason
from dist_prep.inputs.json_values import MOST_VALUES, TYPE_NAMES, field_of, parse

Text = str | list[str]  # a list is one document of several sequences
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass
class Column:
    """One key's value in each record. A record with a fault has an empty text."""

    texts: list[Text]
    faults: dict[int, Fault]
    repaired: int = 0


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

    @abstractmethod
    def columns(self, keys: Sequence[str]) -> list[Column]: ...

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

    def raw(self) -> list[bytes]:
        data = self.data
        return [data[a:b] for a, b in zip(self.starts.tolist(), self.stops.tolist(), strict=True)]

    def columns(self, keys: Sequence[str]) -> list[Column]:
        if len(keys) == 1 and "." not in keys[0]:
            key, loads = keys[0], orjson.loads
            # A view costs more to make than a short line costs to copy.
            data = memoryview(self.data) if len(self.data) > 1000 * len(self) else self.data
            spans = zip(self.starts.tolist(), self.stops.tolist(), strict=True)
            try:
                if len(self.data) > MOST_VALUES:
                    raise ValueError("`parse` must first see how many values there are")
                texts = [loads(data[start:stop])[key] for start, stop in spans]
                if set(map(type, texts)) == {str}:
                    return [Column(texts, {})]
            except (ValueError, KeyError, TypeError):
                pass
        records = [parse(line) for line in self.raw()]
        return [to_column([field_of(record, key) for record in records], key) for key in keys]


@dataclass(frozen=True)
class FaultBatch(Batch):
    """One record that is known to be bad without being parsed, such as one that is too large."""

    fault: Fault

    def take(self, chosen: Array) -> Self:
        return replace(self, records=self.records[chosen], lines=self.lines[chosen])

    def columns(self, keys: Sequence[str]) -> list[Column]:
        return [to_column([self.fault] * len(self), key) for key in keys]


def to_column(values: list[Any], key: str) -> Column:
    """Sort values into texts and faults. Null is an empty text."""
    column = Column(values, {})
    for at, value in enumerate(values):
        parts = [value] if type(value) is str else value
        if type(parts) is list and all(type(part) is str for part in parts):
            if not all(map(_is_unicode, parts)):
                parts = [_SURROGATE.sub("\ufffd", part) for part in parts]
                values[at] = parts[0] if type(value) is str else parts
                column.repaired += 1
            continue
        values[at] = []
        if isinstance(value, Fault):
            column.faults[at] = value
        elif value is not None:
            kind = TYPE_NAMES.get(type(value), f"a {type(value).__name__}")
            inner = " (a dot reaches inside an object)" if type(value) is dict else ""
            cause = f"{json.dumps(key)} is {kind}, not text or a list of texts"
            column.faults[at] = Fault(Reason.NOT_TEXT, cause, f"Pass another --key{inner}")
    return column


def _is_unicode(text: str) -> bool:
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def line_batch(
    item: Input, record: int, line: int, data: bytes, starts: Array, lines: Array, cost: int
) -> LineBatch:
    """The batch of `data`, which starts at `record` and `line`, from what `split_lines` found."""
    records, stops = np.arange(record, record + len(starts)), np.append(starts[1:], len(data))
    return LineBatch(item, records, lines + line, cost, data, starts, stops[: len(starts)])


def fault_batch(item: Input, record: int, line: int, cost: int, fault: Fault) -> FaultBatch:
    return FaultBatch(item, np.array([record]), np.array([line]), cost, fault)
