"""What becomes of a batch's records."""

from dataclasses import dataclass
from itertools import compress

import numpy as np

from dist_prep.arrays import Array
from dist_prep.columns.documents import Documents
from dist_prep.inputs.batch import Batch
from dist_prep.inputs.faults import Fault, Reason
from dist_prep.recipe.steps import Drops, Evidence, Match

SIDES = ("train", "valid")  # a record's destination is a place in this


class Fates:
    """Which of a batch's records are still kept under one key. A record's first reason counts."""

    def __init__(self, count: int) -> None:
        self.kept = np.ones(count, bool)
        self.faults: dict[int, Fault] = {}  # by place, what was wrong with the bad ones
        self.matches: dict[int, Match] = {}
        self.places: list[tuple[Reason, Array]] = []  # of those that were dropped
        self.evidence: dict[Reason, Evidence] = {}

    def drop(self, drops: Drops, places: Array | None = None) -> None:
        """`places` are those of the records that the step saw, if it did not see all."""
        if drops.faults:
            seen = np.fromiter(drops.faults, np.int64, len(drops.faults))
            bad = seen if places is None else places[seen]
            faults = zip(bad.tolist(), drops.faults.values(), strict=True)
            new = dict(compress(faults, self.kept[bad].tolist()))
            self.kept[bad] = False
            self.faults |= new
            for reason in dict.fromkeys(fault.reason for fault in new.values()):
                self._count(
                    reason, np.array([at for at, each in new.items() if each.reason == reason])
                )
        for seen_at, match in drops.matches.items():
            if self.kept[at := seen_at if places is None else int(places[seen_at])]:
                self.kept[at], self.matches[at] = False, match
                self._count(match.reason, np.array([at]))
        for reason, chosen in drops.chosen.items():
            some = np.flatnonzero(chosen) if places is None else places[chosen]
            self._count(reason, some[self.kept[some]])
            self.kept[some] = False
        for reason, each in drops.evidence.items():
            self.evidence[reason] = (
                each if places is None else each._replace(places=places[each.places])
            )

    def _count(self, reason: Reason, places: Array) -> None:
        if len(places):
            self.places.append((reason, places))

    def by_reason(self) -> list[tuple[Reason | None, Array]]:
        """The places of all the records. Those that are kept come last, under None."""
        return [*self.places, (None, np.flatnonzero(self.kept))]

    def copy(self) -> "Fates":
        other = Fates(0)
        other.kept = self.kept.copy()
        other.faults, other.matches = dict(self.faults), dict(self.matches)
        other.places, other.evidence = list(self.places), dict(self.evidence)
        return other


@dataclass(frozen=True)
class KeyOutcome:
    """What became of a batch's records under one key."""

    documents: Documents  # one for each record, even for a dropped one
    fates: Fates
    repaired: int
    text_sizes: Array  # each record's bytes of text


@dataclass(frozen=True)
class Outcome:
    keys: list[KeyOutcome]
    destinations: Array  # each record's side of the holdout, which is the same under all keys
    counts: list[int]  # what the steps count, one step after another
    partitions: list[bytes] | None  # each record's, as JSON
    mapped: Batch | None  # all the records that --map was given, as it left them

    @property
    def unaligned(self) -> int:
        """How many records are kept under one key and dropped under another."""
        if len(self.keys) == 1:
            return 0
        kept = np.array([each.fates.kept for each in self.keys])
        return int(np.count_nonzero(kept.any(axis=0) != kept.all(axis=0)))
