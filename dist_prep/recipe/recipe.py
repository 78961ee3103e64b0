"""From records to documents: the filter, the text, the sample, the holdout, tokens and marks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from dist_prep.arrays import Array, DType
from dist_prep.encoders.encoder import Encoder, TextError
from dist_prep.encoders.markup import Markup, Spans
from dist_prep.formats.documents import Documents
from dist_prep.formats.manifest import Options
from dist_prep.formats.ragged import edges
from dist_prep.inputs.batch import Batch
from dist_prep.inputs.column import Column, to_column
from dist_prep.inputs.faults import Fault, Reason
from dist_prep.recipe import sentences
from dist_prep.recipe.chat import Chat
from dist_prep.recipe.composed import Composed, Composer, Mapped, Paired, Templated, template_parts
from dist_prep.recipe.functions import Function
from dist_prep.recipe.marks import Marks
from dist_prep.recipe.where import Where

_PYTHON_SLOWNESS = 8  # of a recipe that runs Python code on each record, roughly
_UNALIGNED = Fault(
    Reason.MASK_UNKNOWN,
    "its mask cannot be known, since the tokenizer changes the text",
    "Use a tokenizer whose tokens spell their text",
)


@dataclass(frozen=True)
class Outcome:
    """What became of a batch's records under one key."""

    documents: Documents  # one for each record; that of a dropped record is empty
    dropped: dict[Reason, Array]  # the places of the records that were, by reason
    faults: dict[int, Fault]  # by place, what was wrong with the bad ones
    held_out: Array | None  # a mask
    repaired: int
    seen: Sequence[int] = ()  # how many records have each field that --where names

    def widened(self, places: Array, count: int) -> "Outcome":
        """As part of a batch of `count` records, among which these are at `places`."""

        def spread(values: Array) -> Array:
            found = np.zeros(count, values.dtype)
            found[places] = values
            return found

        own = self.documents.columns
        return replace(
            self,
            documents=self.documents.having(
                **{n: spread(own[n]) for n in ("sequences", "hash") if n in own}
            ),
            dropped={reason: places[some] for reason, some in self.dropped.items()},
            faults={int(places[at]): fault for at, fault in self.faults.items()},
            held_out=None if self.held_out is None else spread(self.held_out),
        )

    @property
    def kept(self) -> Array:
        kept = np.ones(len(self.documents), bool)
        for places in self.dropped.values():
            kept[places] = False
        return kept


def _aligned(outcomes: list[Outcome]) -> list[Outcome]:
    """Each record is kept under every key or none."""
    everywhere = np.logical_and.reduce([each.kept for each in outcomes])
    return [
        replace(
            each,
            dropped=each.dropped | {Reason.OTHER_KEY: np.flatnonzero(each.kept & ~everywhere)},
        )
        for each in outcomes
    ]


def count_unaligned(outcomes: list[Outcome]) -> int:
    """The records whose fate is not the same under every key."""
    if len(outcomes) == 1:
        return 0
    kept = np.array([each.kept for each in outcomes])
    return int(np.count_nonzero(kept.any(axis=0) != kept.all(axis=0)))


def _by_reason(faults: dict[int, Fault]) -> dict[Reason, Array]:
    places = defaultdict(list)
    for at, fault in faults.items():
        places[fault.reason].append(at)
    return {reason: np.array(some) for reason, some in places.items()}


def _below(column: Column, fraction: float, seed: int) -> Array:
    """A share of the records, by a hash of their texts."""
    limit = fraction * 2**64
    return np.array(
        [xxhash.xxh3_64_intdigest(each, seed) < limit for each in column.joined()], bool
    )


def _held_out(columns: Sequence[Column], fraction: float) -> Array:
    """A record has one side under all its keys. The first key that has a text decides."""
    held_out, decided = _below(columns[0], fraction, 0), columns[0].sizes > 0
    for column in columns[1:]:
        if not decided.all():
            held_out = np.where(decided, held_out, _below(column, fraction, 0))
            decided = decided | (column.sizes > 0)
    return held_out


