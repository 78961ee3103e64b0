"""What a file's name or first bytes say about it, and the user's choice among files."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache

_NOT_DATA = {
    "hidden": r"\..*|__MACOSX|__pycache__",
    "unfinished work": r"_temporary.*|_unfinished|.*\.(partial|incomplete|crdownload|inprogress)",
    "bookkeeping": (
        r"(readme|license|licence|copying|notice|changelog|(md5|sha\d+)sums?)(\.txt)?"
        r"|_(success|metadata|common_metadata|spark_metadata|delta_log|change_data)"
        r"|_(committed|started)_.*|(dataset_infos?|dataset_dict|index)\.json|.*\.dist_prep"
        r"|.*\.(md|py|lock|crc|md5|sha256|info)"
    ),
    "indexes or tokens": r".*\.(idx|bin|src|mask|npy|run\.json|skipped\.jsonl)",
}
_PATTERNS = [(why, re.compile(each, re.I | re.S).fullmatch) for why, each in _NOT_DATA.items()]
_SPLITS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("test", "testing", "eval", "evaluation"),
}
_SPLIT_NAMES = {word: name for name, words in _SPLITS.items() for word in words}
_BESIDE_A_SPLIT = ("set", "data", "dataset", "split", "part", "copy")  # as in `Test set.txt`


@lru_cache(64)  # a walk asks about each name several times in a row
def why_not_data(name: str) -> str | None:
    """For the name of one file or folder."""
    return next((why for why, match in _PATTERNS if match(name)), None)


def why_not_entered(name: str) -> str | None:
    """For a name that may be a folder's: one called `license` or `x.py` may well hold data."""
    why = why_not_data(name)
    return why if why in ("hidden", "unfinished work") or name.startswith("_") else None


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


def _is_title(name: str) -> bool:
    """Whether a text file's name is a phrase, as in `The night train.txt`."""
    stem = re.fullmatch(r"(.* .*)\.te?xt(\.\w+)?", name)
    words = re.findall(r"[^\W\d_]+", stem[1]) if stem else []
    return any(word not in _SPLIT_NAMES and word not in _BESIDE_A_SPLIT for word in words)


def _words(path: str) -> list[str]:
    parts = (part for part in path.lower().split("/") if not _is_title(part))
    return re.split(r"[-._ =/\d]+", "/".join(parts))


def split_of(path: str) -> str | None:
    """The split that a path below a dataset's folder names, as the Hugging Face hub reads it."""
    return next((_SPLIT_NAMES[word] for word in _words(path) if word in _SPLIT_NAMES), None)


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
            return "matched by --exclude"
        return "not matched by --include" if self.include and not self.includes(path) else None

    def takes_split(self, path: str) -> bool:
        """A usual name takes its synonyms too; any other must stand in the path as whole words."""
        name = (self.split or "all").lower()
        if name == "all" or name in _SPLIT_NAMES:
            return name == "all" or split_of(path) == _SPLIT_NAMES[name]
        return bool(re.search(rf"(^|[-._ =/]){re.escape(name)}($|[-. /])", path.lower()))


ALL_FILES = Choice()
