"""Reaching a field of a record, and the fields that a record has by where and how it is stored."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import repeat, takewhile
from typing import Any
from urllib.parse import unquote

from dist_prep.inputs.faults import MISSING_KEY, NOT_TEXT, Fault, missing_key, unwrapping
from dist_prep.inputs.json_values import TYPE_NAMES, parse_exactly

_INTEGER = re.compile(r"-?[0-9]{1,18}")
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_SPELLED = {"true": True, "false": False, "1": True, "0": False}
PATH = "_path"
COMPUTED = (PATH, "_tokens", "_stats.")  # the fields that a record has unless it has its own
_ABSENT = object()
_SEQUENCES = list, tuple


class Flag(str):
    """A CSV cell that spells a boolean. It is that text, and also that boolean."""

    def __bool__(self) -> bool:
        return _SPELLED[self.strip().lower()]

    def __eq__(self, other: object) -> bool:
        return bool(self) is other if isinstance(other, bool) else super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def as_cell(value: Any) -> Any:
    """A value from CSV, or from a folder's name. Both have only texts."""
    is_flag = type(value) is str and len(value) < 8 and value.strip().lower() in _SPELLED
    return Flag(value) if is_flag else value


@lru_cache(maxsize=64)
def partition_of(path: str, texts: tuple[str, ...] = ()) -> dict[str, Any]:
    """The fields that Hive's folders give each record of a file, as in `lang=en/year=2024/`.

    Digits are a number, except in the columns that `texts` names.
    """
    fields = dict[str, Any]()
    for folder in takewhile(lambda name: "=" in name[1:], reversed(path.split("/")[:-1])):
        name, _, value = map(unquote, folder.partition("="))
        typed = int(value) if _INTEGER.fullmatch(value) and name not in texts else as_cell(value)
        fields.setdefault(name, None if value == HIVE_NULL else typed)
    return fields


def mixed_columns(paths: Iterable[str]) -> tuple[str, ...]:
    """The Hive columns with both numbers and words. A column has one type, so they are text."""
    numbers, words = set[str](), set[str]()
    for folder in {path.rpartition("/")[0] for path in paths if "=" in path}:
        for name, value in partition_of(folder + "/").items():
            if value is not None:
                (numbers if type(value) is int else words).add(name)
    return tuple(sorted(numbers & words))


def _plainly(name: str) -> str:
    return re.sub(r"[\s_]+", "", name).casefold()


def columns_named(key: str, names: Sequence[str]) -> list[str]:
    """The columns of a table that a name may mean: itself, or those in another case or spacing."""
    exact = [name for name in names if name == key]
    return exact or [name for name in names if _plainly(name) == _plainly(key)]


@lru_cache(maxsize=256)
def parts_of(key: str) -> list[str]:
    """Both `spans[0].name` and `spans.0.name` lead through a list."""
    return re.sub(r"\[(-?\d+)\]", r".\1", key).split(".")


def _unpacked(value: Any) -> Any:
    """JSON that is kept as text counts as what it spells, once a key reaches into it."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        parsed = parse_exactly(value.encode("utf-8", "surrogatepass"))
        return value if isinstance(parsed, Fault) else parsed
    return value


def _inside(value: Any, part: str) -> Any:
    if type(value) is dict and part in value:
        return value[part]
    if not _INTEGER.fullmatch(part):
        return _ABSENT
    if type(value) is dict:  # a table's map may have numbers as keys
        return value.get(int(part), _ABSENT)
    is_item = type(value) is list and -len(value) <= int(part) < len(value)
    return value[int(part)] if is_item else _ABSENT


def _lacking(key: str, holder: Any, path: str) -> Fault:
    """`holder` is the value at `path`, which is as far as the key leads."""
    fields = holder if type(holder) is dict else {}
    texts, wrapper = {}, None
    for name, value in fields.items():
        if type(value) is str:
            texts[f"{path}{name}"] = len(value)
        elif type(value) is list and value and type(value[0]) is dict and key in value[0]:
            wrapper = f"{path}{name}"
    longest_first = sorted(texts, key=texts.__getitem__, reverse=True)
    fault = missing_key(key, tuple([f"{path}{name}" for name in fields]), tuple(longest_first))
    if wrapper:
        remedy = f"Its records lie in a list: unpack them with jq -c {unwrapping(wrapper)}"
        return Fault(MISSING_KEY, fault.cause, remedy)
    return fault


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
    for part in parts_of(key):
        if value is None:
            break
        holder = _unpacked(value)
        if (value := _inside(holder, part)) is _ABSENT:
            return _lacking(key, holder, path)
        path = f"{path}{part}."
    return value


def column_of(records: list[Any], key: str) -> list[Any]:
    """`field_of` for each record."""
    try:
        return list(map(dict.__getitem__, records, repeat(key)))
    except (KeyError, TypeError):
        return [field_of(record, key) for record in records]


def is_missing(value: Any) -> bool:
    return type(value) is Fault and value.reason is MISSING_KEY


def texts_in(record: Any) -> Iterator[str]:
    """Every text in a value, at any depth, in order."""
    waiting = [record]
    while waiting:
        if isinstance(value := waiting.pop(), str):
            yield value
        elif isinstance(value, dict):
            waiting += reversed(value.values())
        elif isinstance(value, _SEQUENCES):
            waiting += reversed(value)
