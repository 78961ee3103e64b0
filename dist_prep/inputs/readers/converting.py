"""From any stream to JSONL in which each record stands on the line where it began.

A converter is a function of (blocks, a name for messages, the reading), and yields `Converted`.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import orjson

from dist_prep.errors import InputError
from dist_prep.inputs.batch import Member
from dist_prep.inputs.faults import Fault, not_utf8
from dist_prep.inputs.file_formats import HTML, JSONL, WARC, ZIP, Format, content_format, format_of
from dist_prep.inputs.readers import Reading, resolve
from dist_prep.inputs.readers.lookalikes import check_text
from dist_prep.inputs.readers.unpacking import InOrder, unpacked

# A table or a zip is compressed already, so as a member it is seldom far larger than its archive.
_MOST_PACKED, _ALWAYS_ROOM = 200, 64 << 20


# A Fault stands for one bad record, on a line that is otherwise blank. A Member says where in an
# archive the lines that follow come from.
Converted = bytes | Fault | Member


def json_line(record: dict[str, Any], lines: int = 1) -> bytes:
    try:
        data = orjson.dumps(record, default=str, option=orjson.OPT_NON_STR_KEYS)
    except TypeError:  # an integer past 64 bits, or a lone surrogate
        data = json.dumps(record, default=str).encode()
    return data + b"\n" * lines


def json_lines(records: list[dict[str, Any]]) -> list[bytes]:
    """`json_line` for each. They are written in one call, as a list with line ends in between."""
    items: list[Any] = [orjson.Fragment(b"\n")] * (2 * len(records))
    items[::2] = records
    try:
        listed = orjson.dumps(items, default=str, option=orjson.OPT_NON_STR_KEYS)
    except TypeError:
        return list(map(json_line, records))
    return (listed[1:-1] + b",").replace(b",\n,", b"\n").splitlines(keepends=True)[: len(records)]


def text_record(text: bytes, lines: int = 1, **fields: Any) -> Iterator[Converted]:
    """A record with this text, which took up so many lines."""
    try:
        yield json_line({"text": text.decode(), **fields}, lines)
    except UnicodeDecodeError as error:
        yield not_utf8(error)
        yield b"\n" * lines


def convert(
    found: Format, head: bytes, blocks: Iterator[bytes], path: str, reading: Reading
) -> Iterator[Converted]:
    if found is not JSONL and not found.converter:
        raise InputError(f"{path}: holds {found.name}, not JSONL. Unpack it first.")
    if not found.magic and found not in (WARC, HTML):
        check_text(path, head, found)
    return resolve(found.converter)(blocks, path, reading) if found.converter else blocks


def to_jsonl(file: InOrder, path: str, reading: Reading) -> Iterator[Converted]:
    room = max(file.file.size * _MOST_PACKED, _ALWAYS_ROOM)
    reading = replace(reading, temporary_bytes=room)
    if format_of(file.file.read(0, 512)) is ZIP:  # it is read from its end
        return cast(Iterator[Converted], resolve(str(ZIP.converter))(file, path, reading))
    head, blocks = unpacked(file)
    return convert(content_format(path, head, reading.text_unit), head, blocks, path, reading)
