"""`--partition-by`: labels each record with an expression's value, as JSON."""

import datetime
import json
import math
from abc import abstractmethod
from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np

from dist_prep.arrays import Array
from dist_prep.options import Options
from dist_prep.recipe.expressions.columns import for_each
from dist_prep.recipe.expressions.compiling import Expression
from dist_prep.recipe.steps import WRONG_TYPE, Drops, Labeller, evaluated, without_faults


@lru_cache(maxsize=1024, typed=True)
def spelled(value: Any) -> bytes:
    """Values that are equal under --where, such as 3 and 3.0, get one spelling."""
    if type(value) is int:  # this is common, and far quicker than the rest
        return b"%d" % value
    if isinstance(value, datetime.date):
        value = value.isoformat()
    elif isinstance(value, Decimal) and value.is_finite() and Decimal(str(float(value))) != value:
        return (
            format(value, "f").encode() if value != int(value) else b"%d" % int(value)
        )  # a float would round it
    elif isinstance(value, float | Decimal):
        value = float(value) if math.isfinite(value) else None
        value = int(value) if value is not None and value.is_integer() else value
    return json.dumps(value).encode()


class ByExpression(Labeller):
    """It counts, for each field that it names, the records that have that field."""

    reasons = (WRONG_TYPE,)

    def __init__(self, expression: str, options: Options) -> None:
        self.expression = Expression(expression, str(self.names_fields_by), options.lines_dir)
        self.expressions, self.fields = [self.expression], self.expression.fields
        self.counters = len(self.fields)

    def notes(self) -> Sequence[str]:
        return self.expression.notes

    @abstractmethod
    def _label_of(self, value: Any) -> bytes:
        """Raises TypeError for a value that has none."""

    def label(self, columns: list[list[Any]]) -> tuple[list[bytes], Drops]:
        def labels_of(some: list[list[Any]]) -> Array:
            values = self.expression(some)
            if values.dtype.kind != "i":
                return for_each(self._label_of, values)
            distinct, places = np.unique(values, return_inverse=True)
            return np.asarray(for_each(self._label_of, distinct)[places])

        drops = without_faults(columns)
        labels = evaluated(
            labels_of, columns, drops, f"{self.names_fields_by} cannot place this record"
        )
        labels[list(drops.faults)] = b"null"
        return labels.tolist(), drops


class BySingleValue(ByExpression):
    def _label_of(self, value: Any) -> bytes:
        if isinstance(value, (list, dict)):
            raise TypeError(f"{value!r:.40} is not a single value")
        return spelled(value)


class Partition(BySingleValue):
    name = "partition"
    names_fields_by = "--partition-by"

    def __init__(self, options: Options) -> None:
        super().__init__(options.partition_by or "", options)

    def identity(self) -> dict[str, Any]:
        return {"partition_files": self.expression.files_hash}


STEP = Partition
