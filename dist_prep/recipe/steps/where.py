"""`--where`: keeps the records for which an expression is true."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dist_prep.inputs.batch import Batch
from dist_prep.inputs.faults import Fault, Reason
from dist_prep.options import Options
from dist_prep.recipe.expressions.compiling import Expression
from dist_prep.recipe.steps import Drops, RecordStep, without_faults

FILTERED = Reason("where", flag="--where")
WRONG_TYPE = Reason("wrong_type", is_error=True)  # of a field that the expression compares


class Where(RecordStep):
    """It counts, for each field that it names, the records that have that field."""

    reasons = (FILTERED, WRONG_TYPE)
    names_fields_by = "--where"

    def __init__(self, options: Options) -> None:
        self._expression = Expression(options.where or "", "--where", options.lines_dir)
        self.fields = self._expression.fields
        self.counters = len(self.fields)

    def notes(self) -> Sequence[str]:
        return self._expression.notes

    def identity(self) -> dict[str, Any]:
        return {"where_files": self._expression.files_hash}

    def sift(self, batch: Batch) -> Drops:
        drops = without_faults(columns := batch.fields(self.fields))
        faults = drops.faults
        failed, evaluate = [], self._expression.evaluate
        for at, row in enumerate(zip(*columns, strict=True)):
            try:
                failed.append(at not in faults and not evaluate(row))
            except (TypeError, OverflowError, RecursionError) as error:
                cause = f"--where cannot judge this record: {error}"
                faults[at] = Fault(WRONG_TYPE, cause, "Change the expression")
                failed.append(False)
        return Drops({FILTERED: np.array(failed, bool)}, faults, drops.counts)


STEP = Where
