"""Writing the manifests and the facts of the run into the stage, for either kind of commit."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from dist_prep import version
from dist_prep.datasets.manifest import RUN, Manifest
from dist_prep.datasets.run import RunRecord, folder_of
from dist_prep.output.work_folder import Workspace
from dist_prep.storage.files import write_file


class Listing(NamedTuple):
    """A record that lists all of a job's datasets, and takes the place of its main manifest."""

    prefix: str
    data: bytes
    side_files: list[str]


def stage_records(
    work: Workspace, manifests: Mapping[str, Manifest], run: RunRecord, listing: Listing | None
) -> None:
    """`run` has the facts that are particular to the job."""
    run = replace(
        run,
        dist_prep=version.VERSION,
        ranks=work.comm.size,
        seconds={name: round(value, 3) for name, value in work.comm.seconds.items()},
        datasets=tuple(dict.fromkeys(map(os.path.basename, manifests))),
    )
    records = {prefix: manifest.to_bytes() for prefix, manifest in manifests.items()}
    if listing:
        records[listing.prefix] = listing.data
    main = listing.prefix if listing else next(iter(manifests))
    counts_only = {reason: replace(each, examples=()) for reason, each in run.funnel.items()}
    for prefix, data in records.items():
        write_file(work.staged(prefix + ".json"), data)
        own = replace(
            run, folder=folder_of(prefix), funnel=run.funnel if prefix == main else counts_only
        )
        write_file(work.staged(prefix + RUN), own.to_bytes())
