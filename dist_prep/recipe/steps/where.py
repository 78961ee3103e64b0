"""`--where`: keeps the records for which an expression is true."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dist_prep.arrays import Array
from dist_prep.inputs.batch import Batch
from dist_prep.inputs.faults import MISSING_KEY, Fault, Reason
from dist_prep.options import Options
from dist_prep.recipe.expressions import Expression
from dist_prep.recipe.steps import Drops, RecordStep

FILTERED = Reason("where", flag="--where")
WRONG_TYPE = Reason("wrong_type", is_error=True)  # of a field that the expression compares


class Where(RecordStep):
    """It counts, for each field that it names, the records that have that field."""

    reasons = (FILTERED, WRONG_TYPE)

    def __init__(self, options: Options) -> None:
        self._expression = Expression(options.where or "")
        self.fields = self._expression.fields
        self.counters = len(self.fields)

    def identity(self) -> dict[str, Any]:
        return {"where_files": " ".join(each.hash for each in self._expression.files) or None}

    def sift(self, batch: Batch) -> Drops:
        columns, faults, seen = batch.fields(self.fields), dict[int, Fault](), []
        for values in columns:
            absent = [at for at, value in enumerate(values) if type(value) is Fault]
            for at in absent:
                if values[at].reason is not MISSING_KEY:
                    faults[at] = values[at]
                values[at] = None
            seen.append(len(values) - len(absent))
        failed, evaluate = [], self._expression.evaluate
        for at, row in enumerate(zip(*columns, strict=True)):
            try:
                failed.append(at not in faults and not evaluate(row))
            except (TypeError, OverflowError) as error:
                cause = f"--where cannot judge this record: {error}"
                faults[at] = Fault(WRONG_TYPE, cause, "Change the expression")
                failed.append(False)
        return Drops({FILTERED: np.array(failed, bool)}, faults, seen)

    def complaint(self, counts: Array, among: str, found: Callable[[], str]) -> str | None:
        if counts.all():
            return None
        return (
            f"--where names the field {self.fields[int(counts.argmin())]}, which no {among} has "
            f"(found {found() or 'none'}). Mend it; a text needs quotation marks."
        )


STEP = Where
