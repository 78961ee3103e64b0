"""The files that make up a dataset: which are there already, and writing the last of them."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from dist_prep import __version__
from dist_prep.errors import DistPrepError
from dist_prep.formats.dataset import Dataset
from dist_prep.formats.manifest import Manifest, read_manifest, read_run, run_bytes, shard_suffix
from dist_prep.jobs.output.workspace import Workspace, already_there, same_folder
from dist_prep.storage.files import write_file

SKIPPED = ".skipped.jsonl"
_ENDINGS = (".idx", ".bin", ".json", ".src", ".run.json", SKIPPED)


def output_test(prefixes: Sequence[str]) -> Callable[[str], bool]:
    """A test for whether datasets at `prefixes`, all in one folder, could write a path."""
    names = "|".join(re.escape(os.path.basename(prefix)) for prefix in prefixes)
    endings = "|".join(map(re.escape, _ENDINGS))
    pattern = re.compile(rf"({names})({endings}|-\d{{5,}}\.(bin|idx))")
    return lambda path: (
        bool(pattern.fullmatch(os.path.basename(path))) and same_folder(path, prefixes[0])
    )


def existing_files(prefix: str) -> list[str]:
    paths = [prefix + ending for ending in _ENDINGS]
    with suppress(DistPrepError):
        if manifest := read_manifest(prefix):
            shards = [prefix + shard.suffix for shard in manifest.shards if shard.suffix]
            paths += [shard + ending for shard in shards for ending in (".idx", ".bin")]
    return [path for path in paths if os.path.lexists(path)]


def finished(prefixes: Sequence[str], job: str) -> dict[str, Manifest] | None:
    """The manifests, if the job with this identity has written all its datasets."""
    run, manifests = read_run(prefixes[0]), {}
    if run.get("job") != job:
        return None
    for prefix in prefixes:
        if os.path.basename(prefix) not in run.get("datasets", ()):
            continue  # a holdout that came out empty
        try:
            dataset = Dataset(prefix)
            for shard in range(len(dataset.shards)):
                dataset.pair(shard)
            if not dataset.manifest or not dataset.origins() or read_run(prefix).get("job") != job:
                return None
        except (DistPrepError, OSError):
            return None
        manifests[prefix] = dataset.manifest
    return manifests or None


def refuse_existing(prefixes: Sequence[str], *, sharded: bool) -> None:
    for prefix in prefixes:
        first_shard = prefix + shard_suffix(0) + ".idx"
        for path in existing_files(prefix) + [first_shard] * sharded:
            if os.path.lexists(path):
                raise already_there(path)


def publish(
    work: Workspace,
    prefixes: Sequence[str],
    manifests: dict[str, Manifest],
    run: dict[str, Any],
    *,
    overwrite: bool,
) -> None:
    """Add the manifests to the staged files, and replace what is at `prefixes`. Rank 0 only."""
    facts = {
        "dist_prep": __version__,
        "ranks": work.comm.size,
        "merge": "serial" if work.serial else "parallel",
        "seconds": {name: round(value, 3) for name, value in work.comm.seconds.items()},
        "datasets": [os.path.basename(prefix) for prefix in manifests],
        **run,
    }
    for prefix, manifest in manifests.items():
        write_file(work.staged(prefix + ".json"), manifest.to_bytes())
        write_file(work.staged(prefix + ".run.json"), run_bytes(facts))
    old = [path for prefix in prefixes for path in existing_files(prefix)]
    work.publish(old, overwrite=overwrite)
