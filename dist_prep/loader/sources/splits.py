"""`split=`, which means what `--split` means: held-out files are read only when asked for."""

import os
from collections.abc import Callable, Sequence

from dist_prep.errors import InputError
from dist_prep.inputs.files.names import Choice
from dist_prep.inputs.files.split_names import LikelySplits, split_of
from dist_prep.inputs.files.splits import refuse_mixed_splits
from dist_prep.inputs.files.token_splits import is_accessory_list
from dist_prep.storage.paths import common_folder

Label = Callable[[str, str], str]  # as for `Finder`


def of_split(path: str, files: Sequence[str], label: Label, split: str | None) -> list[str]:
    """Those files that belong to a split. `path` is the prefix or the list that named them."""
    root = common_folder(map(os.path.dirname, files))
    labels = {file: label(file, file[len(root) :]) + "/train" for file in files}
    is_unmarked = all(split_of(each) == "train" for each in labels.values())
    asks_for_a_side = split is not None and split_of(split) in ("train", "validation")
    if len(files) > 1 and is_unmarked and (is_accessory_list(path) or asks_for_a_side):
        labels[files[-1]] = "valid"  # as LLaMA2-Accessory reads its lists
    if split is None:
        likely = LikelySplits(labels.values())
        refuse_mixed_splits(path, {likely.of(each): file for file, each in labels.items()})
        return list(files)
    takes = Choice(split).takes_split
    if chosen := [file for file in files if takes(labels[file])]:
        return chosen
    if is_unmarked and takes(os.path.basename(root)):
        return list(files)
    raise InputError(
        f"{path}: has nothing of the split {split}. Encode it with --holdout; or list its files in "
        "a meta file, whose last entry is then the validation set."
    )
