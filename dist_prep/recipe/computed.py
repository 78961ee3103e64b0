"""The fields that dist_prep computes for a record. A record's own field of such a name wins.

`_path` is known from the start, so `Batch` gives it. The others are worked out here, only for the
records that are still in when something first needs them.
"""

from collections.abc import Collection, Sequence
from enum import IntEnum
from itertools import compress
from typing import Any

import numpy as np

from dist_prep.arrays import Array
from dist_prep.inputs.batch import Batch, ValueBatch
from dist_prep.inputs.fields import is_missing


class Stage(IntEnum):
    """From when on a field can be known."""

    RECORD = 0
    TEXT = 1
    TOKENS = 2


def stage_of(field: str, scores: Collection[str]) -> Stage:
    """`scores` are the names that --score gives."""
    return Stage.TOKENS if field == "_tokens" else Stage.RECORD


class RecordFields:
    """The fields of those records of a `batch` that have `passed` the record steps."""

    def __init__(self, batch: Batch, passed: Batch, places: Array) -> None:
        self._batch, self._passed, self._places = batch, passed, places
        self.lengths = np.zeros(len(passed), np.int64)  # in tokens, of its longest document

    def _own(self, names: Sequence[str]) -> list[list[Any]]:
        """What --map left out comes from the records as they were read."""
        batch, columns = self._batch, self._passed.fields(names)
        if isinstance(self._passed, ValueBatch) and any(any(map(is_missing, e)) for e in columns):
            as_read = batch.take(np.isin(np.arange(len(batch)), self._places)).fields(names)
            for values, others in zip(columns, as_read, strict=True):
                values[:] = [b if is_missing(a) else a for a, b in zip(values, others, strict=True)]
        return columns

    def columns(self, names: Sequence[str], wanted: Array | None = None) -> list[list[Any]]:
        """For each name, a value or a Fault for each record that a mask picks."""
        columns = self._own(names)
        if wanted is not None:
            columns = [list(compress(values, wanted.tolist())) for values in columns]
        for name, values in zip(names, columns, strict=True):
            if name == "_tokens":
                computed = self.lengths[wanted].tolist()
                values[:] = [
                    b if is_missing(a) else a for a, b in zip(values, computed, strict=True)
                ]
        return columns
