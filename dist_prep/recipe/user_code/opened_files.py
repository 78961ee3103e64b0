"""The files that a `--map` function reads, such as a blocklist. Its results depend on them.

An audit hook sees what Python opens while the function is loaded or runs. A file that a library
opens from C counts only if the function's code or `--map-depends` names it.
"""

import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import xxhash

from dist_prep.errors import UsageError
from dist_prep.recipe.user_code.functions import INSTALLED
from dist_prep.storage import store

MOST_FILES = 1000  # a function may open a file for each record
_MOST_HASHED = 256 << 20  # a larger file is known by its size and mtime
_TOO_MANY = f"more than {MOST_FILES:,} files"  # stands among the paths, and never compares equal
WRITTEN = "written"  # the state of a file that the function writes, such as a log
_NOT_THE_USERS = (
    *INSTALLED,
    "/dev/",
    "/proc/",
    "/sys/",
    os.path.dirname(os.path.dirname(__file__)) + "/",
)
_EVENTS = frozenset(["open", "os.listdir", "os.scandir"])

States = dict[str, str]  # by path, which is relative if the function opened it so
_watching: list["OpenedFiles"] = []


def _hash_of(path: str) -> str:
    hasher = xxhash.xxh3_64()
    with open(path, "rb") as file:
        while data := file.read(1 << 20):
            hasher.update(data)
    return hasher.hexdigest()


def contents_hash(paths: Iterable[str]) -> str:
    """Of some files, and of all the files in some folders, wherever they lie."""
    hashes = []
    for path in paths:
        if os.path.isdir(path):
            names = (name for name in store.files_under(path) if "__pycache__" not in name)
            hashes += [f"{name} {_hash_of(os.path.join(path, name))}" for name in sorted(names)]
        elif os.path.isfile(path):
            hashes.append(_hash_of(path))
        else:
            raise UsageError(f"{path}: --map-depends finds no such file or folder. Check the path.")
    return xxhash.xxh3_64_hexdigest(ascii(hashes).encode())


def state_of(path: str) -> str:
    """Changes when the file's bytes or the folder's names do."""
    try:
        if os.path.isdir(path):
            return "folder " + xxhash.xxh3_64_hexdigest(ascii(sorted(os.listdir(path))).encode())
        found = os.stat(path)
        if not os.path.isfile(path) or found.st_size > _MOST_HASHED:
            return f"file {found.st_size} {found.st_mtime_ns}"
        return "file " + _hash_of(path)
    except OSError:
        return "missing"


def changed_files(states: Mapping[str, str]) -> list[str]:
    """In words, what is not as `states` has it."""
    changes = []
    for path, state in states.items():
        if path == _TOO_MANY:
            changes.append(f"--map reads {_TOO_MANY}, which are too many to check")
        elif state != WRITTEN and state_of(path) != state:
            changes.append(f"{path}, which --map reads, has changed")
    return changes


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not _watching or event not in _EVENTS or isinstance(arguments[0], int):
        return
    by_an_import = sys._getframe(1).f_code.co_filename.startswith("<frozen importlib")
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if by_an_import and (event != "open" or writes):
        return  # Python's own search for a module, or its cache of one
    path = os.fsdecode(arguments[0] or ".")
    if by_an_import:
        with suppress(ValueError):
            path = importlib.util.source_from_cache(path)
    watcher = _watching.pop()  # looking at the file opens it too
    try:
        watcher.note(path, written=bool(writes))
    finally:
        _watching.append(watcher)


@cache
def _install_hook() -> None:
    sys.addaudithook(_audit)


class OpenedFiles:
    def __init__(self) -> None:
        _install_hook()
        self.states: States = {}  # each as it was when this process first opened it

    def note(self, path: str, *, written: bool) -> None:
        whole = os.path.abspath(path)
        if whole.startswith(_NOT_THE_USERS) and not whole.startswith("/dev/shm/"):
            return
        path = os.path.normpath(path)
        if path not in self.states and len(self.states) >= MOST_FILES:
            if not written:
                self.states[_TOO_MANY] = ""
        elif written:
            self.states[path] = WRITTEN
        elif path not in self.states:
            self.states[path] = state_of(path)

    @contextmanager
    def watching(self) -> Iterator[None]:
        _watching.append(self)
        try:
            yield
        finally:
            _watching.pop()
