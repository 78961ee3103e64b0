"""Paths and URLs. This module is light, because finding inputs may come before the ranks start."""

import os
import re
from collections.abc import Container, Iterable
from itertools import takewhile

from dist_prep.errors import UsageError

StrPath = str | os.PathLike[str]
SCHEMES = ("s3", "gs", "az", "https", "http", "hf")
_URL = re.compile(r"([a-z][a-z0-9+]*)://")
# By the URL that is shown and stored: the one with its password or signed query.
full_urls: dict[str, str] = {}
# What the hub has answered. Ranks pass it on to each other, since the hub limits requests.
hub_commits: dict[str, str] = {}  # by a dataset's name and revision
hub_links: dict[str, str] = {}  # by a file's address on the hub: where its bytes are


def is_url(path: str) -> bool:
    return "://" in path and bool(_URL.match(path))


def without_secrets(path: StrPath) -> str:
    """Every path from a user passes here, so that no later step can show or store a secret."""
    path = str(os.fspath(path))
    if not (match := _URL.match(path)):
        return path
    scheme = match[1]
    if scheme not in SCHEMES:
        known = ", ".join(each + "://" for each in SCHEMES)
        raise UsageError(f"{scheme}:// is not supported. It must be a path, or one of {known}.")
    bare = re.sub(r"://[^/?#]*@", "://", path, count=1)
    if scheme.startswith("http"):
        if (bare := re.split("[?#]", bare)[0]) != path:
            full_urls[bare] = path
    elif bare != path or re.search(r"\?.*=", path) or re.match(r"\w+://[^/]*:", path):
        raise UsageError(
            f"a {scheme}:// URL holds a password or a query. Give credentials in the environment."
        )
    return bare


def absolute(path: StrPath) -> str:
    """Like abspath, which goes wrong at a `..` after a symbolic link."""
    if is_url(path := os.fspath(path)):
        return path.rstrip("/")
    folder, name = os.path.split(path)
    if ".." in path.split(os.sep):
        folder = os.path.realpath(folder)
    return os.path.abspath(os.path.join(folder, name))


def real(path: str) -> str:
    return absolute(path) if is_url(path) else os.path.realpath(path)


def is_absolute(path: str) -> bool:
    return is_url(path) or os.path.isabs(path)


def common_folder(folders: Iterable[str]) -> str:
    """Of absolute paths or URLs. It is empty if they are on different servers."""
    levels = zip(*(each.rstrip("/").split("/") for each in set(folders)), strict=False)
    parts = [same[0] for same in takewhile(lambda level: len(set(level)) == 1, levels)]
    if parts and parts[0]:
        return "/".join(parts) if len(parts) > 2 else ""
    return "/".join(parts) or "/" * len(parts)


def cache_folder(kind: str) -> str:
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(cache, "dist_prep", kind)


def path_below(path: str, folders: Container[str]) -> str:
    """Below the nearest of some folders; or else only the name."""
    folder = path
    while folder := folder.rpartition("/")[0]:
        if folder in folders:
            return path[len(folder) + 1 :]
    return os.path.basename(path)
