"""What each reason removed from a job's records, with some examples. The run record stores it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from dist_prep.datasets.manifest import Counts

EXAMPLES = 100  # for each reason


@dataclass(frozen=True)
class Example:
    order: int  # a hash; those with the lowest are kept, so they do not depend on the ranks
    input: str
    line: int
    details: dict[str, Any] = field(default_factory=dict)  # what failed or matched; never the text


@dataclass(frozen=True)
class Removed:
    records: int = 0
    bytes: int = 0  # of those records as they were read
    examples: tuple[Example, ...] = ()

    def plus(self, other: "Removed") -> "Removed":
        examples = sorted(
            self.examples + other.examples, key=lambda each: (each.order, each.input, each.line)
        )
        return Removed(
            self.records + other.records, self.bytes + other.bytes, tuple(examples[:EXAMPLES])
        )


Funnel = dict[str, Removed]  # by reason, in the order of the steps
KEPT = "kept"  # stands last, for the records that no reason removed


def joined_funnels(funnels: Iterable[Mapping[str, Removed]]) -> Funnel:
    found = Funnel()
    for funnel in funnels:
        for reason, removed in funnel.items():
            found[reason] = found.get(reason, Removed()).plus(removed)
    return {reason: found[reason] for reason in sorted(found, key=lambda reason: reason == KEPT)}


def funnel_rows(funnel: Funnel) -> list[dict[str, Any]]:
    return [
        {"reason": reason, "records": each.records, "bytes": each.bytes}
        for reason, each in funnel.items()
    ]


def funnel_from(counts: Counts) -> Funnel:
    """For a dataset that has stored none."""
    kept = counts.records - sum(counts.skipped.values())
    return {reason: Removed(records) for reason, records in (counts.skipped | {KEPT: kept}).items()}