def fields_read(options: Sequence[Options]) -> tuple[str, ...]:
    first, keys = options[0], [each.key for each in options]
    if first.text_template:
        keys = template_parts(first.text_template)[1]
    keys += [first.prompt] if first.prompt else ["tools"] * bool(first.chat)
    return tuple(dict.fromkeys(keys + (Where(first.where).fields if first.where else [])))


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
        function: Function | None = None,
        chat: dict[str, Any] | None = None,
    ) -> None:
        self.encoder, self.dtype, self.keys = encoder, dtype, [each.key for each in options]
        self._marks, self._options, self._keep_empty = marks, options[0], keep_empty
        self._template = Marks(*map(tuple, encoder.template))
        self._split = None
        if self._options.sentences:
            self._split = sentences.splitter(sentence_model, self._options.keep_newlines)

        first, self.chat = self._options, chat
        self.where = Where(first.where) if first.where else None
        self._compose: Composer | None = Mapped(function) if function else None
        if first.text_template:
            parses = encoder.policy.special_tokens == "parse"
            self._compose = Templated(
                first.text_template, self._markup.specials if parses else None
            )
        elif first.prompt:
            self._compose = Paired(first.prompt, first.key, first.train_on or "")
        elif chat:
            self._compose = Chat(chat, first, encoder, self._markup)

    @property
    def check_cost(self) -> int:
        """What the encoder's check takes, as bytes of input that could be done meanwhile."""
        in_python = self._split or isinstance(self._compose, Chat | Mapped)
        return self.encoder.check_cost // (_PYTHON_SLOWNESS if in_python else 1)

    @cached_property
    def _markup(self) -> Markup:
        return Markup(self.encoder)

    def apply(self, batch: Batch, *, skip_errors: bool) -> list[Outcome]:
        """An outcome for each key. Raises InputError at a bad record, unless those are skipped."""
        if not self.where:
            return self._apply(batch, skip_errors)
        passed, faults, seen = self.where(batch)
        if faults and not skip_errors:
            passed[(at := min(faults)) :] = False
            self._apply(batch.take(passed), skip_errors)  # an earlier record may be bad too
            raise batch.error(at, faults[at].message(others_are_sound=len(faults) < len(batch)))
        dropped = _by_reason(faults)
        dropped[Reason.WHERE] = np.setdiff1d(np.flatnonzero(~passed), list(faults))
        outcomes = []
        for each in self._apply(batch.take(passed), skip_errors):
            each = each.widened(np.flatnonzero(passed), len(batch))
            both = each.dropped | {
                reason: np.append(each.dropped.get(reason, some[:0]), some)
                for reason, some in dropped.items()
            }
            outcomes.append(replace(each, dropped=both, faults=each.faults | faults, seen=seen))
        return outcomes

    def _apply(self, batch: Batch, skip_errors: bool) -> list[Outcome]:
        def refuse(faults: list[tuple[int, Fault]]) -> None:
            if faults and not skip_errors:
                at, fault = min(faults, key=lambda found: found[0])
                all_bad = len(dict(faults)) == len(batch) and (
                    len(batch) > 1 or batch.cost >= batch.input.stamp.size
                )
                raise batch.error(at, fault.message(others_are_sound=not all_bad))

        texts = (
            [self._compose(batch)]
            if self._compose
            else list(map(Composed, batch.columns(self.keys)))
        )
        refuse([found for each in texts for found in each.column.faults.items()])
        aligned = self._options.aligned_with
        try:
            outcomes = [
                self._outcome(each, (texts[0] if aligned else each).column) for each in texts
            ]
        except TextError as error:
            raise batch.error(error.at, str(error)) from None
        refuse(list(outcomes[0].faults.items()))
        if self._options.holdout:
            held_out = _held_out([each.column for each in texts], self._options.holdout)
            outcomes = [replace(each, held_out=held_out) for each in outcomes]
        return _aligned(outcomes) if aligned else outcomes

    def _outcome(self, text: Composed, sampled_by: Column) -> Outcome:
        options, split, column = self._options, self._split, text.column
        dropped = {Reason.MAP: np.array(text.declined)} if text.declined else {}
        if options.sample:
            seed = xxhash.xxh3_64_intdigest(f"sample {options.sample_seed}".encode())
            left = ~_below(sampled_by, options.sample, seed) & (column.sizes > 0)
            column, dropped[Reason.SAMPLE] = column.emptied(left), np.flatnonzero(left)
        pieces = to_column(list(map(split, column.texts))) if split else column
        documents, faults = self._documents(replace(text, column=pieces))
        faults |= column.faults
        dropped |= _by_reason(faults)
        if not self._keep_empty and not documents["sequences"].all():
            empty = np.flatnonzero(documents["sequences"] == 0)
            dropped[Reason.EMPTY] = np.setdiff1d(
                empty, np.concatenate([empty[:0], *dropped.values()])
            )
        if options.dedup:
            hashes = b"".join(map(xxhash.xxh3_128_digest, column.joined()))
            documents = documents.having(hash=np.frombuffer(hashes, "V16"))
        return Outcome(documents, dropped, faults, None, column.repaired)

    def _documents(self, text: Composed) -> tuple[Documents, dict[int, Fault]]:
        """A sequence with no tokens is dropped, and a document with no sequence gets no marks."""
        texts, groups, mask, unknown = text.column.sequences, text.column.bounds, None, list[int]()

        def by_sequence(spans: dict[int, Spans]) -> dict[int, Spans]:
            return {int(groups[at]): each for at, each in spans.items()}

        try:
            if text.guards:
                tokens, lengths = self._markup.encode(texts, by_sequence(text.guards))
            else:
                tokens, lengths = self.encoder.encode(texts)
        except TextError as error:
            error.at = int(np.searchsorted(groups, error.at, "right")) - 1
            raise
        if text.trained is not None and self._options.train_on == "all":
            mask = np.ones(len(tokens), np.uint8)
        elif text.trained is not None:
            mask, unknown = self._markup.mask(texts, (tokens, lengths), by_sequence(text.trained))
        faults = dict.fromkeys((groups.searchsorted(unknown, "right") - 1).tolist(), _UNALIGNED)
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
            if mask is not None:
                whole = self._options.train_on == "all"
                flags = (
                    (int(whole),) * len(marks.before),
                    (int(whole or not self.chat),) * len(marks.after),
                )
                mask = Marks(*flags).around(mask, bounds[:-1], bounds[1:], mask.dtype)
            lengths[filled[:-1]] += len(marks.before)
            lengths[filled[1:] - 1] += len(marks.after)
        tokens = tokens.astype(self.dtype, copy=False)
        made = Documents({"sequences": counts, "lengths": lengths.astype("<i4"), "tokens": tokens})
        return made.having(mask=mask), faults
