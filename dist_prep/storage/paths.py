"""Paths. This module is light, because finding inputs may come before the ranks start."""

import os

StrPath = str | os.PathLike[str]


def absolute(path: StrPath) -> str:
    """Like abspath, which goes wrong at a `..` after a symbolic link."""
    folder, name = os.path.split(os.fspath(path))
    if ".." in os.fspath(path).split(os.sep):
        folder = os.path.realpath(folder)
    return os.path.abspath(os.path.join(folder, name))


def cache_folder(kind: str) -> str:
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(cache, "dist_prep", kind)
