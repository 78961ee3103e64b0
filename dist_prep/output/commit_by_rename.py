"""Publishing datasets whose files are all staged: journalled renames put them in place."""

import os
from collections.abc import Mapping
from dataclasses import replace

from dist_prep.datasets.dataset import Dataset
from dist_prep.datasets.manifest import Manifest
from dist_prep.datasets.run import RunRecord
from dist_prep.output.staging import Listing, stage_records
from dist_prep.output.trainer_caches import refuse_stale_caches
from dist_prep.output.work_folder import Workspace
from dist_prep.storage.files import sync_folder


def _check_staged(prefix: str) -> None:
    """Never publish what our own reader would refuse."""
    dataset = Dataset(prefix)
    dataset.stamps()
    dataset.origins()
    dataset.check_counts()


def commit_by_rename(
    work: Workspace,
    manifests: Mapping[str, Manifest],
    run: RunRecord,
    listing: Listing | None = None,
    *,
    overwrite: bool,
) -> None:
    """Add the manifests to the staged files, and replace the old output. Rank 0 only."""
    stage_records(
        work, manifests, replace(run, merge="serial" if work.serial else "parallel"), listing
    )
    for prefix, manifest in manifests.items():
        _check_staged(work.staged(prefix))
        refuse_stale_caches([prefix + shard.suffix for shard in manifest.shards])
    for prefix in (*manifests, listing.prefix) if listing else ():
        sync_folder(os.path.dirname(work.staged(prefix)))
    work.publish(overwrite=overwrite)
