"""From a batch of records to their documents: runs the steps, and says where each record goes.

`encode`, `verify --source` and the loader's raw text all use this, so they cannot disagree.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from dist_prep.arrays import Array, DType
from dist_prep.columns.documents import Documents
from dist_prep.columns.marks import Marks
from dist_prep.columns.texts import Texts
from dist_prep.encoders import kernel
from dist_prep.encoders.encoder import Encoder, TextError
from dist_prep.inputs.batch import Batch, ValueBatch
from dist_prep.inputs.column import Column
from dist_prep.inputs.faults import EMPTY, READING_REASONS, Fault, Reason
from dist_prep.inputs.fields import is_missing
from dist_prep.options import Options
from dist_prep.recipe.sketches import hashes_of, layout_of, sketches_of
from dist_prep.recipe.steps import (
    Composed,
    DocumentStep,
    Drops,
    Labeller,
    Match,
    RecordStep,
    Step,
    TextSource,
    TextStep,
    Tools,
    make_steps,
)
from dist_prep.recipe.tokenizing import Tokenizing
from dist_prep.recipe.words import require_words

SIDES = ("train", "valid")  # a record's destination is a place in this
OTHER_KEY = Reason("other_key")  # under --align-keys, the record gave nothing under another key
_PYTHON_SLOWNESS = 8  # of a recipe that runs Python code on each record, roughly


class Fates:
    """Which of a batch's records are still kept under one key. A record's first reason counts."""

    def __init__(self, count: int) -> None:
        self.kept = np.ones(count, bool)
        self.dropped: dict[Reason, int] = {}  # how many were
        self.faults: dict[int, Fault] = {}  # by place, what was wrong with the bad ones
        self.matches: dict[int, Match] = {}

    def drop(self, drops: Drops, places: Array | None = None) -> None:
        """`places` are those of the records that the step saw, if it did not see all."""
        if drops.faults:
            seen = np.fromiter(drops.faults, np.int64, len(drops.faults))
            bad = seen if places is None else places[seen]
            faults = zip(bad.tolist(), drops.faults.values(), strict=True)
            new = dict(compress(faults, self.kept[bad].tolist()))
            self.kept[bad] = False
            self.faults |= new
            for reason, count in Counter([fault.reason for fault in new.values()]).items():
                self._count(reason, count)
        for seen_at, match in drops.matches.items():
            if self.kept[at := seen_at if places is None else int(places[seen_at])]:
                self.kept[at], self.matches[at] = False, match
                self._count(match.reason, 1)
        for reason, chosen in drops.chosen.items():
            some = np.flatnonzero(chosen) if places is None else places[chosen]
            self._count(reason, int(self.kept[some].sum()))
            self.kept[some] = False

    def _count(self, reason: Reason, records: int) -> None:
        if records:
            self.dropped[reason] = self.dropped.get(reason, 0) + records

    def copy(self) -> "Fates":
        other = Fates(0)
        other.kept, other.dropped = self.kept.copy(), dict(self.dropped)
        other.faults, other.matches = dict(self.faults), dict(self.matches)
        return other


@dataclass(frozen=True)
class KeyOutcome:
    """What became of a batch's records under one key."""

    documents: Documents  # one for each record, even for a dropped one
    fates: Fates
    repaired: int
    text_sizes: Array  # each record's bytes of text


@dataclass(frozen=True)
class Outcome:
    keys: list[KeyOutcome]
    destinations: Array  # each record's side of the holdout, which is the same under all keys
    counts: list[int]  # what the steps count, one step after another
    partitions: list[bytes] | None  # each record's, as JSON
    mapped: Batch | None  # all the records that --map was given, as it left them

    @property
    def unaligned(self) -> int:
        """How many records are kept under one key and dropped under another."""
        if len(self.keys) == 1:
            return 0
        kept = np.array([each.fates.kept for each in self.keys])
        return int(np.count_nonzero(kept.any(axis=0) != kept.all(axis=0)))


def _spread(values: Array, places: Array, count: int, others: Any = None) -> Array:
    """The values of the records at `places`, in a batch of `count`. The `others` get zeros."""
    if len(places) == count:
        return values
    found = (
        np.zeros(count, values.dtype) if others is None else np.full(count, others, values.dtype)
    )
    found[places] = values
    return found


def _fields(batch: Batch, passed: Batch, places: Array, keys: Sequence[str]) -> list[list[Any]]:
    """Those of the records that have `passed`. What --map left out comes from the `batch`."""
    columns = passed.fields(keys)
    if isinstance(passed, ValueBatch) and any(any(map(is_missing, each)) for each in columns):
        as_read = batch.take(np.isin(np.arange(len(batch)), places)).fields(keys)
        for values, others in zip(columns, as_read, strict=True):
            values[:] = [b if is_missing(a) else a for a, b in zip(values, others, strict=True)]
    return columns


