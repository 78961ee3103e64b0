"""`FOLDER/partitions.json`: the record that says that all of a job's partitions are there.

It loads no library, since finding inputs may come before the ranks start.
"""

from dataclasses import dataclass

from dist_prep.datasets.group import names
from dist_prep.storage.stored_json import dump, read_record, stated

FORMAT = "dist_prep.partitions"
VERSION = 1
MOST = 256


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


def read_partitions(folder: str) -> Partitions | None:
    """None if there is no record of ours."""
    return read_record(names.record_path(folder), Partitions, FORMAT, VERSION, Partitions.paths)
