"""The input formats, in one table. A format is a row here and a file with its `Reader`."""

import pkgutil
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, Protocol, cast

if TYPE_CHECKING:
    from dist_prep.cluster.phase import Tick
    from dist_prep.inputs.batch import Batch
    from dist_prep.inputs.catalog import Input

BOM = b"\xef\xbb\xbf"
HEAD_BYTES = 1 << 16  # a file's format is told from this much
BATCH_BYTES = 1 << 20
MAX_RECORD = 256 << 20
NO_LIMIT = 1 << 62


@dataclass(frozen=True)
class Format:
    name: str  # as the manifest has it
    magic: bytes | None  # a pattern for its first bytes
    reader: str
    access: Literal["bytes", "rows", "stream"]  # a stream can be read only from its start
    expansion: int = 1  # the bytes of text that a byte on disk likely holds
    library: tuple[str, str] | None = None  # an optional one that it needs, and its extra


_STREAM, _TABLE, _ARROW = "stream:StreamReader", "table:TableReader", ("pyarrow", "arrow")
JSONL = Format("jsonl", None, "jsonl:RangeReader", "bytes")
GZIP = Format("gzip", rb"\x1f\x8b", _STREAM, "stream", 4)
ZSTD = Format("zstd", rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", _STREAM, "stream", 4)
XZ = Format("xz", rb"\xfd7zXZ\0", _STREAM, "stream", 4)
BZIP2 = Format("bzip2", rb"BZh[1-9]", _STREAM, "stream", 4)
UTF16 = Format("utf16", rb"\xff\xfe(?!\0\0)|\xfe\xff", _STREAM, "stream")
PARQUET = Format("parquet", rb"PAR1", _TABLE, "rows", 3, _ARROW)
ARROW = Format("arrow", rb"ARROW1|\xff\xff\xff\xff", _TABLE, "rows", 1, _ARROW)
FORMATS = (JSONL, GZIP, ZSTD, XZ, BZIP2, UTF16, PARQUET, ARROW)


def format_of(head: bytes) -> Format:
    """A file's first bytes decide how it is read, not its name."""
    return next((each for each in FORMATS if each.magic and re.match(each.magic, head)), JSONL)


class Reader(Protocol):
    item: "Input"

    def piece(self, piece: int, pieces: int, step: int, tick: "Tick") -> Iterator["Batch"]:
        """One of the input's chunks. `tick` is called while the reader passes over others."""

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

    def open(self, item: "Input", limit: int = NO_LIMIT) -> Reader:
        """A reader that stops before record `limit`."""
        return _reader(item.format.reader)(item, self, limit)


@cache
def _reader(name: str) -> Callable[["Input", Reading, int], Reader]:
    return cast(Any, pkgutil.resolve_name(f"{__name__}.{name}"))  # type: ignore[no-any-return]
