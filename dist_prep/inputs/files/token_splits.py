"""Which split a file of tokens belongs to. `merge` and the loader both keep the splits apart."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from dist_prep.datasets.manifest import read_manifest
from dist_prep.inputs.files.split_names import LikelySplits
from dist_prep.storage import receipt, store
from dist_prep.storage.paths import common_folder

_ACCESSORY_LISTS = ("PretrainMetaPacked.json", "PretrainMeta.json")


class TokenSplits:
    """Gives each file a label: a made-up path, in which `names.split_of` finds its split.

    A manifest or an export's receipt is believed first. Without one, the file's own path tells.
    Tokens that nothing marks as held out are training data.
    """

    def __init__(self) -> None:
        self._last_listed = cache(_last_listed)
        self._manifest = cache(read_manifest)
        self._receipt = cache(receipt.read_receipt)

    def of_dataset(self, prefix: str, below: str) -> str:
        """`below` is the part of its path that may name a split."""
        manifest = self._manifest(prefix)
        if manifest and manifest.has_only_held_out:
            return "valid"
        if manifest and manifest.partition:  # its folder is named after a value, not a split
            return "train"
        if manifest and manifest.was_split:
            below = os.path.dirname(below)  # its own name says less than its manifest does
        return _or_train(below)

    def of_datasets(self, prefixes: Sequence[str]) -> list[str]:
        """For datasets that are named together: a split may be named where their paths differ."""
        root = common_folder(map(os.path.dirname, prefixes))
        belows = [prefix[len(root) :] for prefix in prefixes]
        if not root:  # on different servers, the folders further up have nothing in common
            belows = ["/".join(below.split("/")[-2:]) for below in belows]
        return list(map(self.of_dataset, prefixes, belows))

    def of_file(self, path: str, below: str) -> str:
        """For tokens in a trainer's format."""
        if recorded := self._exported_as(path):
            return recorded
        folder, name = os.path.split(path)
        if os.path.splitext(name)[0] == self._last_listed(folder):
            return "valid"  # LLaMA2-Accessory validates on the last file of its list
        return _or_train(below)

    def _exported_as(self, path: str) -> str | None:
        """The split that an export's receipt gives a file. Arrow shards lie one folder deeper."""
        folder = os.path.dirname(path)
        for export in folder, os.path.dirname(folder):
            name = path.removeprefix(export).lstrip("/")
            found = self._receipt(receipt.of_folder(export))
            if found and found.splits and name in found.files:
                return found.splits.get(name) or found.splits.get("*")
        return None

    def has_accessory_list(self, folder: str) -> bool:
        return self._last_listed(folder) is not None


def among_others(paths: Sequence[str], labels: Sequence[str]) -> str | None:
    """A path of held-out data, if the paths with these labels are not all of one split."""
    examples = dict(zip(map(LikelySplits(labels).of, labels), paths, strict=True))
    held_out = (path for split, path in examples.items() if split != "train")
    return next(held_out) if len(examples) > 1 else None


def _or_train(path: str) -> str:
    """The first split in a label counts, so this one does only if the path names none."""
    return path + "/train"


def is_accessory_list(path: str) -> bool:
    return os.path.basename(path) in _ACCESSORY_LISTS


def _last_listed(folder: str) -> str | None:
    for path in (os.path.join(folder, name) for name in _ACCESSORY_LISTS):
        if store.is_file(path):
            with suppress(ValueError, LookupError, TypeError):
                return str(os.path.splitext(json.loads(store.read(path))[-1])[0])
    return None
