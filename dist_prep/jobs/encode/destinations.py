"""The datasets that a job writes, and which documents go to each.

A record makes one document for each key. Apart from that it has one destination, its side of the
holdout, which the recipe gives as a column. A *target* is the dataset for one key at one
destination.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from dist_prep.arrays import Array
from dist_prep.recipe.recipe import SIDES


@dataclass(frozen=True)
class Target:
    number: int
    key: int  # its place among the job's keys
    side: str
    prefix: str


def targets_for(prefixes: Mapping[str, str], *, holdout: bool) -> list[Target]:
    """`prefixes` has each key's training set. The first target is the job's main dataset."""
    targets: list[Target] = []
    for key, prefix in enumerate(prefixes.values()):
        targets.append(Target(len(targets), key, "train", prefix))
        if holdout:
            targets.append(Target(len(targets), key, "valid", prefix + "_valid"))
    return targets


def by_target(
    targets: Sequence[Target], kept: Array, destinations: Array
) -> Iterator[tuple[Target, Array]]:
    """Each of one key's targets that gets records of a batch, with a mask of those records."""
    for target in targets:
        chosen = kept & (destinations == SIDES.index(target.side))
        if chosen.any():
            yield target, chosen
