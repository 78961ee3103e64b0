"""What a file's name or first bytes say about it, and the user's choice among files."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache

from dist_prep.inputs.files.split_names import USUAL_SPLITS, is_of_split, is_program

_NOT_DATA = {
    "hidden": r"\..*|__MACOSX|__pycache__",
    "unfinished work": (
        r"_temporary.*|_unfinished|.*\.(partial|incomplete|crdownload|inprogress|_copying_)"
    ),
    "bookkeeping": (
        r"(readme|license|licence|copying|notice|changelog|(md5|sha\d+)sums?)(\.txt)?"
        r"|_(success|metadata|common_metadata|spark_metadata|delta_log|change_data)"
        r"|_(committed|started)_.*|(dataset_infos?|dataset_dict|index)\.json|.*\.dist_prep"
        r"|(warc|wat|wet|segment)\.paths(\.gz)?"
        r"|.*\.(md|py|lock|crc|md5|sha256|info)"
    ),
    "indexes or tokens": r".*\.(idx|bin|src|mask|hash|sketch|fields\.ends|npy)",
}
EXCLUDED, NOT_INCLUDED = "matched by --exclude", "not matched by --include"
UNDERSCORED = "folders whose names start with _; --include takes them"
_PATTERNS = [(why, re.compile(each, re.I | re.S).fullmatch) for why, each in _NOT_DATA.items()]


@lru_cache(64)  # a walk asks about each name several times in a row
def why_not_data(name: str) -> str | None:
    """For the name of one file or folder."""
    return next((why for why, match in _PATTERNS if match(name)), None)


def why_not_entered(name: str) -> str | None:
    """For a name that may be a folder's: one called `license` or `x.py` may well hold data."""
    why = why_not_data(name)
    return why if why in ("hidden", "unfinished work") or name.startswith("_") else None


def why_not_folder(name: str) -> str | None:
    """For a name that is known to be a folder's. As in Hadoop, `_lang=en` still holds data."""
    is_hadoops = name.startswith("_") and "=" not in name
    return why_not_entered(name) or (UNDERSCORED if is_hadoops else None)


def is_side_file(head: bytes, keys: Sequence[str]) -> bool:
    """Whether a `.json` is one object that describes the data, going by its first bytes."""
    text = head.removeprefix(b"\xef\xbb\xbf").strip()
    if not text.startswith(b"{") or any(
        json.dumps(key.partition(".")[0]).encode()[:-1] in text for key in keys
    ):
        return False
    if re.match(rb'\{[ \t\r]*\n\s*"', text):
        return True
    with suppress(ValueError, RecursionError):
        record = json.loads(text)
        return bool(keys) and not any(key in record for key in keys)
    return False


def _matches(path: str, pattern: str) -> bool:
    """A pattern may match any run of a path's parts, so a folder's name stands for its files."""
    pattern = pattern.strip("/").removeprefix("./")
    spellings = {pattern, pattern.replace("**/", "")}
    return any(fnmatchcase(f"/{path}/", f"*/{each}/*") for each in spellings)


@dataclass(frozen=True)
class Choice:
    """--split, --include and --exclude."""

    split: str | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    @classmethod
    def of(cls, split: str | None, *patterns: str | Iterable[str]) -> "Choice":
        return cls(split, *((each,) if isinstance(each, str) else tuple(each) for each in patterns))

    @property
    def takes_all(self) -> bool:
        """Whether the user has asked for every data file, whatever stands beside it."""
        return "*" in self.include

    def includes(self, path: str) -> bool:
        return any(_matches(path, each) for each in self.include)

    def names(self, path: str) -> bool:
        """Whether a pattern asks for files of this name, rather than for all in some folder."""
        if not self.include:
            return False
        name = os.path.basename(path)
        lasts = ((each, each.rpartition("/")[2]) for each in self.include)
        return any(
            last.strip("*") and fnmatchcase(name, last) and _matches(path, each)
            for each, last in lasts
        )

    def takes_both(self, path: str, twin: str) -> bool:
        """Whether two forms of one file are asked for. A folder's name does not say that."""
        return self.takes_all or (
            self.names(path)
            and self.names(twin)
            and any(_matches(path, each) != _matches(twin, each) for each in self.include)
        )

    def rejects(self, path: str) -> str | None:
        if self.exclude and any(_matches(path, each) for each in self.exclude):
            return EXCLUDED
        return NOT_INCLUDED if self.include and not self.includes(path) else None

    def takes_split(self, path: str) -> bool:
        """Whether --split takes a file, going by its path."""
        return not self.split or self.split.lower() == "all" or is_of_split(path, self.split)

    def takes_named_split(self, name: str) -> bool:
        """Whether --split takes the split that a dataset card calls `name`."""
        wanted, name = (self.split or "all").lower(), name.lower()
        return wanted == "all" or USUAL_SPLITS.get(wanted, wanted) == USUAL_SPLITS.get(name, name)

    def enters(self, folder: str) -> bool:
        """Whether --include asks for a folder that is usually left out, such as `_internal`.

        Tables keep their old files in such folders, but a program keeps a part of itself there.
        """
        if any(folder in each.split("/") for each in self.include):
            return True
        asks_for_programs = bool(self.include) and all(map(is_program, self.include))
        return asks_for_programs and why_not_folder(folder) == UNDERSCORED


ALL_FILES = Choice()
