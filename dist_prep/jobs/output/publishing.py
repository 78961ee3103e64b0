"""Whether a dataset may be written at a prefix, and writing the last of its files."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import xxhash

from dist_prep import __version__
from dist_prep.errors import DistPrepError
from dist_prep.formats.dataset import Dataset
from dist_prep.formats.manifest import (
    Manifest,
    read_run,
    run_bytes,
    shard_suffix,
)
from dist_prep.formats.shard_files import ShardFile
from dist_prep.jobs.output.records import SKIPPED, listed_by, manifests_of
from dist_prep.jobs.output.trainer_caches import refuse_stale_caches
from dist_prep.jobs.output.workspace import Workspace, already_there
from dist_prep.storage.files import write_file
from dist_prep.storage.paths import real

_ENDINGS = (".idx", ".bin", ".json", ".src", ".run.json", SKIPPED)


def replacement_test(records: Sequence[str], names: Iterable[str]) -> Callable[[str], bool]:
    """A test for whether a job would replace a file: one of its old output, or one of `names`."""

    @cache
    def replaced() -> set[str]:
        return set(map(real, [*listed_by(records), *names]))

    real_folder = cache(real)  # a job may have a million inputs

    def test(path: str) -> bool:
        folder, name = os.path.split(path)
        direct = os.path.join(real_folder(folder), name)
        return (real(path) if os.path.islink(path) else direct) in replaced()

    return test


def output_test(prefixes: Sequence[str]) -> Callable[[str], bool]:
    """The same test, for a job that writes datasets."""
    names = [prefix + ending for prefix in prefixes for ending in _ENDINGS]
    return replacement_test(manifests_of(prefixes), names)


def manifest_hash(manifest: Manifest) -> str:
    return xxhash.xxh3_64_hexdigest(manifest.to_bytes())


def was_committing(prefix: str, job: str) -> bool:
    """Whether the job with this identity had begun to publish its shards."""
    return (run := read_run(prefix)).get("job") == job and "manifests" in run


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
            dataset.stamps()
            if not dataset.manifest or not dataset.origins() or read_run(prefix).get("job") != job:
                return None
        except (DistPrepError, OSError):
            return None
        hashes = run.get("manifests")  # it is written before them
        if hashes and hashes.get(os.path.basename(prefix)) != manifest_hash(dataset.manifest):
            return None
        manifests[prefix] = dataset.manifest
    return manifests or None


def check_room(
    work: Workspace, prefixes: Sequence[str], files: Sequence[ShardFile], *, sharded: bool
) -> None:
    """Refuse at the start what publishing would refuse at the end, as far as that is known."""
    shards = [prefix + (shard_suffix(0) if sharded else "") for prefix in prefixes]
    names = [prefix + ending for prefix in prefixes for ending in _ENDINGS]
    work.ownership.check(names + [file.path(shard) for shard in shards for file in files])
    refuse_stale_caches(shards)


def refuse_existing(work: Workspace, changes: Sequence[str] = ()) -> None:
    if old := work.ownership.listed():
        raise already_there(min(old, key=lambda path: not path.endswith(".idx")), changes)


def _check_staged(prefix: str) -> None:
    """Never publish what our own reader would refuse."""
    dataset = Dataset(prefix)
    dataset.stamps()
    dataset.origins()
    dataset.check_counts()


def run_facts(work: Workspace, prefixes: Iterable[str], run: dict[str, Any]) -> dict[str, Any]:
    return {
        "dist_prep": __version__,
        "ranks": work.comm.size,
        "merge": "serial" if work.serial else "parallel",
        "seconds": {name: round(value, 3) for name, value in work.comm.seconds.items()},
        "datasets": [os.path.basename(prefix) for prefix in prefixes],
        **run,
    }


def publish(
    work: Workspace,
    manifests: dict[str, Manifest],
    run: dict[str, Any],
    *,
    overwrite: bool,
) -> None:
    """Add the manifests to the staged files, and replace the old output. Rank 0 only."""
    facts = run_facts(work, manifests, run)
    for prefix, manifest in manifests.items():
        write_file(work.staged(prefix + ".json"), manifest.to_bytes())
        write_file(work.staged(prefix + ".run.json"), run_bytes(facts))
        _check_staged(work.staged(prefix))
        refuse_stale_caches([prefix + shard.suffix for shard in manifest.shards])
    work.publish(overwrite=overwrite)
