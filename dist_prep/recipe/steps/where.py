"""`--where`: keeps the records for which an expression is true."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dist_prep.inputs.batch import Batch
from dist_prep.inputs.faults import Reason
from dist_prep.options import Options
from dist_prep.options.values import each_of
from dist_prep.recipe.computed import stage_of
from dist_prep.recipe.expressions.compiling import Expression
from dist_prep.recipe.steps import (
    WRONG_TYPE,
    Drops,
    FieldStep,
    RecordStep,
    Step,
    evaluated,
    without_faults,
)

FILTERED = Reason("where", flag="--where")


class _Where(Step):
    """It counts, for each field that it names, the records that have that field."""

    reasons = (FILTERED, WRONG_TYPE)
    names_fields_by = "--where"

    def __init__(self, expression: Expression, files_hash: str | None) -> None:
        self._expression, self._files_hash = expression, files_hash
        self.fields = expression.fields
        self.counters = len(self.fields)

    def notes(self) -> Sequence[str]:
        return self._expression.notes

    def identity(self) -> dict[str, Any]:
        return {"where_files": self._files_hash}

    def _judged(self, columns: list[list[Any]]) -> Drops:
        drops = without_faults(columns)
        values = evaluated(
            self._expression.evaluate, columns, drops, "--where cannot judge this record"
        )
        failed = ~np.fromiter(map(bool, values), bool, len(values))
        failed[list(drops.faults)] = False
        return replace(drops, chosen={FILTERED: failed})


class EarlyWhere(_Where, RecordStep):
    def sift(self, batch: Batch) -> Drops:
        return self._judged(batch.fields(self.fields))


class LateWhere(_Where, FieldStep):
    def sift(self, columns: list[list[Any]]) -> Drops:
        return self._judged(columns)


def _steps(options: Options) -> list[Step]:
    """One for each --where, since each runs as soon as its own fields can be known."""
    texts = each_of(options.where or "")
    expressions = [Expression(text, "--where", options.lines_dir) for text in texts]
    files_hash = " ".join(filter(None, (each.files_hash for each in expressions))) or None
    is_late = (any(stage_of(name, ()) for name in each.fields) for each in expressions)
    return [
        (LateWhere if late else EarlyWhere)(each, files_hash)
        for each, late in zip(expressions, is_late, strict=True)
    ]


STEP = _steps
