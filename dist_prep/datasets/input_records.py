"""What `PREFIX.run.json` records of each input, so that a later run can know it again."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from dist_prep.datasets.manifest import InputFacts, Manifest
from dist_prep.datasets.run import RunRecord
from dist_prep.storage.paths import common_folder, is_absolute


@dataclass(frozen=True)
class InputRecord:
    """A field is None where the run did not record it."""

    facts: InputFacts
    root: str | None = None  # the folder that its name is relative to
    mtime_ns: int | None = None
    checksum: str | None = None  # see `inputs.checksums`
    opening: str | None = None  # the hash of its first record
    recorded_root: str | None = None  # `root` as it was, if the project has been moved since

    @property
    def recorded_path(self) -> str:
        return replace(self, root=self.recorded_root or self.root).path

    @property
    def path(self) -> str:
        name = os.fsdecode(self.facts.name.encode("utf-8", "surrogateescape"))
        return os.path.join(self.root or "", name)


def _column(values: Sequence[Any], count: int) -> Sequence[Any]:
    """An unfinished append may have left more entries than the manifest has inputs."""
    return values[:count] if len(values) >= count else [None] * count


def input_records_of(manifest: Manifest, run: RunRecord) -> list[InputRecord]:
    count, roots, as_recorded = len(manifest.inputs), list[str | None](), list[str | None]()
    for root, many in run.roots:
        first = manifest.inputs[min(len(roots), count - 1)].name
        roots += [root and run.moved(root, "/" + first)] * min(many, count)
        as_recorded += [root] * min(many, count)
    columns = roots, run.mtimes_ns, run.checksums, run.openings, as_recorded
    return list(map(InputRecord, manifest.inputs, *(_column(each, count) for each in columns)))


def with_inputs(run: RunRecord, records: list[InputRecord]) -> RunRecord:
    roots = groupby(each.root for each in records)
    return replace(
        run,
        roots=tuple((root, len(list(same))) for root, same in roots),
        mtimes_ns=tuple(each.mtime_ns for each in records),
        checksums=tuple(each.checksum for each in records),
        openings=tuple(each.opening for each in records),
    )


def under_one_root(several: Sequence[Sequence[InputRecord]]) -> list[InputRecord]:
    """The inputs of several datasets, named so that the files of different folders stay apart."""
    records = [each for some in several for each in some]
    root = common_folder(os.path.dirname(each.path) for each in records if is_absolute(each.path))

    def under_root(record: InputRecord) -> InputRecord:
        if not is_absolute(record.path):
            return record
        below = record.path[len(os.path.join(root, "")) :]
        name = os.fsencode(below).decode("utf-8", "surrogateescape")
        return replace(
            record, facts=replace(record.facts, name=name), root=root or None, recorded_root=None
        )

    return list(map(under_root, records))
