"""The steps from a batch of records to documents: the text, the holdout, the tokens, the marks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xxhash

from dist_prep.arrays import Array, DType
from dist_prep.encoders.encoder import Encoder, TextError
from dist_prep.formats.documents import Documents
from dist_prep.formats.manifest import Options
from dist_prep.formats.ragged import edges
from dist_prep.inputs.batch import Batch
from dist_prep.inputs.column import Column, to_column
from dist_prep.inputs.faults import Fault, Reason
from dist_prep.recipe import sentences
from dist_prep.recipe.marks import Marks


@dataclass(frozen=True)
class Outcome:
    """What became of a batch's records under one key."""

    documents: Documents  # one for each record; that of a dropped record is empty
    dropped: dict[Reason, Array]  # the places of the records that were, by reason
    faults: dict[int, Fault]  # by place, what was wrong with the bad ones
    held_out: Array | None  # a mask
    repaired: int

    @property
    def kept(self) -> Array:
        kept = np.ones(len(self.documents), bool)
        for places in self.dropped.values():
            kept[places] = False
        return kept


def _aligned(outcomes: list[Outcome]) -> list[Outcome]:
    """Each record is kept under every key or none, on the side where the first key puts it."""
    everywhere = np.logical_and.reduce([each.kept for each in outcomes])
    return [
        replace(
            each,
            dropped=each.dropped | {Reason.OTHER_KEY: np.flatnonzero(each.kept & ~everywhere)},
            held_out=outcomes[0].held_out,
        )
        for each in outcomes
    ]


def count_unaligned(outcomes: list[Outcome]) -> int:
    """The records whose fate is not the same under every key."""
    if len(outcomes) == 1:
        return 0
    fates = [each.kept * (1 + (0 if each.held_out is None else each.held_out)) for each in outcomes]
    return int(np.count_nonzero(np.ptp(fates, axis=0)))


class Recipe:
    """`options` has an entry for each key; they differ in nothing else."""

    def __init__(
        self,
        encoder: Encoder,
        marks: Marks,
        dtype: DType,
        options: Sequence[Options],
        *,
        keep_empty: bool = False,
        sentence_model: Any = None,
    ) -> None:
        self.encoder, self.dtype, self.keys = encoder, dtype, [each.key for each in options]
        self._marks, self._options, self._keep_empty = marks, options[0], keep_empty
        self._template = Marks(*map(tuple, encoder.template))
        self._split = None
        if self._options.sentences:
            self._split = sentences.splitter(sentence_model, self._options.keep_newlines)

    def apply(self, batch: Batch, *, skip_errors: bool) -> list[Outcome]:
        """An outcome for each key. Raises InputError at a bad record, unless those are skipped."""
        columns = batch.columns(self.keys)
        faults = [found for column in columns for found in column.faults.items()]
        if faults and not skip_errors:
            at, fault = min(faults, key=lambda found: found[0])
            all_bad = len(dict(faults)) == len(batch) and (
                len(batch) > 1 or batch.cost >= batch.input.stamp.size
            )
            raise batch.error(at, fault.message(others_are_sound=not all_bad))
        try:
            outcomes = [self._outcome(column) for column in columns]
        except TextError as error:
            raise batch.error(error.at, str(error)) from None
        return _aligned(outcomes) if self._options.aligned_with else outcomes

    def _outcome(self, column: Column) -> Outcome:
        held_out, split = None, self._split
        documents = self._documents(to_column(list(map(split, column.texts))) if split else column)
        places = defaultdict(list)
        for at, fault in column.faults.items():
            places[fault.reason].append(at)
        dropped = {reason: np.array(some) for reason, some in places.items()}
        if not self._keep_empty and not documents["sequences"].all():
            empty = np.flatnonzero(documents["sequences"] == 0)
            dropped[Reason.EMPTY] = np.setdiff1d(empty, list(column.faults))
        if fraction := self._options.holdout:
            held_out = np.array(
                [h < fraction * 2**64 for h in map(xxhash.xxh3_64_intdigest, column.joined())], bool
            )
        return Outcome(documents, dropped, column.faults, held_out, column.repaired)

    def _documents(self, column: Column) -> Documents:
        """A sequence with no tokens is dropped, and a document with no sequence gets no marks."""
        groups = column.bounds
        try:
            tokens, lengths = self.encoder.encode(column.sequences)
        except TextError as error:
            error.at = int(np.searchsorted(groups, error.at, "right")) - 1
            raise
        if self._template:
            bounds = edges(lengths)
            tokens = self._template.around(tokens, bounds[:-1], bounds[1:], self.dtype)
            lengths = lengths + len(self._template)
        groups, lengths = edges(lengths > 0)[groups], lengths[lengths > 0]
        counts = np.diff(groups)
        if marks := self._marks:
            filled = np.append(0, groups[1:][counts > 0])
            bounds = edges(lengths)[filled]
            tokens = marks.around(tokens, bounds[:-1], bounds[1:], self.dtype)
            lengths[filled[:-1]] += len(marks.before)
            lengths[filled[1:] - 1] += len(marks.after)
        tokens = tokens.astype(self.dtype, copy=False)
        return Documents({"sequences": counts, "lengths": lengths.astype("<i4"), "tokens": tokens})
