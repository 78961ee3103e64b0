"""`split=`, and keeping held-out files out of training."""

import os
import re
from collections.abc import Container, Mapping

from dist_prep.errors import InputError, UsageError
from dist_prep.formats.manifest import read_manifest


def _has_word(name: str, words: str) -> bool:
    return bool(re.search(rf"(^|[_.-])({words})([_.\d-]|$)", os.path.basename(name), re.I))


def held_out(datasets: Mapping[str, str]) -> list[str]:
    """Of token files, each with the dataset that it belongs to: those that are not for training."""
    names = set(datasets.values())
    # nanoGPT, llm.c and fairseq say so only in their files' names.
    by_name = any(_has_word(name, "train") for name in names)

    def is_held(name: str) -> bool:
        if (manifest := read_manifest(name)) and manifest.options and manifest.options.holdout:
            return manifest.options.split == "valid"
        if name.endswith("_valid") and name.removesuffix("_valid") in names:
            return True
        return (
            by_name
            and _has_word(name, "val|valid|validation|test")
            and not _has_word(name, "train")
        )

    held = set(filter(is_held, names))
    return [] if held == names else [file for file, name in datasets.items() if name in held]


def choose(
    path: str, files: list[str], held: list[str], named: Container[str], split: str
) -> list[str]:
    """The files of a split. `named` are those that the user gave one by one."""
    if split == "all":
        if swept_in := [file for file in held if file not in named]:
            raise InputError(
                f"{path}: holds training data and its held-out set {swept_in[0]}. Pass "
                'split="train" or split="valid", or name the datasets to read, by a prefix or in '
                "a meta file."
            )
        return files
    if len(files) < 2:
        raise UsageError(f"{path}: is one file, but split= sets the last file apart. Leave it out.")
    apart = held or files[-1:]
    if split == "valid":
        return [file for file in apart if not _has_word(file, "test")] or apart
    left_out = set(apart)
    return [file for file in files if file not in left_out]
