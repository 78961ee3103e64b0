"""Which files a finished output consists of, according to its own record.

A record is a dataset's manifest, or the receipt of another output. A name alone never counts.
"""

import os
from collections.abc import Iterable
from contextlib import suppress

from dist_prep.datasets import origins
from dist_prep.datasets.group import names
from dist_prep.datasets.group.record import Partitions, read_partitions
from dist_prep.datasets.manifest import RUN, SKIPPED, Manifest, is_manifest, read_manifest
from dist_prep.datasets.run import read_run
from dist_prep.datasets.shard_files import files_of
from dist_prep.datasets.skip_list_check import is_as_written
from dist_prep.errors import DistPrepError
from dist_prep.inputs import jsonl_index, shuffle_mark
from dist_prep.storage import receipt, store

Sizes = dict[str, int]  # by path


def manifests_of(prefixes: Iterable[str]) -> list[str]:
    return [prefix + ".json" for prefix in prefixes]


def sizes_of(paths: Iterable[str]) -> Sizes:
    """The sizes of those files that exist."""
    paths = list(paths)
    sizes = store.each(
        lambda path: store.store_of(path).size_at(path), paths, remote=any(map(store.is_far, paths))
    )
    return {path: size for path, size in zip(paths, sizes, strict=True) if size is not None}


def still_there(written: Sizes) -> Sizes:
    """Those of some files that exist with the size that they were written with."""
    return {path: size for path, size in sizes_of(written).items() if size == written[path]}


def dataset_paths(prefix: str, manifest: Manifest) -> list[str]:
    """All the files that a manifest stands for, itself first, but for its list of skips."""
    return [prefix + ending for ending in manifest.endings()]


def has_holdout(prefix: str) -> bool:
    """Whether the dataset beside it was held out by the run that wrote, or once wrote, `prefix`."""
    with suppress(DistPrepError):
        valid = read_manifest(names.held_out(prefix))
        if valid and valid.is_held_out:
            if written := read_run(names.held_out(prefix)).datasets:
                return os.path.basename(prefix) in written
            train = read_manifest(prefix)
            return train is not None and train.inputs == valid.inputs
    return False


def _starts_with(path: str, start: bytes) -> bool:
    return store.is_file(path) and store.read(path, len(start)) == start


def _listed_files(prefix: str, manifest: Manifest) -> Sizes:
    """Without any file that is not as we wrote it: another may have taken its name since."""
    found = sizes_of(prefix + ending for ending in manifest.endings(with_skips=True))
    for file in files_of(manifest):
        for shard in manifest.shards:
            path = file.path(prefix + shard.suffix)
            if path in found and found[path] != file.size(shard.size, manifest.token_type):
                del found[path]
    if (path := prefix + ".src") in found and not _starts_with(path, origins.MAGIC):
        del found[path]
    if (path := prefix + SKIPPED) in found and not is_as_written(path, manifest):
        del found[path]
    return found


def _dataset_files(prefix: str) -> Sizes:
    found = {}
    if store.is_file(prefix + ".json") and is_manifest(prefix + ".json"):
        found = sizes_of([prefix + ".json"])
        with suppress(DistPrepError):  # a damaged manifest vouches only for itself
            if manifest := read_manifest(prefix):
                found = _listed_files(prefix, manifest)
    found.pop(prefix + RUN, None)
    if read_run(prefix).dist_prep:  # this file is optional, so it must speak for itself
        found |= sizes_of([prefix + RUN])
    # An old holdout goes with its dataset, since it could overlap the next one.
    return found | (_dataset_files(names.held_out(prefix)) if has_holdout(prefix) else {})


def _partitions_files(folder: str, record: Partitions) -> Sizes:
    found = sizes_of(os.path.join(folder, name) for name in record.own_files)
    for entry in record.datasets:
        found |= _dataset_files(prefix := os.path.join(folder, entry.prefix))
        skip_list = names.shared_by_partition(prefix) + SKIPPED
        if entry.split == "train" and skip_list in found and prefix + ".json" in found:
            with suppress(DistPrepError):
                if (manifest := read_manifest(prefix)) and not is_as_written(skip_list, manifest):
                    del found[skip_list]
    return found


def _receipt_files(path: str) -> Sizes:
    found = {}
    if listing := receipt.read_receipt(path):
        folder = os.path.dirname(path)
        written = {os.path.join(folder, name): size for name, size in listing.files.items()}
        # A shuffled file must have its sampled hash too, which is checked below.
        found = sizes_of([path]) | ({} if listing.sample else still_there(written))
    # A shuffled file's index speaks for itself, and is built again whenever it is stale.
    shuffled = path.removesuffix(receipt.ENDING)
    if not store.is_far(path):
        for name, size in sizes_of([shuffled]).items():
            if shuffle_mark.read(name, size):
                found[name] = size
        if _starts_with(index := shuffled + ".idx", jsonl_index.MAGIC):
            found |= sizes_of([index])
    return found


def listed_by(records: Iterable[str]) -> Sizes:
    """The files that exist and that these records list, with the records themselves."""
    found: Sizes = {}
    with store.listed_once():
        for record in records:
            store.expect_many_in(folder := os.path.dirname(record))
            if record.endswith(receipt.ENDING):
                found |= _receipt_files(record)
            elif record == names.record_path(folder) and (partitions := read_partitions(folder)):
                found |= _partitions_files(folder, partitions)
            else:
                found |= _dataset_files(record.removesuffix(".json"))
    return found
