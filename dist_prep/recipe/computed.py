"""The fields that dist_prep computes for a record. A record's own field of such a name wins.

`_path` is known from the start, so `Batch` gives it. The others are worked out here, only for the
records that are still in when something first needs them.
"""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from dist_prep.arrays import Array
from dist_prep.columns.texts import Texts
from dist_prep.inputs.batch import Batch, ValueBatch
from dist_prep.inputs.fields import is_missing
from dist_prep.recipe.quality import stats
from dist_prep.recipe.stages import Stage, stage_of
from dist_prep.recipe.steps import Scorer


class RecordFields:
    """The fields of those records of a `batch` that have `passed` the record steps."""

    def __init__(
        self, batch: Batch, passed: Batch, places: Array, scorers: Mapping[str, Scorer]
    ) -> None:
        self._batch, self._passed, self._places, self._scorers = batch, passed, places, scorers
        self._scores: dict[str, tuple[Array, Array]] = {}  # a mask of some records, and their rows
        self.lengths = np.zeros(len(passed), np.int64)  # in tokens, of its longest document

    def know_texts(self, texts: Texts) -> None:
        """As the filters have left them."""
        self._texts, self._stats = texts, stats.TextStats(texts)

    def _own(self, names: Sequence[str]) -> list[list[Any]]:
        """What --map left out comes from the records as they were read."""
        batch, columns = self._batch, self._passed.fields(names)
        if isinstance(self._passed, ValueBatch) and any(any(map(is_missing, e)) for e in columns):
            as_read = batch.take(np.isin(np.arange(len(batch)), self._places)).fields(names)
            for values, others in zip(columns, as_read, strict=True):
                values[:] = [b if is_missing(a) else a for a, b in zip(values, others, strict=True)]
        return columns

    def _score(self, name: str, wanted: Array) -> list[Any]:
        """Records only ever drop out, so those that are wanted first include all later ones."""
        scorer = self._scorers[name.partition(".")[0]]
        if not wanted.any():
            return []
        if scorer.name not in self._scores:
            self._scores[scorer.name] = wanted.copy(), scorer.scored(self._texts[wanted])
        is_scored, scores = self._scores[scorer.name]
        return scorer.field(scores if wanted[is_scored].all() else scores[wanted[is_scored]], name)

    def columns(self, names: Sequence[str], wanted: Array) -> list[list[Any]]:
        """For each name, a value or a Fault for each record that a mask picks."""
        own = [name for name in names if name.partition(".")[0] not in self._scorers]
        found = dict(zip(own, self._own(own) if own else (), strict=True))
        for name, values in found.items():
            values = values if wanted.all() else list(compress(values, wanted.tolist()))
            if stage := stage_of(name, ()):
                computed = (
                    self.lengths[wanted] if stage is Stage.TOKENS else self._stats.of(name, wanted)
                )
                values = [
                    b if is_missing(a) else a
                    for a, b in zip(values, computed.tolist(), strict=True)
                ]
            found[name] = values
        return [found[name] if name in found else self._score(name, wanted) for name in names]
