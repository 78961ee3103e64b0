"""The bookkeeping for datasets that become one, in an append or a merge."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from dist_prep.datasets.manifest import Counts, Generation, Manifest


def total_counts(several: Iterable[Counts]) -> Counts:
    several = list(several)
    return Counts(
        records=sum(each.records for each in several),
        elsewhere=sum(each.elsewhere for each in several),
        skipped=dict(sum((Counter(each.skipped) for each in several), Counter[str]())),
        repaired=sum(each.repaired for each in several),
    )


def without_documents(other: Manifest, like: Manifest) -> Manifest:
    """What a holdout or a partition would say that has none of the documents of `other`'s job."""
    counts = replace(other.counts, elsewhere=other.counts.elsewhere + other.documents)
    return like.holding([], counts=counts, inputs=other.inputs)


def appended(old: Manifest, more: Manifest) -> Manifest:
    """The dataset that has the shards of both. `more` numbers its inputs from 0."""
    shards = [replace(each, first_input=each.first_input + len(old.inputs)) for each in more.shards]
    generations = old.generations
    if old.shards:
        generations += (Generation(len(old.shards), len(old.inputs), old.counts),)
    return old.holding(
        old.shards + shards,
        counts=total_counts([old.counts, more.counts]),
        inputs=old.inputs + more.inputs,
        generations=generations,
        skip_list=more.skip_list,  # which starts with the old one
    )
