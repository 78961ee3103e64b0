"""`--redact`: masks the texts, and counts what it masks in them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dist_prep.arrays import Array
from dist_prep.columns.texts import Texts
from dist_prep.inputs.batch import Batch, ValueBatch
from dist_prep.inputs.column import Column
from dist_prep.inputs.fields import is_missing
from dist_prep.options import Options
from dist_prep.recipe.quality.masking import Span, masker_for
from dist_prep.recipe.quality.patterns import with_spans_replaced
from dist_prep.recipe.steps import Composed, Drops, Step


def _moved(place: int, text: str, spans: list[Span]) -> int:
    """Where a character of a text is once it is masked. One in a span goes to the span's start."""
    data = text[:place].encode()
    end = min([len(data), *(start for start, stop, _ in spans if stop > len(data))])
    earlier = (each for each in spans if each[1] <= end)
    return len(with_spans_replaced(data[:end], earlier).decode())


class Redact(Step):
    def __init__(self, options: Options) -> None:
        self.masker = masker_for(options.redact)
        self.counters = len(options.redact)

    def column(self, column: Column, kept: Array) -> tuple[Column, Drops]:
        counts = np.zeros(self.counters, np.int64)
        masked = self.masker.texts(column.emptied(~kept).sequences, counts)
        return replace(column, sequences=masked), Drops(counts=counts.tolist())

    def records(self, batch: Batch, names: Sequence[str], kept: Array) -> tuple[Batch, Drops]:
        """For a text that is put together from these fields, and has places that must not move."""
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

    def joined(self, text: Composed, kept: Array) -> tuple[Composed, Drops]:
        """After `records`: masks what shows only once the fields stand together."""
        counts, news = np.zeros(self.counters, np.int64), dict[int, bytes]()
        whole, guards, trained = text.column.emptied(~kept).whole, {**text.guards}, text.trained
        trained = trained and {**trained}
        for at in self.masker.suspects(whole).tolist():
            if not (spans := self.masker.spans(old := bytes(whole.view(at)), counts, again=True)):
                continue
            news[at] = with_spans_replaced(old, spans)
            moved = partial(_moved, text=whole[at], spans=spans)
            for marked in (each for each in (guards, trained) if each and at in each):
                marked[at] = [(moved(start), moved(stop)) for start, stop in marked[at]]
        if news:
            places, masked = text.column.bounds[list(news)], Texts.packed(list(news.values()))
            column = replace(text.column, sequences=text.column.sequences.replacing(places, masked))
            text = replace(text, column=column, guards=guards, trained=trained)
        return text, Drops(counts=counts.tolist())

    def findings(self, counts: Array) -> dict[str, Any]:
        return {"redacted": dict(zip(self.masker.kinds, counts.tolist(), strict=True))}


STEP = Redact
