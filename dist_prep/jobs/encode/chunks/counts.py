"""What is counted about a chunk's records, with a name for each number.

A tally is a row of int64, so that parts can store it and ranks can add it up. A `Tally` may also
hold a table with a row for each chunk, and its attributes are then columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from dist_prep.arrays import Array
from dist_prep.cluster.comm import Communicator
from dist_prep.columns.documents import Extent
from dist_prep.datasets.manifest import Counts
from dist_prep.inputs.faults import READING_REASONS, Reason


class _Number:
    """An attribute that is one of its owner's `numbers`."""

    def __init__(self, place: int) -> None:
        self._place = place

    def __get__(self, owner: Any, kind: object = None) -> Array:
        found: Array = owner.numbers[..., self._place]
        return found

    def __set__(self, owner: Any, value: ArrayLike) -> None:
        owner.numbers[..., self._place] = value


class KeyTally:
    """The counts under one key."""

    records = _Number(0)  # those taken
    repaired = _Number(1)  # texts in which a lone surrogate became U+FFFD
    listed = _Number(2)  # entries for the list of skipped records
    NAMED = 3  # a count for each reason follows

    def __init__(self, numbers: Array, reasons: Sequence[Reason]) -> None:
        self.numbers, self._reasons = numbers, reasons

    def drop(self, reason: Reason, records: ArrayLike) -> None:
        self.numbers[..., self.NAMED + self._reasons.index(reason.counted_as or reason)] += records

    def dropped(self) -> dict[Reason, int]:
        """For a single row: the reasons that occurred, with their counts."""
        counts = zip(self._reasons, self.numbers[self.NAMED :].tolist(), strict=True)
        return {reason: count for reason, count in counts if count}

    def for_manifest(self, documents: int) -> Counts:
        """For the dataset that got this many of the key's records."""
        skipped = {reason.label: count for reason, count in self.dropped().items()}
        elsewhere = int(self.records) - documents - sum(skipped.values())
        return Counts(int(self.records), elsewhere, skipped, int(self.repaired))


@dataclass(frozen=True)
class Shape:
    """Which numbers a job's tallies have."""

    keys: int
    counters: int  # of the steps
    reasons: tuple[Reason, ...]

    @classmethod
    def of(cls, keys: int, counters: int, reasons: Sequence[Reason]) -> Self:
        """Manifests list the reasons of reading first, then choices, and the steps' errors last."""
        ordered = sorted(reasons, key=lambda each: each.is_error and each not in READING_REASONS)
        return cls(keys, counters, tuple(ordered))

    @property
    def key_width(self) -> int:
        return KeyTally.NAMED + len(self.reasons)

    @property
    def width(self) -> int:
        return Tally.NAMED + self.counters + self.keys * self.key_width


class Tally:
    records = _Number(0)  # that the chunk spans, whether they are taken or not
    lines = _Number(1)
    unaligned = _Number(2)  # records that are kept under one key and not under another
    checksum = _Number(3)  # this and the next are the chunk's share of its input's `Contents`
    opening = _Number(4)
    NAMED = 5  # the steps' counters follow, and then each key's tally

    def __init__(self, shape: Shape, numbers: ArrayLike | None = None) -> None:
        self.shape = shape
        self.numbers = np.asarray(np.zeros(shape.width) if numbers is None else numbers, np.int64)

    @property
    def of_steps(self) -> Array:
        return self.numbers[..., self.NAMED : self.NAMED + self.shape.counters]

    def key(self, number: int) -> KeyTally:
        start = self.NAMED + self.shape.counters + number * self.shape.key_width
        return KeyTally(self.numbers[..., start : start + self.shape.key_width], self.shape.reasons)

    def total(self, comm: Communicator) -> "Tally":
        """The sum of the rows of all ranks' tables. Collective."""
        return Tally(self.shape, comm.reduce(self.numbers.sum(axis=0)))

    def is_usable(self, on_error: str) -> bool:
        """Work that skipped a bad record is of no use to a run that must stop at it."""
        reasons = (reason for n in range(self.shape.keys) for reason in self.key(n).dropped())
        return on_error == "skip" or not any(reason.is_error for reason in reasons)


@dataclass(frozen=True)
class Totals:
    """What all of a job's chunks come to."""

    tally: Tally
    sizes: list[Extent]  # by target
