"""Parsing one line of JSON. This decides which records are bad."""

import json
import re
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import orjson

from dist_prep.columns.texts import Texts
from dist_prep.inputs.faults import (
    INVALID_JSON,
    TOO_LARGE,
    Fault,
    not_utf8,
)
from dist_prep.inputs.file_formats import BOM
from dist_prep.inputs.json_structure import has_more_values

MOST_VALUES = 1 << 24
_LONG = 19  # digits, from which a number may not fit 64 bits
_LONG_NUMBER = re.compile(b"[0-9]{%d}" % _LONG)
TYPE_NAMES = {
    dict: "an object",
    list: "a list",
    int: "a number",
    float: "a number",
    bool: "a boolean",
}


def parse(line: bytes, integer: Callable[[str], object] = float, *, is_odd: bool = False) -> Any:
    """A line's JSON value, or a Fault. Integers past 64 bits may lose digits.

    `is_odd` says that the line is unlikely to be strict JSON, which saves a try.
    """
    if len(line) > MOST_VALUES and has_more_values(line, MOST_VALUES):
        cause = f"the record holds over {MOST_VALUES:,} values, which would take gigabytes to parse"
        return Fault(TOO_LARGE, cause, "Remove the field that holds them")
    if is_odd:
        return _parse_leniently(line, integer)
    try:
        return orjson.loads(line)
    except orjson.JSONDecodeError:  # it also refuses NaN, raw tabs and lone surrogates
        return _parse_leniently(line, integer)


def parse_exactly(line: bytes) -> Any:
    return (_parse_leniently if _LONG_NUMBER.search(line) else parse)(line, int)


def parse_each(values: Texts) -> list[Any]:
    """`parse_exactly` for many values that are sound JSON. One call is far quicker than many."""
    packed = values.back_to_back()
    listed = b"[%b]" % np.insert(packed.data, packed.starts[1:], ord(",")).tobytes()
    together = parse(listed, int) if values.sizes.max(initial=0) < _LONG else parse_exactly(listed)
    if isinstance(together, Fault):  # only some may be past a limit
        return [parse_exactly(bytes(each)) for each in values.views()]
    return list(together)


@cache
def _lenient_decoder(integer: Callable[[str], object]) -> json.JSONDecoder:
    return json.JSONDecoder(strict=False, parse_int=integer)


def _parse_leniently(line: bytes, integer: Callable[[str], object]) -> Any:
    if b"\0" in line:  # a hole left by a crash can join two records into one that would parse
        cause = f"a zero byte at column {line.index(0) + 1}"
        return Fault(INVALID_JSON, cause, "The file is damaged: fetch it again")
    try:
        text = line.removeprefix(BOM).decode().rstrip(" \t\r\n")
        return _lenient_decoder(integer).decode(text)
    except UnicodeDecodeError as error:
        return not_utf8(error)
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
