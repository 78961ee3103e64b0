"""The datasets that a job writes, and which documents go to each.

A record makes one document for each key. Apart from that it has one destination: its partition, and
its side of the holdout. A *target* is the dataset for one key at one destination.

The partitions are known only once all the input is read. Until then a job has the targets of a job
without any, and a partition's target goes by a *code* that follows from its value.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count
from typing import NamedTuple

import numpy as np
import xxhash

from dist_prep.arrays import Array
from dist_prep.columns.documents import Documents
from dist_prep.columns.ragged import edges
from dist_prep.datasets.group import names
from dist_prep.recipe.outcome import SIDES, Outcome

_KEY_BITS = 15  # of a code, for the key and the side


@lru_cache(maxsize=4096)
def code_of(key: int, side: str, partition: bytes | None) -> int:
    hashed = xxhash.xxh3_64_intdigest(partition) >> _KEY_BITS + 1 if partition else 0
    return hashed << _KEY_BITS | key * len(SIDES) + SIDES.index(side)


@dataclass(frozen=True)
class Target:
    number: int
    key: int  # its place among the job's keys
    side: str
    prefix: str
    partition: bytes | None = None  # its value, as JSON

    @property
    def code(self) -> int:
        return code_of(self.key, self.side, self.partition)


def targets_for(prefixes: Mapping[str, str], *, holdout: bool) -> list[Target]:
    """`prefixes` has each key's training set. The first target is the job's main dataset."""
    targets: list[Target] = []
    for key, prefix in enumerate(prefixes.values()):
        targets.append(Target(len(targets), key, "train", prefix))
        if holdout:
            targets.append(Target(len(targets), key, "valid", names.held_out(prefix)))
    return targets


def in_partitions(targets: Sequence[Target], folders: Mapping[bytes, str]) -> list[Target]:
    """For each value, the same targets in its folder."""
    found: list[Target] = []
    for value, inner in folders.items():
        for target in targets:
            prefix = names.of_partition(os.path.dirname(target.prefix), inner, target.prefix)
            found.append(replace(target, number=len(found), prefix=prefix, partition=value))
    return found


class Sorted(NamedTuple):
    """One key's documents of a batch, by their destinations."""

    documents: Documents
    cuts: Array  # the edges of each destination's
    targets: list[Target]  # for each, its key's and side's target in a job without partitions
    partitions: list[bytes | None]


def by_destination(
    targets: Sequence[Target], documents: Documents, kept: Array, outcome: Outcome
) -> Sorted:
    """The `kept` ones of a batch's documents under one key, which has these targets."""
    values: list[bytes | None] = [None]
    labels = outcome.destinations.astype(np.int64)
    if outcome.partitions is not None:
        values = list(dict.fromkeys(outcome.partitions))
        numbers = map(dict(zip(values, count())).__getitem__, outcome.partitions)
        labels += len(SIDES) * np.fromiter(numbers, np.int64, len(labels))
    order = np.flatnonzero(kept)[np.argsort(labels[kept], kind="stable")]
    if not np.array_equal(order, np.arange(len(documents))):
        documents = documents.take(order)
    found, counts = np.unique(labels[order], return_counts=True)
    partitions, sides = (each.tolist() for each in np.divmod(found, len(SIDES)))
    return Sorted(
        documents, edges(counts), [targets[n] for n in sides], [values[n] for n in partitions]
    )
