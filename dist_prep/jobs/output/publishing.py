"""The files that make up a dataset: which are there already, and writing the last of them."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import compress
from typing import Any

import xxhash

from dist_prep import __version__
from dist_prep.errors import DistPrepError
from dist_prep.formats.dataset import Dataset
from dist_prep.formats.manifest import (
    SHARD_ENDING,
    SHARD_SUFFIX,
    Manifest,
    read_manifest,
    read_run,
    run_bytes,
    shard_suffix,
)
from dist_prep.jobs.output.workspace import Workspace, already_there, same_folder
from dist_prep.storage import store
from dist_prep.storage.files import write_file
from dist_prep.storage.paths import is_url

SKIPPED = ".skipped.jsonl"
_ENDINGS = (".idx", ".bin", ".json", ".src", ".run.json", SKIPPED)


def output_test(prefixes: Sequence[str]) -> Callable[[str], bool]:
    """A test for whether datasets at `prefixes`, all in one folder, could write a path."""
    names = "|".join(re.escape(os.path.basename(prefix)) for prefix in prefixes)
    endings = "|".join(map(re.escape, _ENDINGS))
    pattern = re.compile(rf"({names})({endings}|{SHARD_SUFFIX}{SHARD_ENDING})")
    return lambda path: (
        bool(pattern.fullmatch(os.path.basename(path))) and same_folder(path, prefixes[0])
    )


def _is_holdout_of(prefix: str) -> bool:
    """Whether `PREFIX_valid` was held out by the run that wrote, or once wrote, `prefix`."""
    with suppress(DistPrepError):
        if (
            (valid := read_manifest(prefix + "_valid"))
            and valid.options
            and valid.options.split == "valid"
        ):
            if run := read_run(prefix + "_valid"):
                return os.path.basename(prefix) in run.get("datasets", ())
            return (train := read_manifest(prefix)) is not None and train.inputs == valid.inputs
    return False


def existing_files(prefix: str) -> list[str]:
    """All that a new dataset at `prefix` replaces. An old holdout could overlap the new one."""
    paths = [prefix + ending for ending in _ENDINGS]
    with suppress(DistPrepError):
        if manifest := read_manifest(prefix):
            paths += [
                prefix + each.suffix + end for each in manifest.shards for end in each.endings
            ]
    paths += existing_files(prefix + "_valid") if _is_holdout_of(prefix) else []
    paths = list(dict.fromkeys(paths))
    return list(compress(paths, store.each(_exists, paths, remote=is_url(prefix))))


def _exists(path: str) -> bool:
    return store.is_file(path) if is_url(path) else os.path.lexists(path)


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


def refuse_existing(prefixes: Sequence[str], *, sharded: bool, changes: Sequence[str] = ()) -> None:
    for prefix in prefixes:
        first_shard = prefix + shard_suffix(0) + ".idx"
        for path in existing_files(prefix) + [first_shard] * sharded:
            if _exists(path):
                raise already_there(path, changes)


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
    prefixes: Sequence[str],
    manifests: dict[str, Manifest],
    run: dict[str, Any],
    *,
    overwrite: bool,
) -> None:
    """Add the manifests to the staged files, and replace what is at `prefixes`. Rank 0 only."""
    facts = run_facts(work, manifests, run)
    for prefix, manifest in manifests.items():
        write_file(work.staged(prefix + ".json"), manifest.to_bytes())
        write_file(work.staged(prefix + ".run.json"), run_bytes(facts))
        _check_staged(work.staged(prefix))
    old = [path for prefix in prefixes for path in existing_files(prefix)]
    work.publish(old, overwrite=overwrite)
