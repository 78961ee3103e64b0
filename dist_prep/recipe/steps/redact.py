"""`--redact`: masks the texts, and counts what it masks in them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dist_prep.arrays import Array
from dist_prep.encoders.markup import Spans
from dist_prep.inputs.batch import Batch, ValueBatch
from dist_prep.inputs.column import Column
from dist_prep.inputs.fields import is_missing
from dist_prep.options import Options
from dist_prep.recipe.quality.masking import masker_for
from dist_prep.recipe.quality.patterns import with_spans_replaced
from dist_prep.recipe.steps import Composed, Drops, Step


class Redact(Step):
    def __init__(self, options: Options) -> None:
        self.masker = masker_for(options.redact)
        self.counters = len(options.redact)

    def column(self, column: Column, kept: Array) -> tuple[Column, Drops]:
        counts = np.zeros(self.counters, np.int64)
        masked = self.masker.texts(column.emptied(~kept).sequences, counts)
        return replace(column, sequences=masked), Drops(counts=counts.tolist())

    def records(self, batch: Batch, names: Sequence[str], kept: Array) -> tuple[Batch, Drops]:
        """For a text that is yet to be put together from these fields."""
        counts, records = np.zeros(self.counters, np.int64), []
        for is_kept, *values in zip(kept.tolist(), *batch.fields(names), strict=True):
            record = {
                name: each for name, each in zip(names, values, strict=True) if not is_missing(each)
            }
            records.append(
                {
                    name: self.masker.value(each, counts) if is_kept else each
                    for name, each in record.items()
                }
            )
        return ValueBatch.in_place_of(batch, records), Drops(counts=counts.tolist())

    def _moved(self, guards: Spans, text: str) -> Spans:
        """Where some spans of characters lie once their text is masked."""
        masked = self.masker.spans(text.encode(), np.zeros(self.counters, np.int64))

        def moved(place: int) -> int:
            before = text[:place].encode()
            begun = (span for span in masked if span[0] < len(before))
            return len(with_spans_replaced(before, begun).decode())

        return [(moved(start), moved(stop)) for start, stop in guards]

    def whole(self, text: Composed, kept: Array) -> tuple[Composed, Drops]:
        """For a template's text, which may put an address together from its masked fields."""
        column, drops = self.column(text.column, kept)
        if not any(drops.counts):
            return text, drops
        texts = text.column.whole
        guards = {at: self._moved(each, texts[at]) for at, each in text.guards.items() if kept[at]}
        return replace(text, column=column, guards=guards), drops

    def findings(self, counts: Array) -> dict[str, Any]:
        return {"redacted": dict(zip(self.masker.kinds, counts.tolist(), strict=True))}


STEP = Redact
