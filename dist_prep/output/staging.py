"""Writing the manifests and the facts of the run into the stage, for either kind of commit."""

import os
from collections.abc import Mapping
from typing import Any

from dist_prep import version
from dist_prep.formats.manifest import Manifest, run_bytes
from dist_prep.output.work_folder import Workspace
from dist_prep.storage.files import write_file


def stage_records(work: Workspace, manifests: Mapping[str, Manifest], run: dict[str, Any]) -> None:
    """`run` has the facts that are particular to the job."""
    facts = {
        "dist_prep": version.VERSION,
        "ranks": work.comm.size,
        "seconds": {name: round(value, 3) for name, value in work.comm.seconds.items()},
        "datasets": [os.path.basename(prefix) for prefix in manifests],
        **run,
    }
    for prefix, manifest in manifests.items():
        write_file(work.staged(prefix + ".json"), manifest.to_bytes())
        write_file(work.staged(prefix + ".run.json"), run_bytes(facts))
