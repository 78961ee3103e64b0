"""The input formats, in one table, and how a file's format is told.

A format is a row here, and a reader or a converter in `readers`.
"""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

BOM = b"\xef\xbb\xbf"
HEAD_BYTES = 1 << 16  # a file's format is told from this much


@dataclass(frozen=True)
class Format:
    name: str  # as the manifest has it
    magic: bytes | None  # a pattern for its first bytes
    reader: str
    access: Literal["bytes", "rows", "stream"]  # a stream can be read only from its start
    expansion: int = 1  # the bytes of text that a byte on disk likely holds
    library: tuple[str, str] | None = None  # an optional one that it needs, and its extra
    converter: str | None = None  # turns it into JSONL
    endings: tuple[str, ...] = ()  # of its files' names, before that of any compression


def _converted(name: str, magic: bytes | None, converter: str, *endings: str) -> Format:
    expansion = 4 if name == "zip" else 1
    return Format(name, magic, _STREAM, "stream", expansion, None, converter, endings)


_STREAM, _TABLE, _ARROW = "stream:StreamReader", "table:TableReader", ("pyarrow", "arrow")
JSONL = Format("jsonl", None, "jsonl:RangeReader", "bytes", endings=(".jsonl", ".ndjson", ".json"))
# The next five hold JSONL. Any other stream may be packed in these ways too.
GZIP = Format("gzip", rb"\x1f\x8b", _STREAM, "stream", 4)
ZSTD = Format("zstd", rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", _STREAM, "stream", 4)
XZ = Format("xz", rb"\xfd7zXZ\0", _STREAM, "stream", 4)
BZIP2 = Format("bzip2", rb"BZh[1-9](1AY&SY|\x17rE8P)", _STREAM, "stream", 4)
UTF16 = Format("utf16", rb"\xff\xfe(?!\0\0)|\xfe\xff", _STREAM, "stream")
COMPRESSIONS = (GZIP, ZSTD, XZ, BZIP2)
PACKINGS = (*COMPRESSIONS, UTF16)
# A text may start with the letters of a magic, so each pattern takes in a byte that follows them.
_PARQUET_MAGIC = rb"PAR1[\0-\x08\x0e-\x1f]"
PARQUET = Format("parquet", _PARQUET_MAGIC, _TABLE, "rows", 3, _ARROW, None, (".parquet", ".pq"))
ARROW = Format(
    "arrow", rb"ARROW1\0|\xff{4}", _TABLE, "rows", 1, _ARROW, None, (".arrow", ".feather")
)
JSON_ARRAY = _converted("json_array", None, "json_array:convert")
TEXT = _converted("text", None, "text:convert", ".txt", ".text")
CSV = _converted("csv", None, "delimited:convert", ".csv", ".tsv")
WET = _converted("wet", rb"WARC/\d\.\d+(\r|\n|\Z)", "wet:convert", ".wet")
_WEB = ("resiliparse.extract.html2text", "web")
WARC = replace(_converted("warc", None, "web:convert_warc", ".warc"), library=_WEB)
HTML = replace(_converted("html", None, "web:convert_html", ".html", ".htm"), library=_WEB)
TAR = _converted("tar", rb"(?s).{257}ustar( {2})?\0", "archives:convert_tar", ".tar", ".tgz")
ZIP = _converted("zip", rb"PK\x03\x04", "archives:convert_zip", ".zip")
SHARD = Format("shard", None, "stored:ShardReader", "rows")  # of a dataset
FORMATS = (
    JSONL,
    *PACKINGS,
    PARQUET,
    ARROW,
    JSON_ARRAY,
    TEXT,
    CSV,
    WET,
    TAR,
    ZIP,
    SHARD,
    WARC,
    HTML,
)
_COMPRESSED_NAME = re.compile(r"\.(gz|zst|zstd|xz|bz2)$", re.IGNORECASE)
_BY_ENDING = {ending: each for each in FORMATS for ending in each.endings}
_MAGICS = [(each, re.compile(each.magic).match) for each in (TAR, *FORMATS) if each.magic]


def format_of(head: bytes) -> Format:
    """By a file's first bytes, which count for more than its name."""
    return next((each for each, match in _MAGICS if match(head)), JSONL)


def format_named(path: str) -> tuple[str, Format | None]:
    """A path without its format's and its compression's endings, and the format that they name."""
    stem, ending = os.path.splitext(bare := _COMPRESSED_NAME.sub("", path))
    found = _BY_ENDING.get(ending.lower())
    return (stem, found) if found else (bare, None if bare == path else JSONL)


def is_only_compressed(endings: str) -> bool:
    return bool(_COMPRESSED_NAME.fullmatch(endings))


def _json(line: bytes) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(line)
    return None


def _is_jsonl(first: bytes, rest: bytes) -> bool:
    """The first record may be a bad one, or go on past the bytes that we have."""
    if not first.startswith(b"{"):
        return False
    if len(first) > HEAD_BYTES // 2:
        return bool(re.match(rb'\{\s*"', first))
    return any(isinstance(_json(line), dict) for line in (first, rest.lstrip().partition(b"\n")[0]))


def content_format(path: str, head: bytes, text_unit: str | None) -> Format:
    """What a file holds, from its first bytes once unpacked. Text and CSV need their names."""
    if (found := format_of(head)) is WET and re.search(
        rb"(?im)^warc-type: *(request|response)", head
    ):
        return WARC
    if found is not JSONL:
        return found
    stem, named = format_named(path)
    first, _, rest = head.removeprefix(BOM).lstrip().partition(b"\n")
    if text_unit and (
        named is TEXT or not path[len(stem) :].lower().startswith(JSONL.endings + CSV.endings)
    ):
        return TEXT
    if named in (TEXT, CSV, HTML):
        return JSONL if _is_jsonl(first, rest) else named
    one_of_many = first.startswith(b"[") and rest.strip() and _json(first) is not None
    return JSON_ARRAY if first.startswith(b"[") and not one_of_many else JSONL