def _with_fields(outcome: KeyOutcome, lines: list[bytes]) -> KeyOutcome:
    packed = Texts.packed(lines)
    documents = outcome.documents.having(fields=packed.data, field_sizes=packed.sizes.astype("<u4"))
    return replace(outcome, documents=documents)


def _held_out(columns: Sequence[Column], share: float) -> Array:
    """A record has one side under all its keys. The first key that has a text decides."""
    held_out, decided = columns[0].within_share(share, 0), columns[0].sizes > 0
    for column in columns[1:]:
        if not decided.all():
            held_out = np.where(decided, held_out, column.within_share(share, 0))
            decided = decided | (column.sizes > 0)
    return held_out


def _parts(texts: Sequence[Composed]) -> list[Column]:
    """Of a record that has these texts. The two sides of a pair differ only in their last part."""
    first, *others = (text.parts() if text.parts else [text.column] for text in texts)
    return [*first, *(parts[-1] for parts in others)]


class Recipe:
    def __init__(
        self,
        encoder: Encoder,
        marks: Marks,
        dtype: DType,
        options: Options,
        steps: Sequence[Step] | None = None,
        *,
        sentence_model: Any = None,
        chat: dict[str, Any] | None = None,
    ) -> None:
        """`steps` are those of `options`, if the caller has made them already."""
        self.encoder, self.dtype, self.chat, self._options = encoder, dtype, chat, options
        self.steps = make_steps(options) if steps is None else steps
        self._tokenizing = Tokenizing(encoder, marks, dtype, options, sentence_model)
        self._record_steps = [step for step in self.steps if isinstance(step, RecordStep)]
        self._labellers = [step for step in self.steps if isinstance(step, Labeller)]
        (self._source,) = (step for step in self.steps if isinstance(step, TextSource))
        self._text_steps = [step for step in self.steps if isinstance(step, TextStep)]
        self._document_steps = [step for step in self.steps if isinstance(step, DocumentStep)]
        if options.near_dedup:
            require_words("--near-dedup")
        tokenizing = self._tokenizing  # a circle through `self` would keep the kernel's memory
        self._source.prepare(Tools(encoder, lambda: tokenizing.markup, chat))

    @property
    def reasons(self) -> list[Reason]:
        """All that it may drop a record for."""
        declared = (reason for step in self.steps for reason in step.reasons)
        return list(dict.fromkeys([*READING_REASONS, OTHER_KEY, *declared]))

    @property
    def counting_steps(self) -> list[Step]:
        """In the order of an outcome's `counts`."""
        steps = *self._record_steps, *self._labellers, self._source, *self._text_steps
        return [step for step in steps if step.counters]

    def counts_by_step(self, counts: Array) -> Iterator[tuple[Step, Array]]:
        for step in self.counting_steps:
            yield step, counts[: step.counters]
            counts = counts[step.counters :]

    @property
    def _runs_in_python(self) -> bool:
        return self._options.split_sentences or any(step.runs_in_python for step in self.steps)

    @property
    def is_quick(self) -> bool:
        """Whether even a large batch is done in a moment."""
        return self.encoder.engine == kernel.NAME and not self._runs_in_python

    @property
    def check_cost(self) -> int:
        """What the encoder's check takes, as bytes of input that could be done meanwhile."""
        return self.encoder.check_cost // (_PYTHON_SLOWNESS if self._runs_in_python else 1)

    def apply(self, batch: Batch, *, skip_errors: bool) -> Outcome:
        """Raises InputError at the first bad record, unless those are to be skipped."""
        fates, counts = Fates(len(batch)), list[int]()
        passed, places, mapped = batch, np.arange(len(batch)), None
        for step in self._record_steps:
            drops = step.sift(passed)
            fates.drop(drops, places)
            counts += drops.counts
            still_in = fates.kept[places]
            if fates.faults and not skip_errors:  # only an earlier bad record could come first
                still_in &= places < min(fates.faults)
            if drops.replacement is not None:
                passed = mapped = drops.replacement
            passed, places = passed.take(still_in), places[still_in]

        if self._labellers:
            steps = *self._labellers, self._source
            passed = passed.ready_for([name for step in steps for name in step.fields])
        labels = {}
        for labeller in self._labellers:
            found, drops = labeller.label(_fields(batch, passed, places, labeller.fields))
            labels[labeller.name] = _spread(np.array(found, object), places, len(batch), b"")
            fates.drop(drops, places)
            counts += drops.counts

        texts = self._source.texts(passed)
        counts += map(sum, zip(*(text.drops.counts for text in texts), strict=True))
        keys = [fates.copy() for _ in texts]
        for key, text in zip(keys, texts, strict=True):
            key.drop(replace(text.drops, faults=text.column.faults), places)
        if not skip_errors:
            _refuse_faults(batch, keys)
        for text_step in self._text_steps:
            counts += self._sift_texts(text_step, texts, keys, places)
        compared = (
            Column(Texts.packed(labels["compared"][places].tolist()))
            if "compared" in labels
            else None
        )
        try:
            outcomes = self._documents(texts, keys, places, compared)
        except TextError as error:
            raise passed.error(error.at, str(error)) from None
        if not skip_errors:
            _refuse_faults(batch, keys)

        if self._options.align_keys:
            everywhere = np.logical_and.reduce([key.kept for key in keys])
            for key in keys:
                key.drop(Drops({OTHER_KEY: ~everywhere}))
        destinations = np.zeros(len(places), np.uint8)
        if share := self._options.holdout:
            destinations[_held_out([text.column for text in texts], share)] = SIDES.index("valid")
        if "fields" in labels:
            outcomes = [_with_fields(each, labels["fields"].tolist()) for each in outcomes]
        partitions = labels["partition"].tolist() if "partition" in labels else None
        destinations = _spread(destinations, places, len(batch))
        return Outcome(outcomes, destinations, counts, partitions, mapped)

    def _sift_texts(
        self, step: TextStep, texts: list[Composed], keys: list[Fates], places: Array
    ) -> list[int]:
        """Gives the step's counts. A record that is dropped already shows it no text."""
        counts = np.zeros(step.counters, np.int64)
        for text, fates in zip(texts, keys, strict=True):
            deciding = (texts[0] if self._options.align_keys else text).column
            drops = step.sift(text, fates.kept[places], deciding)
            chosen = {why: mask & (text.column.sizes > 0) for why, mask in drops.chosen.items()}
            fates.drop(replace(drops, chosen=chosen), places)
            counts += np.array(drops.counts, np.int64)
        return list(counts.tolist())

    def _fingerprints(
        self, texts: list[Composed], compared: Column | None, kept: Array
    ) -> dict[str, Array]:
        """The columns by which copies are found. `compared` has the values of --dedup-by."""
        if compared is None:
            found = {"hash": hashes_of([text.column for text in texts])}
        else:
            found = {"hash": hashes_of([compared]).copy()}
            found["hash"][compared.sizes == 0] = b""
        if self._options.near_dedup:
            parts = [
                each.whole[kept] for each in (_parts(texts) if compared is None else [compared])
            ]
            sketches = sketches_of(parts, layout_of(self._options))
            found["sketch"] = _spread(sketches, np.flatnonzero(kept), len(kept))
        return found

    def _documents(
        self, texts: list[Composed], keys: list[Fates], places: Array, compared: Column | None
    ) -> list[KeyOutcome]:
        """`texts` are those of the records at `places`."""
        options, tokenized = self._options, []
        for text, fates in zip(texts, keys, strict=True):
            column = text.column.emptied(~fates.kept[places]) if self._text_steps else text.column
            documents, faults = self._tokenizing.documents(replace(text, column=column))
            is_empty = documents["sequences"] == 0
            fates.drop(Drops({} if options.keep_empty else {EMPTY: is_empty}, faults), places)
            tokenized.append(documents)
        outcomes = []
        for key, documents in enumerate(self._source.together(tokenized)):
            fates, column = keys[key], texts[key].column
            for document_step in self._document_steps:
                fates.drop(document_step.sift(documents), places)
            own = {"sequences": documents["sequences"]}
            # Aligned keys share their record's fate, so they are hashed together.
            together = texts if options.align_keys else [texts[key]]
            if options.dedup:
                own |= self._fingerprints(together, compared, fates.kept[places])
            widened = {name: _spread(each, places, len(fates.kept)) for name, each in own.items()}
            sizes = _spread(column.sizes, places, len(fates.kept))
            outcomes.append(KeyOutcome(documents.having(**widened), fates, column.repaired, sizes))
        return outcomes


def _refuse_faults(batch: Batch, keys: Sequence[Fates]) -> None:
    faults = {at: fault for key in reversed(keys) for at, fault in key.faults.items()}
    if faults:
        is_whole_input = batch.cost >= batch.input.stamp.size
        all_bad = len(faults) == len(batch) and (len(batch) > 1 or is_whole_input)
        first = min(faults)
        raise batch.error(first, faults[first].message(others_are_sound=not all_bad))
