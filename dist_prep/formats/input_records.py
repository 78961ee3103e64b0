"""What `PREFIX.run.json` records of each input, so that a later run can know it again."""

import os
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from dist_prep.formats.manifest import InputFacts, Manifest, read_run
from dist_prep.formats.moving import mover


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


def _column(values: object, count: int) -> list[Any]:
    """An unfinished append may have left more entries than the manifest has inputs."""
    found = values if isinstance(values, list) else []
    return found[:count] if len(found) >= count else [None] * count


def read_input_records(prefix: str, manifest: Manifest) -> list[InputRecord]:
    run, count = read_run(prefix), len(manifest.inputs)
    moved, roots, as_recorded = mover(run, prefix), list[str | None](), list[str | None]()
    try:
        for root, many in run["roots"]:
            first = manifest.inputs[min(len(roots), count - 1)].name
            roots += [moved(str(root), "/" + first) if root else None] * many
            as_recorded += [root and str(root)] * many
    except (LookupError, TypeError, ValueError):
        roots = as_recorded = []
    columns = roots, run.get("mtimes_ns"), run.get("checksums"), run.get("openings"), as_recorded
    return list(map(InputRecord, manifest.inputs, *(_column(each, count) for each in columns)))


def as_run_facts(records: list[InputRecord]) -> dict[str, Any]:
    roots = groupby(each.root for each in records)
    return {
        "roots": [[root, len(list(same))] for root, same in roots],
        "mtimes_ns": [each.mtime_ns for each in records],
        "checksums": [each.checksum for each in records],
        "openings": [each.opening for each in records],
    }


def read_hive_texts(prefix: str) -> tuple[str, ...]:
    """The columns of Hive's folders whose digits were text when the dataset was made."""
    return tuple(read_run(prefix).get("hive_texts", ()))
