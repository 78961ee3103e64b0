"""From when on a field of a record can be known, which decides when a step can run."""

from collections.abc import Collection
from enum import IntEnum

from dist_prep.recipe.quality import stats


class Stage(IntEnum):
    """From when on a field can be known."""

    RECORD = 0
    TEXT = 1
    TOKENS = 2


def stage_of(field: str, scores: Collection[str]) -> Stage:
    """`scores` are the names that --score gives."""
    if field.startswith(stats.PREFIX) or field.partition(".")[0] in scores:
        return Stage.TEXT
    return Stage.TOKENS if field == "_tokens" else Stage.RECORD
