"""The records that `--group-by` has joined into a document. Its kept fields list them."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from dist_prep.datasets.dataset import Dataset

GROUP, MEMBERS = "_group", "_members"
DIFFERING = "differing_fields"  # among a run's findings: those that were not common to some group


class Member(NamedTuple):
    input: int
    line: int
    tokens: slice  # of the document


def members_of(dataset: Dataset, number: int, fields: Mapping[str, Any]) -> list[Member]:
    """Empty unless the document is a group. A stored input counts from the document's own, so
    that it stays true in a merge."""
    if not fields.get(MEMBERS) or not is_grouped(dataset):
        return []
    first = int(dataset.origins_of(number, number + 1)["input"][0])
    return [
        Member(first + offset, line, slice(start, stop))
        for offset, line, start, stop in fields[MEMBERS]
    ]


def is_grouped(dataset: Dataset) -> bool:
    return dataset.size.field_bytes > 0 and GROUP in dataset.fields(0, 1)[0]


def differing_fields(datasets: Iterable[Dataset]) -> set[str]:
    """Those for which some group's members have several values. If that is not known, all."""
    found = set[str]()
    for each in filter(is_grouped, datasets):
        found.update(each.run.findings.get(DIFFERING, [*each.fields(0, 1)[0], "_path"]))
    return found - {GROUP}
