"""Opening a folder of partitions, which counts only if its record vouches for all of them."""

import hashlib
import os
from itertools import islice
from typing import NamedTuple

from dist_prep.errors import DistPrepError
from dist_prep.formats.manifest import Manifest, read_manifest
from dist_prep.formats.partitions import DATA, HEAD, Entry, read_partitions, record_path
from dist_prep.storage import store
from dist_prep.storage.paths import absolute, without_secrets

_LOOKED_AT = 4  # entries of a folder that has no record


class Partition(NamedTuple):
    entry: Entry
    prefix: str

    @property
    def folder(self) -> str:
        return os.path.dirname(self.entry.prefix)


def is_partition(manifest: Manifest | None) -> bool:
    return bool(manifest and manifest.options and "partition" in manifest.options)


def folder_of_partition(prefix: str) -> str:
    """The folder that holds all the partitions, from the prefix of a dataset in one."""
    return os.path.dirname(os.path.dirname(prefix))


def head_in_partitions(prefix: str, *, held_out: bool = False) -> str:
    key = os.path.basename(prefix).removeprefix(DATA).removesuffix("_valid" if held_out else "")
    return os.path.join(folder_of_partition(prefix), HEAD + key)


def head_of(prefix: str, manifest: Manifest | None) -> str:
    """The prefix of a dataset's skip list. All the partitions of a key have the same."""
    if not manifest or not is_partition(manifest):
        return prefix
    return head_in_partitions(prefix, held_out=manifest.is_held_out)


def _incomplete(folder: str, why: str) -> DistPrepError:
    return DistPrepError(
        f"{folder}: {why}, so partitions may be missing. Finish the job or the copy that makes "
        f"it; or name single partitions, as in {folder}/VALUE/{DATA}."
    )


def _holds_a_partition(folder: str) -> bool:
    others = (each for each in store.children(folder) if not each.startswith((HEAD, ".", "_")))
    children = (os.path.join(folder, name) for name in islice(others, _LOOKED_AT))
    for child in filter(store.is_folder, children):
        names = (name for name in store.children(child) if name.startswith(DATA))
        prefixes = (os.path.join(child, name[:-5]) for name in names if name.endswith(".json"))
        if any(is_partition(read_manifest(prefix)) for prefix in islice(prefixes, _LOOKED_AT)):
            return True
    return False


def open_partitions(path: str) -> list[Partition] | None:
    """The datasets of a folder that --partition-by wrote; None for any other path."""
    folder = absolute(without_secrets(path))
    if not store.is_folder(folder) or read_manifest(folder):
        return None
    if not (record := read_partitions(folder)):
        if _holds_a_partition(folder):
            raise _incomplete(folder, f"lacks {os.path.basename(record_path(folder))}")
        return None

    def checked(entry: Entry) -> Partition:
        prefix = os.path.join(folder, entry.prefix)
        stored = store.read(prefix + ".json") if store.is_file(prefix + ".json") else b""
        if hashlib.sha256(stored).hexdigest() != entry.manifest_sha256:
            raise _incomplete(folder, f"{entry.prefix}.json is not the one that its record lists")
        return Partition(entry, prefix)

    return list(store.each(checked, record.datasets, remote=store.is_far(folder)))


def prefixes_at(path: str) -> list[str]:
    """All the datasets of a folder of partitions; for any other path, itself."""
    found = open_partitions(path)
    return [path] if found is None else [each.prefix for each in found]


def of_one_key(partitions: list[Partition], split: str | None = "train") -> list[Partition]:
    """Those of one side of the holdout; or with None, of both."""
    if len(keys := sorted({each.entry.key for each in partitions})) > 1:
        raise DistPrepError(
            f"{folder_of_partition(partitions[0].prefix)}: has datasets for the keys "
            f"{', '.join(keys)}, which must not be mixed. Name them, as in {partitions[0].prefix}."
        )
    return [each for each in partitions if split in (None, each.entry.split)]
