"""Parsing one line of JSON, and reaching a field in it. This decides which records are bad."""

import json
import re
from collections.abc import Callable
from typing import Any

import orjson

from dist_prep.inputs.faults import (
    INVALID_JSON,
    INVALID_UTF8,
    NOT_TEXT,
    TOO_LARGE,
    Fault,
    missing_key,
)
from dist_prep.inputs.file_formats import BOM
from dist_prep.inputs.json_structure import has_more_values

MOST_VALUES = 1 << 24
_LONG_NUMBER = re.compile(rb"[0-9]{19}")
TYPE_NAMES = {
    dict: "an object",
    list: "a list",
    int: "a number",
    float: "a number",
    bool: "a boolean",
}


def parse(line: bytes, integer: Callable[[str], object] = float) -> Any:
    """A line's JSON value, or a Fault. Integers past 64 bits may lose digits."""
    if len(line) > MOST_VALUES and has_more_values(line, MOST_VALUES):
        cause = f"the record holds over {MOST_VALUES:,} values, which would take gigabytes to parse"
        return Fault(TOO_LARGE, cause, "Remove the field that holds them")
    try:
        return orjson.loads(line)
    except orjson.JSONDecodeError:  # it also refuses NaN, raw tabs and lone surrogates
        return _parse_leniently(line, integer)


def parse_exactly(line: bytes) -> Any:
    return (_parse_leniently if _LONG_NUMBER.search(line) else parse)(line, int)


def _parse_leniently(line: bytes, integer: Callable[[str], object]) -> Any:
    if b"\0" in line:  # a hole left by a crash can join two records into one that would parse
        cause = f"a zero byte at column {line.index(0) + 1}"
        return Fault(INVALID_JSON, cause, "The file is damaged: fetch it again")
    try:
        text = line.removeprefix(BOM).decode().rstrip(" \t\r\n")
        return json.loads(text, strict=False, parse_int=integer)
    except UnicodeDecodeError as error:
        return Fault(
            INVALID_UTF8,
            f"byte 0x{error.object[error.start]:02X} at column {error.start + 1} is not UTF-8",
            "If the file is Windows-1252, convert it with `iconv -f cp1252 -t utf-8`",
        )
    except RecursionError:
        return Fault(INVALID_JSON, "JSON nested past the parser's limit", "Flatten the record")
    except json.JSONDecodeError as error:
        cause = f"not JSON: {error.msg.removesuffix(' at')} at column {error.pos + 1}"
        remedy = "Put one whole JSON object on each line"
        if text[error.pos - 1 : error.pos] == "\r" and error.msg == "Extra data":
            remedy = "Its records are parted by CR alone: convert it with `tr '\\r' '\\n'`"
        return Fault(INVALID_JSON, f"{cause}, near {text[error.pos : error.pos + 20]!a}", remedy)
    except ValueError as error:
        return Fault(INVALID_JSON, str(error).partition(";")[0], "Quote the number")


def field_of(record: Any, key: str) -> Any:
    """A parsed record's value under a key, in which dots reach into objects; or a Fault."""
    if isinstance(record, Fault):
        return record
    if type(record) is not dict:
        kind = TYPE_NAMES.get(type(record), "a bare value")
        return Fault(NOT_TEXT, f"the record is {kind}, not an object", "Wrap it in an object")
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
