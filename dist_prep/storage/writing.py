"""Whole files under their final names, on a disk or in a bucket."""

import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from dist_prep.errors import conflict
from dist_prep.storage import store
from dist_prep.storage.files import File, remove, replace_file, sync_folder, write_file
from dist_prep.storage.paths import is_url

_PART = 32 << 20  # of a multipart upload, which may have 10,000


def _ask(url: str, request: Callable[[Any, str], object]) -> None:
    from dist_prep.storage.servers import ask  # a local job does without its slow imports

    ask(url, request)


def put(path: str, data: bytes) -> None:
    if is_url(path):
        _ask(path, lambda server, key: server.store.put(key, data))
    else:
        replace_file(path, data)


def place(staged: str, path: str) -> None:
    """Move a finished and synced local file."""
    if is_url(path):
        options = {"chunk_size": _PART, "max_concurrency": 4}
        _ask(path, lambda server, key: server.store.put(key, Path(staged), **options))
        remove(staged)
    else:
        os.replace(staged, path)


def duplicate(source: str, path: str, staged: str) -> None:
    """Give a file a second name; where there are no links, copy it by way of `staged`."""
    if is_url(path):
        _ask(path, lambda server, key: server.store.copy(source.split("/", 3)[3], key))
        return
    try:
        os.link(source, staged)
    except OSError:
        shutil.copy2(source, staged)
        with File(staged) as file:
            file.sync()
    os.replace(staged, path)
    remove(staged)  # a rename onto the same file does nothing


def delete(paths: Iterable[str]) -> None:
    def one(path: str) -> None:
        with suppress(FileNotFoundError):
            _ask(path, lambda server, key: server.store.delete(key)) if is_url(path) else remove(
                path
            )

    paths = list(paths)
    list(store.each(one, paths, remote=any(map(is_url, paths))))


def current(path: str) -> bytes | None:
    try:
        return store.read(path)
    except FileNotFoundError:
        return None


def commit(path: str, data: bytes, expected: bytes | None, staged: str) -> None:
    """Replace `path` if it still holds what the job found there; on a disk, by way of `staged`."""

    def request(server: Any, key: str) -> None:
        try:
            found = server.store.get(key)
            mode: object = {key: tag for key in ("e_tag", "version") if (tag := found.meta[key])}
            there: bytes | None = bytes(found.bytes())
        except FileNotFoundError:
            mode, there = "create", None
        if there == data:  # an earlier try arrived, and its answer did not
            return
        if there != expected:
            raise conflict(path)
        server.store.put(key, data, mode=mode)

    if is_url(path):
        return _ask(path, request)
    if current(path) != expected:
        raise conflict(path)
    write_file(staged, data)
    sync_folder(os.path.dirname(path))
    os.replace(staged, path)
    sync_folder(os.path.dirname(path))
