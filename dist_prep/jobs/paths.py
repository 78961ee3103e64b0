"""Paths as users give them, turned into the values that jobs take."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from dist_prep.errors import UsageError
from dist_prep.inputs.files.names import Choice
from dist_prep.storage.paths import StrPath, absolute, is_url, without_secrets

SHARD_BYTES = 256 << 20  # where shards are needed and no size is given


def as_paths(paths: StrPath | Iterable[StrPath]) -> tuple[str, ...]:
    several = [paths] if isinstance(paths, str | os.PathLike) else paths
    return tuple(without_secrets(path) for path in several)


def _local(flag: str, path: StrPath) -> str:
    path = os.path.expanduser(without_secrets(path))
    if path in ("", "-") or re.match(r"\w+://|/dev/(?!shm/)|/proc/", path):
        raise UsageError(f"{flag} is {path!r}, but must be a path on a disk, such as out/web.")
    return path


def as_folder(path: StrPath | None) -> str | None:
    return None if path is None else absolute(_local("a folder", os.path.join(path, "")))


def as_root(path: StrPath | None) -> str | None:
    """A folder that is only read."""
    return absolute(url) if path and is_url(url := without_secrets(path)) else as_folder(path)


def choice_of(options: Mapping[str, Any]) -> Choice:
    """From a command's flags."""
    return Choice.of(options.get("split"), options.get("include", ()), options.get("exclude", ()))


def as_output(
    path: StrPath, example: str = "web", *, folder: bool = False, buckets: bool = False
) -> str:
    if buckets and re.match("(s3|gs|az)://", url := without_secrets(path)):
        if not re.fullmatch(r"\w+://[^/]+/.*[^/]", url := url.rstrip("/") if folder else url):
            raise UsageError(
                f"-o {url} is a folder. Add a name, as in {os.path.join(url, example)}."
            )
        return url
    path = _local("-o", path)
    path = os.path.realpath(path) if folder else path
    if os.path.basename(path) in ("", ".", ".."):
        raise UsageError(f"-o {path} is a folder. Add a name, as in {os.path.join(path, example)}.")
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
