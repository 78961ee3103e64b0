"""Sizes and paths as users give them, turned into the values that jobs take."""

import os
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

from dist_prep.errors import UsageError
from dist_prep.inputs.names import Choice
from dist_prep.storage.paths import StrPath, absolute, is_url, without_secrets

MEMORY = "1G"
SHARD_BYTES = 256 << 20  # where shards are needed and no size is given
LEAST_MEMORY = 1 << 16


def parse_size(name: str, value: int | str, least: int = 1) -> int:
    """Bytes, from a number or from text such as 64M or 1.5G. The units are powers of 1024."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])i?)?b?", str(value).strip().lower())
    if not match:
        raise UsageError(f"{name} is {value!r}. Give a size such as 64M or 2G.")
    size = int(float(match[1]) * (1 << 10 * " kmgt".index(match[2] or " ")))
    if size < least:
        raise UsageError(f"{name} is {value!r}. Give at least {least:,} bytes, as in 64M or 2G.")
    return size


def parse_count(name: str, value: int | float | str) -> int:
    """From a number, or from text such as 500M or 10B. The units are powers of 1000."""
    match = re.fullmatch(
        r"(\d+(?:\.\d+)?(?:e\+?\d\d?)?)\s*([kmbgt]?)", str(value).replace("_", "").strip().lower()
    )
    count = (
        int(Decimal(match[1]) * 1000 ** " kmbt".index(match[2].replace("g", "b") or " "))
        if match
        else 0
    )
    if not 0 < count < 1 << 62:
        raise UsageError(f"{name} is {value!r}. Give a count such as 500M or 10B.")
    return count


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
