"""Writing the manifests and the facts of the run into the stage, for either kind of commit."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from dist_prep import version
from dist_prep.formats.manifest import Manifest, run_bytes
from dist_prep.formats.moving import folder_of
from dist_prep.output.work_folder import Workspace
from dist_prep.storage.files import write_file


class Listing(NamedTuple):
    """A record that lists all of a job's datasets, and takes the place of its main manifest."""

    prefix: str
    data: bytes
    side_files: list[str]


def stage_records(
    work: Workspace, manifests: Mapping[str, Manifest], run: dict[str, Any], listing: Listing | None
) -> None:
    """`run` has the facts that are particular to the job."""
    facts = {
        "dist_prep": version.VERSION,
        "ranks": work.comm.size,
        "seconds": {name: round(value, 3) for name, value in work.comm.seconds.items()},
        "datasets": list(dict.fromkeys(map(os.path.basename, manifests))),
        **run,
    }
    records = {prefix: manifest.to_bytes() for prefix, manifest in manifests.items()}
    if listing:
        records[listing.prefix] = listing.data
    for prefix, data in records.items():
        write_file(work.staged(prefix + ".json"), data)
        write_file(
            work.staged(prefix + ".run.json"), run_bytes(facts | {"folder": folder_of(prefix)})
        )
