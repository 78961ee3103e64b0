"""Keeping the splits of a folder apart: by its dataset card, or else by its files' names."""

import os
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence

from dist_prep.errors import InputError, unclear_files
from dist_prep.inputs.files.names import Choice
from dist_prep.inputs.files.split_names import (
    VARIANTS,
    LikelySplits,
    extends_a_split,
    further_words,
    naming_part,
    split_of,
)


def _taking(split: str, counts: Mapping[str | None, int] | None) -> tuple[str, str]:
    """What one split takes, and what all do. An archive's members cannot be counted beforehand."""
    if not counts:
        return "", ""
    total = sum(counts.values())
    return f" ({counts[split]:,} of the {total:,} files)", f" (all {total:,})"


def several_splits(
    folder: str, splits: Sequence[str], counts: Mapping[str | None, int] | None = None
) -> InputError:
    likely = next((name for name in splits if name.startswith("train")), splits[0])
    one, every = _taking(likely, counts)
    return unclear_files(
        f"{folder}: holds the splits {', '.join(splits)}",
        f"Pass --split {shlex.quote(likely)} for one of them{one}, or --split all to mix "
        f"them{every}",
        f'Pass split="{likely}" for one of them{one}, or split="all" to mix them{every}',
    )


def refuse_mixed_splits(
    folder: str, examples: Mapping[str | None, str], counts: Mapping[str | None, int] | None = None
) -> None:
    """`examples` has a file of each split that was found, and under None one of no split.

    `counts` has the number of files that --split would take for each, and the rest under None.
    """
    named = sorted(filter(None, examples))
    if len(named) > 1:
        raise several_splits(folder, named, counts)
    if not named or None not in examples:
        return
    one, every = _taking(named[0], counts)
    if named[0].startswith("train"):
        raise unclear_files(
            f"{folder}: holds {examples[named[0]]}, which is named like training data, beside "
            f"{examples[None]}, which is not",
            f"Pass --split {shlex.quote(named[0])} for the training data alone{one}, or --split "
            f"all to mix them{every}",
            f'Pass split="{named[0]}" for the training data alone{one}, or split="all" to mix them',
        )
    raise unclear_files(
        f"{folder}: holds {examples[named[0]]}, which is named like held-out data{one}, beside "
        f"{examples[None]}",
        f"Leave it out with --exclude, or pass --split all to mix them{every}",
        f'Name the others, or pass split="all" to mix them{every}',
    )


class Splits:
    """The splits of some files.

    `labels` has, for each file, the part of its path that may name a split. `from_cards` has the
    splits of those files that a card lists, and it counts for more.
    """

    def __init__(
        self, labels: Mapping[str, str], from_cards: Mapping[str, Sequence[str]], choice: Choice
    ) -> None:
        self._labels = {path: label for path, label in labels.items() if path not in from_cards}
        self._from_cards, self._choice = from_cards, choice
        self._card_names = {name for names in from_cards.values() for name in names}
        self._likely = LikelySplits(self._labels.values())

    @property
    def names(self) -> list[str]:
        return sorted(self._card_names.union(filter(None, map(split_of, self._labels.values()))))

    def takes(self, path: str) -> bool:
        """Whether a file is of the split that the user asked for."""
        if path in self._labels:
            return self._choice.takes_split(self._labels[path])
        if self._choice.split in self._card_names:  # a card may have both `dev` and `validation`
            return self._choice.split in self._from_cards[path]
        return any(map(self._choice.takes_named_split, self._from_cards[path]))

    def refuse_mixed(self, where: str, *, one_folder: bool) -> None:
        """For a job without --split. `one_folder` is false if the user named several inputs."""
        examples: dict[str | None, str] = {}
        for path, label in self._labels.items():
            examples.setdefault(self._likely.of(label), path)
        if examples.keys() == {"train", None} and not one_folder:
            examples = self._training_data_beside_others() or {"train": examples["train"]}
        for path, names in self._from_cards.items():
            if None not in examples or list(names) != ["train"]:  # a card leaves no doubt of it
                examples |= {name: path for name in names if name not in examples}
        if len(examples) > 1:
            counts = Counter(map(split_of, self._labels.values()))
            counts.update(names[0] for names in self._from_cards.values())
            refuse_mixed_splits(where, examples, counts)

    def _folder_of_split(self, path: str) -> tuple[str, str] | None:
        """The folder that holds the name which gives a file its split, and that name."""
        label = self._labels[path]
        if not self._likely.of(label) or (at := naming_part(label)) is None:
            return None
        parts = label.split("/")
        return "/".join(parts[:at]), parts[at]

    def _training_data_beside_others(self) -> dict[str | None, str]:
        """Two files such as `train.jsonl` and `holdout.jsonl`, or their folders' files."""
        places = {path: self._folder_of_split(path) for path in self._labels}
        training = {place[0]: path for path, place in places.items() if place}
        for path in (path for path, place in places.items() if not place):
            parent = os.path.dirname(self._labels[path]).rstrip("/")
            for folder in parent, os.path.dirname(parent).rstrip("/"):
                if folder in training and self._is_alike(training[folder], path):
                    return {"train": training[folder], None: path}
        return {}

    def _is_alike(self, one: str, other: str) -> bool:
        return self._labels[one].count("/") == self._labels[other].count("/")

    def refuse_doubtful_names(self, where: str, taken: Sequence[str]) -> None:
        """For the files that seem to be of one split, by their names."""
        if self._choice.split == "all" or self._choice.include:
            return
        plain, longer = dict[str, str](), dict[str, str]()  # a name in each folder
        for path in taken:
            if path not in self._labels or not (place := self._folder_of_split(path)):
                continue
            (folder, name), own = place, os.path.basename(path)
            if LikelySplits().of(own) not in (None, split_of(name)) and not further_words(own):
                raise unclear_files(
                    f"{path}: its name says one split, and the folder {name} another",
                    "Name that folder itself as the input, or take the file with --include '*'",
                )
            (longer if further_words(name) else plain).setdefault(folder, name)
            other = longer.get(folder, name)
            both_extend = extends_a_split(name) and extends_a_split(other)
            differing = set(further_words(name)) ^ set(further_words(other))
            if both_extend and differing & VARIANTS:
                raise _may_be_its_own_split(where, name, other, taken)
        for folder in sorted(longer.keys() & plain.keys()):
            raise _may_be_its_own_split(where, longer[folder], plain[folder], taken)


def _may_be_its_own_split(where: str, name: str, other: str, taken: Sequence[str]) -> InputError:
    left = sum(not Choice(exclude=(name,)).rejects(path) for path in taken)
    return unclear_files(
        f"{where}: holds {name} beside {other}, and it may be a split of its own",
        f"Leave it out with --exclude {shlex.quote(name)} (which takes {left:,} of the "
        f"{len(taken):,} files), or take both with --include '*'",
    )
