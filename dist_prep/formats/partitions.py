"""`FOLDER/partitions.json`: the record that says that all of a job's partitions are there.

It loads no library, since finding inputs may come before the ranks start.
"""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from dist_prep.formats.stored_json import dump, read_record, stated

FORMAT = "dist_prep.partitions"
VERSION = 1
HEAD, DATA = "partitions", "data"  # the names of the job's own files, and of each dataset
MOST = 256
_PLAIN = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,62}[A-Za-z0-9])?")
_TAKEN = re.compile(rf"{HEAD}[._].*|.*\.work|.*-[0-9a-f]{{12}}")  # by our files, or by other values


@dataclass(frozen=True)
class Entry:
    """One dataset."""

    value: str  # as JSON
    prefix: str  # below the record's folder
    key: str
    split: str  # "train" or "valid"
    manifest_sha256: str


@dataclass(frozen=True)
class Partitions:
    expression: str
    datasets: list[Entry]
    own_files: list[str]  # beside the partitions: this record, the run's facts and the skip lists

    def paths(self) -> list[str]:
        return [*self.own_files, *(each.prefix for each in self.datasets)]

    def to_bytes(self) -> bytes:
        return dump({"format": FORMAT, "version": VERSION, **stated(self)})


def record_path(folder: str) -> str:
    return os.path.join(folder, HEAD + ".json")


def read_partitions(folder: str) -> Partitions | None:
    """None if there is no record of ours."""
    return read_record(record_path(folder), Partitions, FORMAT, VERSION, Partitions.paths)


def folder_names(values: Iterable[bytes]) -> dict[bytes, str]:
    """For each value, given as JSON, a name that is safe and its own on any file system.

    It is the value itself if that can be; and otherwise a part of it, and a hash.
    """
    parsed = {value: json.loads(value) for value in values}
    texts = {
        value: each if isinstance(each, str) else value.decode() for value, each in parsed.items()
    }
    alike, names = Counter(text.lower() for text in texts.values()), {}
    for value, text in texts.items():
        is_first = alike[text.lower()] == 1 or parsed[value] == text.lower()
        if is_first and _PLAIN.fullmatch(text) and not _TAKEN.fullmatch(text.lower()):
            names[value] = text
        else:
            part = "_".join(re.findall("[A-Za-z0-9]+", text[:200]))[:32] or "value"
            names[value] = f"{part}-{hashlib.sha256(value).hexdigest()[:12]}"
    return names
