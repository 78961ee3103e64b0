"""`--where`: keeps the records for which an expression is true."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dist_prep.inputs.batch import Batch
from dist_prep.inputs.faults import Reason
from dist_prep.options import Options
from dist_prep.options.values import each_of
from dist_prep.recipe.expressions.compiling import Expression
from dist_prep.recipe.stages import stage_of
from dist_prep.recipe.steps import (
    WRONG_TYPE,
    Drops,
    Evidence,
    FieldStep,
    RecordStep,
    Step,
    evaluated,
    without_faults,
)

FILTERED = Reason("where", flag="--where")


class _Where(Step):
    """It counts, for each field that it names, the records that have that field."""

    names_fields_by = "--where"

    def __init__(self, expression: Expression, reason: Reason, files_hash: str | None) -> None:
        self._expression, self._files_hash = expression, files_hash
        self.reasons = (reason, WRONG_TYPE)
        self.expressions = [expression]
        self.fields = expression.fields
        self.counters = len(self.fields)

    def notes(self) -> Sequence[str]:
        return self._expression.notes

    def identity(self) -> dict[str, Any]:
        return {"where_files": self._files_hash}

    def _judged(self, columns: list[list[Any]]) -> Drops:
        drops = without_faults(columns)
        values = evaluated(self._expression, columns, drops, "--where cannot judge this record")
        failed = ~values.astype(bool)
        failed[list(drops.faults)] = False
        evidence = Evidence(np.arange(len(failed)), dict(zip(self.fields, columns, strict=True)))
        return replace(
            drops, chosen={self.reasons[0]: failed}, evidence={self.reasons[0]: evidence}
        )


class EarlyWhere(_Where, RecordStep):
    def sift(self, batch: Batch) -> Drops:
        return self._judged(batch.fields(self.fields))


class LateWhere(_Where, FieldStep):
    def sift(self, columns: list[list[Any]]) -> Drops:
        return self._judged(columns)


def _steps(options: Options) -> list[Step]:
    """One for each --where, with a reason of its own. Each runs as soon as its fields are known."""
    texts = each_of(options.where or "")
    expressions = [Expression(text, "--where", options.lines_dir) for text in texts]
    files_hash = " ".join(filter(None, (each.files_hash for each in expressions))) or None
    steps = list[Step]()
    for text, each in zip(texts, expressions, strict=True):
        is_late = any(stage_of(name, options.score_names) for name in each.fields)
        reason = (
            Reason(f"where {text}", flag=f"--where {shlex.quote(text)}")
            if len(texts) > 1
            else FILTERED
        )
        steps.append((LateWhere if is_late else EarlyWhere)(each, reason, files_hash))
    return steps


STEP = _steps
