"""From any stream to JSONL in which each record stands on the line where it began.

A converter is a function of (blocks, a name for messages, the reading), and yields `Converted`.
"""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import orjson

from dist_prep.errors import InputError
from dist_prep.inputs.faults import Fault
from dist_prep.inputs.file_formats import JSONL, ZIP, Format, content_format, format_of
from dist_prep.inputs.readers import Reading, resolve
from dist_prep.inputs.readers.lookalikes import check_text
from dist_prep.inputs.readers.unpacking import InOrder, unpacked


class Member(NamedTuple):
    """What follows, from the start of a line, is this member of an archive."""

    name: str


# A Fault stands for one bad record, on a line that is otherwise blank.
Converted = bytes | Fault | Member


def json_line(record: dict[str, Any], lines: int = 1) -> bytes:
    """Text that was decoded with surrogateescape stays invalid, so that the parser says so."""
    try:
        data = orjson.dumps(record, default=str)
    except TypeError:
        data = json.dumps(record, ensure_ascii=False, default=str).encode(
            "utf-8", "surrogateescape"
        )
    return data + b"\n" * lines


def decoded(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def convert(
    found: Format, head: bytes, blocks: Iterator[bytes], path: str, reading: Reading
) -> Iterator[Converted]:
    if found is not JSONL and not found.converter:
        raise InputError(f"{path}: holds {found.name}, not JSONL. Unpack it first.")
    if not found.magic:
        check_text(path, head, found)
    return resolve(found.converter)(blocks, path, reading) if found.converter else blocks


def to_jsonl(file: InOrder, path: str, reading: Reading) -> Iterator[Converted]:
    if format_of(file.file.read(0, 512)) is ZIP:  # it is read from its end
        return cast(Iterator[Converted], resolve(str(ZIP.converter))(file, path, reading))
    head, blocks = unpacked(file)
    return convert(content_format(path, head, reading.text_unit), head, blocks, path, reading)
