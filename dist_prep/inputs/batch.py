"""A batch of records from one input, and the texts in it."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import orjson

from dist_prep.cluster.comm import Array
from dist_prep.inputs.catalog import Input
from dist_prep.inputs.survey import BOM

BATCH_BYTES = 1 << 20
MAX_RECORD = 256 << 20
NO_LIMIT = 1 << 62
REASONS = ("empty", "invalid_json", "invalid_utf8", "missing_key", "not_text", "too_large")
Text = str | list[str]  # a list is one document of several sequences
_SURROGATE = re.compile("[\ud800-\udfff]")
_LONG_NUMBER = re.compile(rb"[0-9]{19}")
_NAMES = {dict: "an object", list: "a list", int: "a number", float: "a number", bool: "a boolean"}


@dataclass(frozen=True)
class Fault:
    """Why a record gives no text."""

    reason: str
    cause: str
    remedy: str

    def message(self, path: str, line: int) -> str:
        return f"{path}:{line}: {self.cause}. {self.remedy}, or pass --on-error skip."


@dataclass
class Column:
    """One key's value in each record. A record with a fault has an empty text."""

    texts: list[Text]
    faults: dict[int, Fault]
    repaired: int = 0


@dataclass(frozen=True)
class Batch(ABC):
    input: Input
    records: Array  # each record's number in its input
    lines: Array  # and its line or row, from 1
    cost: int  # the bytes on disk that this batch stands for

    def __len__(self) -> int:
        return len(self.records)

    @property
    def text_bytes(self) -> int:
        """About how much text it holds."""
        return BATCH_BYTES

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

    @property
    def text_bytes(self) -> int:
        return len(self.data)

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
                texts = [loads(data[start:stop])[key] for start, stop in spans]
                if set(map(type, texts)) == {str}:
                    return [Column(texts, {})]
            except (ValueError, KeyError, TypeError):
                pass
        records = [parse(line) for line in self.raw()]
        return [to_column([field(record, key) for record in records], key) for key in keys]


@dataclass(frozen=True)
class OversizeBatch(Batch):
    """One record that was passed over without being loaded."""

    limit: int

    def take(self, chosen: Array) -> Self:
        return replace(self, records=self.records[chosen], lines=self.lines[chosen])

    def columns(self, keys: Sequence[str]) -> list[Column]:
        return [to_column([too_large(self.limit)] * len(self), key) for key in keys]


def parse(line: bytes, integer: Callable[[str], object] = float) -> Any:
    """A line's JSON value, or a Fault. Integers past 64 bits may lose digits."""
    try:
        return orjson.loads(line)
    except orjson.JSONDecodeError:  # it also refuses NaN, raw tabs and lone surrogates
        return _parse_leniently(line, integer)


def parse_exactly(line: bytes) -> Any:
    return (_parse_leniently if _LONG_NUMBER.search(line) else parse)(line, int)


def _parse_leniently(line: bytes, integer: Callable[[str], object]) -> Any:
    if b"\0" in line:  # a hole left by a crash can join two records into one that would parse
        cause = f"a zero byte at column {line.index(0) + 1}"
        return Fault("invalid_json", cause, "The file is damaged: fetch it again")
    try:
        text = line.removeprefix(BOM).decode().rstrip(" \t\r\n")
        return json.loads(text, strict=False, parse_int=integer)
    except UnicodeDecodeError as error:
        return Fault(
            "invalid_utf8",
            f"byte 0x{error.object[error.start]:02X} at column {error.start + 1} is not UTF-8",
            "If the file is Windows-1252, convert it with `iconv -f cp1252 -t utf-8`",
        )
    except RecursionError:
        return Fault("invalid_json", "JSON nested past the parser's limit", "Flatten the record")
    except json.JSONDecodeError as error:
        cause = f"not JSON: {error.msg.removesuffix(' at')} at column {error.pos + 1}"
        remedy = "Put one whole JSON object on each line"
        if text[error.pos - 1 : error.pos] == "\r" and error.msg == "Extra data":
            remedy = "Its records are parted by CR alone: convert it with `tr '\\r' '\\n'`"
        return Fault("invalid_json", f"{cause}, near {text[error.pos : error.pos + 20]!a}", remedy)
    except ValueError as error:
        return Fault("invalid_json", str(error).partition(";")[0], "Quote the number")


def too_large(limit: int) -> Fault:
    cause = f"the record is over the limit of {limit:,} bytes"
    return Fault("too_large", cause, "Raise --max-record-size")


def missing_key(key: str, found: Sequence[str], texts: Sequence[str]) -> Fault:
    """`texts` are the keys among `found` that hold text, likeliest first."""
    shown = ", ".join(json.dumps(name[:60]) for name in found[:12]) + ", ..." * (len(found) > 12)
    guess = texts[0] if texts and texts[0].isprintable() and len(texts[0]) < 60 else "NAME"
    cause = f"no key {json.dumps(key)} (found {shown or 'none'})"
    return Fault("missing_key", cause, f"Pass --key {guess}")


def field(record: Any, key: str) -> Any:
    """A parsed record's value under a key, in which dots reach into objects; or a Fault."""
    if isinstance(record, Fault):
        return record
    if type(record) is not dict:
        kind = _NAMES.get(type(record), "a bare value")
        return Fault("not_text", f"the record is {kind}, not an object", "Wrap it in an object")
    if key in record:
        return record[key]
    value, path = record, ""
    for part in key.split("."):
        if value is None:
            break
        if type(value) is not dict or part not in value:
            fields = value if type(value) is dict else {}
            sizes = {path + name: len(item) for name, item in fields.items() if type(item) is str}
            longest_first = sorted(sizes, key=lambda name: -sizes[name])
            return missing_key(key, [path + name for name in fields], longest_first)
        value, path = value[part], f"{path}{part}."
    return value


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
            kind = _NAMES.get(type(value), f"a {type(value).__name__}")
            inner = " (a dot reaches inside an object)" if type(value) is dict else ""
            cause = f"{json.dumps(key)} is {kind}, not text or a list of texts"
            column.faults[at] = Fault("not_text", cause, f"Pass another --key{inner}")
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


def oversize_batch(item: Input, record: int, line: int, cost: int, limit: int) -> OversizeBatch:
    return OversizeBatch(item, np.array([record]), np.array([line]), cost, limit)
