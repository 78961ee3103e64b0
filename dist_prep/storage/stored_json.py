"""Dataclasses as the JSON that we store, and back again with their types checked."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import MISSING, Field, fields
from typing import Any, TypeVar

from dist_prep.errors import check_version, damaged
from dist_prep.storage import store

T = TypeVar("T")


def _default(field: Field[Any]) -> Any:
    return field.default if field.default_factory is MISSING else field.default_factory()


def stated(value: Any) -> dict[str, Any]:
    """A dataclass's fields, less the optional ones that have their default."""
    found = ((each, getattr(value, each.name)) for each in fields(value))
    return {each.name: item for each, item in found if item != _default(each)}


def dump(value: dict[str, Any]) -> bytes:
    return json.dumps(value, indent=1, default=stated).encode() + b"\n"


@contextmanager
def parsing(path: str) -> Iterator[None]:
    """A value that is missing, or does not fit its type, means that the file is damaged."""
    try:
        yield
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise damaged(path, str(error)) from None


def load(path: str, data: bytes, kind: type[T], name: str, version: int) -> T:
    """A file in the format `name`. The standard parser reads it, since names may not be UTF-8."""
    import msgspec  # finding inputs may come before the ranks start, when no library is loaded

    with parsing(path):
        raw = json.loads(data)
        if raw["format"] != name:
            raise ValueError("it does not name its format")
        check_version(path, msgspec.convert(raw["version"], int), version)
        return msgspec.convert(raw, kind)


def read_record(
    path: str, kind: type[T], name: str, version: int, files_of: Callable[[T], Iterable[str]]
) -> T | None:
    """A record in the format `name` that lists files in its folder; None if none is there."""
    if not store.is_file(path) or name.encode() not in store.read(path, 64):
        return None
    record = load(path, store.read(path), kind, name, version)
    if any(os.path.isabs(file) or ".." in file.split("/") for file in files_of(record)):
        raise damaged(path, "it lists a file outside its folder")
    return record
