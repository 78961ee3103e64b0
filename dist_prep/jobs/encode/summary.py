"""What `encode` returns."""

from dataclasses import dataclass, field
from typing import Any

from dist_prep.datasets.funnel import funnel_from, funnel_rows
from dist_prep.datasets.manifest import Manifest
from dist_prep.datasets.run import read_run
from dist_prep.jobs.encode.prepare.setup import Setup
from dist_prep.output.join_manifests import total_counts


@dataclass(frozen=True)
class Summary:
    """What `encode` did: records = documents + held_out + all skipped.

    It is summed over the keys, but a pair counts as one record and one document.
    """

    records: int
    documents: int
    tokens: int  # not counting those held out
    held_out: int
    skipped: dict[str, int]  # by reason
    repaired: int  # texts in which a lone surrogate became U+FFFD
    datasets: list[str]  # the prefixes written
    engine: str
    seconds: dict[str, float]  # by phase, and the "total"
    already_complete: bool
    # What the steps found in the last run that added documents, such as "lost_reasoning".
    findings: dict[str, Any] = field(default_factory=dict)
    # The prefixes of the training shards that this run added to an older dataset.
    appended: list[str] = field(default_factory=list)
    # In the order of the steps, each reason's records and their bytes; and last those kept.
    funnel: list[dict[str, Any]] = field(default_factory=list)
    # For a dry run, in which the counts are estimates: the files, the first document and more.
    preview: dict[str, Any] | None = None


def _appended_shards(setup: Setup, manifests: dict[str, Manifest]) -> list[str]:
    earlier = {prefix + shard.suffix for prefix, old in setup.old.items() for shard in old.shards}
    return [
        prefix + shard.suffix
        for prefix, each in manifests.items()
        if setup.old and not each.is_held_out
        for shard in each.shards
        if shard.origins_checksum and prefix + shard.suffix not in earlier
    ]


def summary_of(
    setup: Setup, manifests: dict[str, Manifest], seconds: dict[str, float], already_complete: bool
) -> Summary:
    training = [each for each in manifests.values() if not each.is_held_out]
    by_key = {(each.options or {}).get("key"): each.counts for each in training}  # all count alike
    keys = list(by_key)[: 1 if (training[0].options or {}).get("chosen") else None]
    counts = total_counts(by_key[key] for key in keys)
    documents = sum(each.documents for each in training if (each.options or {}).get("key") in keys)
    return Summary(
        records=counts.records,
        documents=documents,
        tokens=sum(each.tokens for each in training),
        held_out=counts.records - documents - sum(counts.skipped.values()),
        skipped=counts.skipped,
        repaired=counts.repaired,
        datasets=list(manifests),
        engine=setup.recipe.encoder.engine,
        seconds=seconds,
        already_complete=already_complete,
        findings=(run := read_run(setup.settings.holder)).findings,
        funnel=funnel_rows(run.funnel or funnel_from(counts)),
        appended=_appended_shards(setup, manifests),
    )
