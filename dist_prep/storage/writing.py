"""Whole files under their final names, in any store. `base.Store` describes each call."""

from collections.abc import Iterable

from dist_prep.storage import store
from dist_prep.storage.store import store_of


def put(path: str, data: bytes) -> None:
    store_of(path).put(path, data)


def place(staged: str, path: str) -> None:
    store_of(path).place(staged, path)


def duplicate(source: str, path: str, staged: str) -> None:
    store_of(path).duplicate(source, path, staged)


def commit(path: str, data: bytes, expected: bytes | None, staged: str) -> None:
    store_of(path).commit(path, data, expected, staged)


def delete(paths: Iterable[str]) -> None:
    paths = list(paths)
    remote = any(map(store.is_far, paths))
    list(store.each(lambda path: store_of(path).delete(path), paths, remote=remote))


def current(path: str) -> bytes | None:
    """What a file holds, for `commit` to expect."""
    try:
        return store.read(path)
    except FileNotFoundError:
        return None
