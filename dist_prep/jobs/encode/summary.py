"""What `encode` returns."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Summary:
    """What `encode` did, summed over its keys: records = documents + held_out + all skipped."""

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
    # For a dry run, in which the counts are estimates: the files, the first document and more.
    preview: dict[str, Any] | None = None
