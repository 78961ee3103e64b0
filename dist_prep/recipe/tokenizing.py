"""From each record's text to its document: sentences, tokens, the loss mask, and BOS and EOD."""

from functools import cached_property
from typing import Any

import numpy as np

from dist_prep.arrays import Array, DType
from dist_prep.columns.documents import Documents
from dist_prep.columns.marks import Marks
from dist_prep.columns.ragged import edges, gather
from dist_prep.encoders.base import Tokens
from dist_prep.encoders.encoder import Encoder, TextError
from dist_prep.encoders.markup import Markup, Spans
from dist_prep.inputs.column import Column, to_column
from dist_prep.inputs.faults import Fault
from dist_prep.options import Options
from dist_prep.recipe import sentences
from dist_prep.recipe.chat.mask import MASK_UNKNOWN
from dist_prep.recipe.steps import Composed

_UNALIGNED = Fault(
    MASK_UNKNOWN,
    "its mask cannot be known, since the tokenizer changes the text",
    "Use a tokenizer whose tokens spell their text",
)


def _by_sequence(spans: dict[int, Spans], column: Column) -> dict[int, Spans]:
    """Spans by their records' places, as spans by those records' first sequences."""
    firsts = column.bounds
    return {int(firsts[at]): each for at, each in spans.items()}


class Tokenizing:
    def __init__(
        self, encoder: Encoder, marks: Marks, dtype: DType, options: Options, sentence_model: Any
    ) -> None:
        self._encoder, self._marks, self._dtype = encoder, marks, dtype
        self._template = Marks(*map(tuple, encoder.template))
        self._trains_on_all = options.train_on == "all"
        # An EOD is trained on, unless an assistant's end of turn has just been.
        trains_on_eod = self._trains_on_all or not options.chat
        self._mask_of_marks = Marks(
            (int(self._trains_on_all),) * len(marks.before),
            (int(trains_on_eod),) * len(marks.after),
        )
        self._split = None
        if options.split_sentences:
            self._split = sentences.splitter(sentence_model, options.keep_newlines)

    @cached_property
    def markup(self) -> Markup:
        return Markup(self._encoder)

    def _partly_parsed(self, text: Composed) -> Tokens:
        column = text.column
        is_parsed = np.isin(np.arange(len(column)), text.parsed)
        guards = _by_sequence(text.guards, column)
        parsed, parsed_lengths = self.markup.encode(column.emptied(~is_parsed).sequences, guards)
        plain, plain_lengths = self._encoder.encode(column.emptied(is_parsed).sequences)
        starts = np.where(
            parsed_lengths, edges(parsed_lengths)[:-1], len(parsed) + edges(plain_lengths)[:-1]
        )
        lengths = parsed_lengths + plain_lengths
        return gather(np.concatenate([parsed, plain]), starts, lengths), lengths

    def documents(self, text: Composed) -> tuple[Documents, dict[int, Fault]]:
        """A document for each record, and the records whose mask cannot be known."""
        column = text.column
        if self._split:
            column = to_column(list(map(self._split, column.texts)))
        try:
            if text.parsed:
                tokens, lengths = self._partly_parsed(text)
            elif text.guards:
                guards = _by_sequence(text.guards, column)
                tokens, lengths = self.markup.encode(column.sequences, guards)
            else:
                tokens, lengths = self._encoder.encode(column.sequences)
        except TextError as error:
            error.at = int(np.searchsorted(column.bounds, error.at, "right")) - 1
            raise
        mask, unknown = None, list[int]()
        if text.trained is not None and self._trains_on_all:
            mask = np.ones(len(tokens), np.uint8)
        elif text.trained is not None:
            trained = _by_sequence(text.trained, column)
            mask, unknown = self.markup.mask(column.sequences, (tokens, lengths), trained)
        bad_records = column.bounds.searchsorted(unknown, "right") - 1
        documents = self._with_marks(tokens, lengths, column.bounds, mask)
        return documents, dict.fromkeys(bad_records.tolist(), _UNALIGNED)

    def _with_marks(
        self, tokens: Array, lengths: Array, groups: Array, mask: Array | None
    ) -> Documents:
        """`groups` are the edges of the records among the sequences, which have these `lengths`.

        A sequence with no tokens is dropped, and a document with no sequence gets no marks.
        """
        if self._template:
            bounds = edges(lengths)
            tokens = self._template.around(tokens, bounds[:-1], bounds[1:], self._dtype)
            lengths = lengths + len(self._template)
        groups = edges(lengths > 0)[groups]
        lengths = lengths[lengths > 0]
        sequences = np.diff(groups)
        if self._marks:
            filled = np.append(0, groups[1:][sequences > 0])
            bounds = edges(lengths)[filled]
            tokens = self._marks.around(tokens, bounds[:-1], bounds[1:], self._dtype)
            if mask is not None:
                mask = self._mask_of_marks.around(mask, bounds[:-1], bounds[1:], mask.dtype)
            lengths[filled[:-1]] += len(self._marks.before)
            lengths[filled[1:] - 1] += len(self._marks.after)
        columns = {
            "sequences": sequences,
            "lengths": lengths.astype("<i4"),
            "tokens": tokens.astype(self._dtype, copy=False),
        }
        return Documents(columns).having(mask=mask)
