"""Dataclasses as the JSON that we store, and back again with their types checked."""

import json
import os
import types
import typing
from collections.abc import Callable, Iterable
from dataclasses import MISSING, fields, is_dataclass
from typing import Any, TypeVar, cast

from dist_prep.errors import check_version, damaged
from dist_prep.storage import store

T = TypeVar("T")


def stated(value: Any) -> dict[str, Any]:
    """A dataclass's fields, less the optional ones that have their default."""
    found = ((each, getattr(value, each.name)) for each in fields(value))
    return {each.name: item for each, item in found if item != each.default}


def dump(value: dict[str, Any]) -> bytes:
    return json.dumps(value, indent=1, default=stated).encode() + b"\n"


def read_record(
    path: str, kind: type[T], name: str, version: int, files_of: Callable[[T], Iterable[str]]
) -> T | None:
    """A record in the format `name` that lists files in its folder; None if none is there."""
    if not store.is_file(path) or name.encode() not in store.read(path, 64):
        return None
    try:
        raw = json.loads(store.read(path))
        check_version(path, build(int, raw["version"], "version"), version)
        record: T = build(kind, raw, "the record")
        if any(os.path.isabs(file) or ".." in file.split("/") for file in files_of(record)):
            raise ValueError("it lists a file outside its folder")
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(path, str(error)) from None
    return record


def build(kind: Any, value: Any, where: str) -> Any:
    """`value` as the annotated type `kind`; a ValueError says what does not fit."""
    if kind is Any:
        return value
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if value is None else build(inner[0], value, where)
    stored: Any = dict if is_dataclass(kind) else list if origin is tuple else origin or kind
    if type(value) is not stored:
        raise ValueError(f"{where} is missing or has the wrong type")
    if origin in (list, tuple):
        return origin(build(inner[0], item, where) for item in value)
    if origin is dict:
        return {name: build(inner[1], item, name) for name, item in value.items()}
    if is_dataclass(kind):
        wanted = (each for each in fields(kind) if each.name in value or each.default is MISSING)
        parts = {
            each.name: build(each.type, value.get(each.name, ...), each.name) for each in wanted
        }
        return cast(Any, kind)(**parts)
    if isinstance(value, int) and not where.endswith("seed") and not 0 <= value < 1 << 62:
        raise ValueError(f"{where} is {value}")
    return value
