"""From a batch of records to their documents: runs the steps, and says where each record goes.

`encode`, `verify --source` and the loader's raw text all use this, so they cannot disagree.
"""

import json
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from dist_prep.arrays import Array, DType
from dist_prep.columns.documents import Documents, Per
from dist_prep.columns.marks import Marks
from dist_prep.columns.texts import Texts
from dist_prep.datasets.dataset import narrowed
from dist_prep.datasets.members import GROUP
from dist_prep.encoders import kernel
from dist_prep.encoders.encoder import Encoder, TextError
from dist_prep.errors import UsageError
from dist_prep.inputs.batch import Batch
from dist_prep.inputs.column import Column
from dist_prep.inputs.faults import EMPTY, READING_REASONS, Fault, Reason
from dist_prep.inputs.readers import BATCH_BYTES
from dist_prep.inputs.readers.stored import StoredBatch
from dist_prep.options import Options
from dist_prep.recipe.computed import RecordFields
from dist_prep.recipe.outcome import SIDES, Fates, KeyOutcome, Outcome
from dist_prep.recipe.sketches import hashes_of, layout_of, sketches_of
from dist_prep.recipe.stages import Stage
from dist_prep.recipe.steps import (
    Composed,
    DocumentStep,
    Drops,
    FieldStep,
    Labeller,
    RecordStep,
    Scorer,
    Step,
    TextSource,
    TextStep,
    Tools,
    make_steps,
)
from dist_prep.recipe.steps.filter import Filter
from dist_prep.recipe.steps.partition import spelled
from dist_prep.recipe.steps.redact import Redact
from dist_prep.recipe.tokenizing import Tokenizing
from dist_prep.recipe.words import require_words

OTHER_KEY = Reason("other_key")  # under --align-keys, the record gave nothing under another key
_PYTHON_SLOWNESS = 8  # of a recipe that runs Python code on each record, roughly


def _spread(values: Array, places: Array, count: int, others: Any = None) -> Array:
    """The values of the records at `places`, in a batch of `count`. The `others` get zeros."""
    if len(places) == count:
        return values
    found = (
        np.zeros(count, values.dtype) if others is None else np.full(count, others, values.dtype)
    )
    found[places] = values
    return found


def _held_out(columns: Sequence[Column], share: float) -> Array:
    """A record has one side under all its keys. The first key that has a text decides."""
    held_out, decided = columns[0].within_share(share, 0), columns[0].sizes > 0
    for column in columns[1:]:
        if not decided.all():
            held_out = np.where(decided, held_out, column.within_share(share, 0))
            decided = decided | (column.sizes > 0)
    return held_out


def _group_values(labels: list[bytes]) -> Column:
    """Null is empty."""
    return Column(Texts.packed([b"" if each == b"null" else each for each in labels]))


def _parts(texts: Sequence[Composed]) -> list[Column]:
    """Of a record that has these texts. The two sides of a pair differ only in their last part."""
    first, *others = (text.parts() if text.parts else [text.column] for text in texts)
    return [*first, *(parts[-1] for parts in others)]


def _as_judged(text: Composed) -> Texts:
    """Of a conversation, only what its messages say."""
    return (text.searched() if text.searched else text.column).whole


def _refuse_specials(text: Composed, what: str) -> None:
    if text.parsed:
        raise UsageError(
            f"--map gave a Special, which does not go with {what}. Clean in one job, and map its "
            "dataset in a second."
        )


@dataclass
class _Underway:
    """One batch on its way through the steps."""

    batch: Batch
    passed: Batch  # the records that the record steps let through
    places: Array  # theirs, in the batch
    keys: list[Fates]
    scorers: dict[str, Scorer]
    mapped: Batch | None = None
    texts: list[Composed] = field(default_factory=list)  # for each key, of the `passed` records
    labels: dict[str, Array] = field(default_factory=dict)  # for all the batch's records
    counts: dict[Step, Array] = field(default_factory=dict)

    @cached_property
    def fields(self) -> RecordFields:
        return RecordFields(self.batch, self.passed, self.places, self.scorers)

    @property
    def still_in(self) -> Array:
        """A mask of the `passed` records that are kept under some key."""
        return np.asarray(np.logical_or.reduce([key.kept[self.places] for key in self.keys]))

    def count(self, step: Step, drops: Drops) -> None:
        self.counts[step] = self.counts.get(step, 0) + np.array(drops.counts, np.int64)

    def drop(self, step: Step, drops: Drops, places: Array) -> None:
        """Under all keys. The step saw the records at `places`."""
        self.count(step, drops)
        for key in self.keys:
            key.drop(drops, places)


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
        self._field_steps = [step for step in self.steps if isinstance(step, FieldStep)]
        self._scorers = {step.name: step for step in self.steps if isinstance(step, Scorer)}
        self._filter = next((step for step in self.steps if isinstance(step, Filter)), None)
        self._redact = next((step for step in self.steps if isinstance(step, Redact)), None)
        self._text_steps = [step for step in self.steps if isinstance(step, TextStep)]
        self._document_steps = [step for step in self.steps if isinstance(step, DocumentStep)]
        self._drops_texts = bool(self._text_steps or self._filter or self._field_steps)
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
    def reasons_in_order(self) -> list[Reason]:
        """The same, in the order in which a record meets them."""

        def of(*steps: Step | None) -> Iterator[Reason]:
            return (
                reason for step in steps if step for reason in step.reasons if not reason.is_error
            )

        by_text, by_tokens = (
            [e for e in self._field_steps if e.stage is stage]
            for stage in (Stage.TEXT, Stage.TOKENS)
        )
        errors = (reason for reason in self.reasons if reason.is_error)
        later = of(
            self._source,
            self._filter,
            *by_text,
            *self._text_steps,
            *self._document_steps,
            *by_tokens,
        )
        return list(dict.fromkeys([*errors, *of(*self._record_steps), EMPTY, *later, OTHER_KEY]))

    @property
    def counting_steps(self) -> list[Step]:
        """In the order of an outcome's `counts`."""
        return [step for step in self.steps if step.counters]

    def counts_by_step(self, counts: Array) -> Iterator[tuple[Step, Array]]:
        for step in self.counting_steps:
            yield step, counts[: step.counters]
            counts = counts[step.counters :]

    @property
    def _runs_in_python(self) -> bool:
        return self._options.split_sentences or any(step.runs_in_python for step in self.steps)

    @property
    def batch_bytes(self) -> int:
        """Each batch costs Python a millisecond, so they are as large as the memory allows."""
        if self.encoder.engine != kernel.NAME:
            return BATCH_BYTES  # a library takes far more memory for each byte
        takes_more_memory = self._runs_in_python or self.dtype.itemsize > 2
        return BATCH_BYTES * (2 if takes_more_memory else 4)

    @property
    def check_cost(self) -> int:
        """What the encoder's check takes, as bytes of input that could be done meanwhile."""
        return self.encoder.check_cost // (_PYTHON_SLOWNESS if self._runs_in_python else 1)

    def apply(self, batch: Batch, *, skip_errors: bool) -> Outcome:
        """Raises InputError at the first bad record, unless those are to be skipped."""
        work = _Underway(batch, batch, np.arange(len(batch)), [Fates(len(batch))], self._scorers)
        self._sift_records(work, skip_errors)
        self._label(work, late=False)
        self._compose(work)
        if not skip_errors:
            _refuse_faults(batch, work.keys)
        if self._filter:
            self._apply_filter(work, self._filter)
        if self._scorers or any(step.stage for step in self.steps):
            work.fields.know_texts(_as_judged(work.texts[0]))
        self._sift_by_fields(work, Stage.TEXT)
        if self._redact:
            self._apply_redact(work, self._redact)
        for text_step in self._text_steps:
            self._sift_texts(work, text_step)
        try:
            documents = self._tokenize(work)
        except TextError as error:
            raise work.passed.error(error.at, str(error)) from None
        self._sift_by_fields(work, Stage.TOKENS)
        self._label(work, late=True)
        if not skip_errors:
            _refuse_faults(batch, work.keys)
        outcomes = [self._outcome(work, key, each) for key, each in enumerate(documents)]
        if self._options.align_keys:
            everywhere = np.logical_and.reduce([key.kept for key in work.keys])
            for fates in work.keys:
                fates.drop(Drops({OTHER_KEY: ~everywhere}))
        counts = [n for step in self.counting_steps for n in work.counts[step].tolist()]
        return Outcome(outcomes, self._sides(work), counts, self._partitions(work), work.mapped)

    def _sift_records(self, work: _Underway, skip_errors: bool) -> None:
        (fates,) = work.keys
        for step in self._record_steps:
            work.drop(step, drops := step.sift(work.passed), work.places)
            still_in = fates.kept[work.places]
            if fates.faults and not skip_errors:  # only an earlier bad record could come first
                still_in &= work.places < min(fates.faults)
            if drops.replacement is not None:
                work.passed = work.mapped = drops.replacement
            work.passed, work.places = work.passed.take(still_in), work.places[still_in]
        if steps := [*self._labellers, *self._field_steps]:
            names = (name for step in (*steps, self._source) for name in step.fields)
            own = (
                name for name in dict.fromkeys(names) if name.partition(".")[0] not in self._scorers
            )
            work.passed = work.passed.ready_for(list(own))

    def _label(self, work: _Underway, *, late: bool) -> None:
        for step in (each for each in self._labellers if bool(each.stage) == late):
            wanted = work.still_in if late else np.ones(len(work.places), bool)
            columns, places = work.fields.columns(step.fields, wanted), work.places[wanted]
            if self._redact and step.is_stored:
                columns = self._redact.masker.value(columns)
            found, drops = step.label(columns)
            work.labels[step.name] = _spread(np.array(found, object), places, len(work.batch), b"")
            work.drop(step, drops, places)

    def _compose(self, work: _Underway) -> None:
        work.texts = self._source.texts(work.passed)
        work.keys = [work.keys[0].copy() for _ in work.texts]
        for key, text in zip(work.keys, work.texts, strict=True):
            key.drop(replace(text.drops, faults=text.column.faults), work.places)
            work.count(self._source, text.drops)

    def _sift_by_fields(self, work: _Underway, stage: Stage) -> None:
        for step in (each for each in self._field_steps if each.stage is stage):
            wanted = work.still_in
            work.drop(
                step, step.sift(work.fields.columns(step.fields, wanted)), work.places[wanted]
            )

    def _apply_filter(self, work: _Underway, step: Filter) -> None:
        for number, (text, fates) in enumerate(zip(work.texts, work.keys, strict=True)):
            kept = fates.kept[work.places] & (text.column.sizes > 0)
            edited, drops = step.apply(_as_judged(text), kept, work.fields.columns)
            fates.drop(drops, work.places)
            work.count(step, drops)
            if step.edits:
                _refuse_specials(text, "a --filter that edits")
                work.texts[number] = Composed(Column(edited, repaired=text.column.repaired))

    def _apply_redact(self, work: _Underway, step: Redact) -> None:
        is_put_together = self._options.masked or self._options.is_set("template")
        if is_put_together and not (self._filter and self._filter.edits):
            self._redact_fields(work, step)
            return
        for number, (text, fates) in enumerate(zip(work.texts, work.keys, strict=True)):
            _refuse_specials(text, "--redact")
            column, drops = step.column(text.column, fates.kept[work.places])
            work.texts[number] = Composed(column)
            work.count(step, drops)

    def _redact_fields(self, work: _Underway, step: Redact) -> None:
        masked, drops = step.records(work.passed, self._source.fields, work.still_in)
        work.count(step, drops)
        if any(drops.counts):
            work.texts = self._source.texts(masked)
            for text, fates in zip(work.texts, work.keys, strict=True):
                fates.drop(replace(text.drops, faults=text.column.faults), work.places)
        # Not for a prompt, whose last word would be lost to an answer such as `@app.route`.
        if self._options.is_set("template"):
            work.texts[0], drops = step.whole(work.texts[0], work.still_in)
            work.count(step, drops)

    def _sift_texts(self, work: _Underway, step: TextStep) -> None:
        """A record that is dropped already shows the step no text."""
        for text, fates in zip(work.texts, work.keys, strict=True):
            deciding = (work.texts[0] if self._options.align_keys else text).column
            drops = step.sift(text, fates.kept[work.places], deciding)
            chosen = {why: mask & (text.column.sizes > 0) for why, mask in drops.chosen.items()}
            fates.drop(replace(drops, chosen=chosen), work.places)
            work.count(step, drops)

    def _tokenize(self, work: _Underway) -> list[Documents]:
        """For each key, a document for each of the `passed` records."""
        places, tokenized = work.places, []
        for text, fates in zip(work.texts, work.keys, strict=True):
            if text.stored is not None:
                stored, faults = text.stored, dict[int, Fault]()
                documents = stored.having(
                    tokens=narrowed(work.batch.input.path, stored["tokens"], self.dtype)
                )
            else:
                column = (
                    text.column.emptied(~fates.kept[places]) if self._drops_texts else text.column
                )
                documents, faults = self._tokenizing.documents(replace(text, column=column))
            is_empty = documents["sequences"] == 0
            fates.drop(Drops({} if self._options.keep_empty else {EMPTY: is_empty}, faults), places)
            tokenized.append(documents)
        tokenized = self._source.together(tokenized)
        for documents, fates in zip(tokenized, work.keys, strict=True):
            for step in self._document_steps:
                fates.drop(step.sift(documents), places)
        if any(step.stage is Stage.TOKENS for step in self.steps):
            work.fields.lengths = np.max(
                [np.diff(e.bounds()[Per.TOKEN]) for e in tokenized], axis=0
            )
        return tokenized

    def _fingerprints(self, work: _Underway, key: int, known: Container[str]) -> dict[str, Array]:
        """The columns by which copies are found, but for those that are `known`."""
        options, kept, found = self._options, work.keys[key].kept[work.places], {}
        # Aligned keys share their record's fate, so they are hashed together.
        texts, compared = work.texts if options.align_keys else [work.texts[key]], None
        if "compared" in work.labels:  # the values of --dedup-by
            compared = Column(Texts.packed(work.labels["compared"][work.places].tolist()))
        if "hash" not in known:
            found["hash"] = hashes_of(
                [each.column for each in texts] if compared is None else [compared]
            ).copy()
            if compared is not None:
                found["hash"][compared.sizes == 0] = b""
        if options.near_dedup and "sketch" not in known:
            parts = [
                each.whole[kept] for each in (_parts(texts) if compared is None else [compared])
            ]
            found["sketch"] = _spread(
                sketches_of(parts, layout_of(options)), np.flatnonzero(kept), len(kept)
            )
        return found

    def _outcome(self, work: _Underway, key: int, documents: Documents) -> KeyOutcome:
        """With a document for each record of the batch."""
        count, column = len(work.batch), work.texts[key].column
        own: dict[str, Array] = {
            name: documents[name]
            for name in ("sequences", "hash", "sketch")
            if name in documents.columns
        }
        if self._options.dedup:
            own |= self._fingerprints(work, key, own)
        documents = documents.having(
            **{name: _spread(each, work.places, count) for name, each in own.items()}
        )
        kept = work.labels["fields"].tolist() if "fields" in work.labels else None
        if "group" in work.labels:
            values = _group_values(work.labels["group"].tolist())
            hashes = hashes_of([values]).copy()
            hashes[values.sizes == 0] = b""
            documents, kept = documents.having(group=hashes), self._with_groups(work, kept)
        if kept is not None:
            lines = Texts.packed(kept)
            documents = documents.having(fields=lines.data, field_sizes=lines.sizes.astype("<u4"))
        return KeyOutcome(
            documents, work.keys[key], column.repaired, _spread(column.sizes, work.places, count)
        )

    def _with_groups(self, work: _Underway, kept: list[bytes] | None) -> list[bytes]:
        """Each record's line of kept fields, with its value of --group-by in front."""
        values = work.labels["group"].tolist()
        if self._redact:
            masked = {e: self._redact.masker.value(json.loads(e or b"null")) for e in set(values)}
            values = [spelled(masked[each]) for each in values]
        ends = (b"," + line[1:] if line else b"}\n" for line in kept or [b""] * len(values))
        start = b'{"%b":' % GROUP.encode()
        return [start + (each or b"null") + end for each, end in zip(values, ends, strict=True)]

    def _sides(self, work: _Underway) -> Array:
        """What a parent has held out stays so."""
        held_out = np.full(
            len(work.places), isinstance(work.batch, StoredBatch) and work.batch.parent.is_held_out
        )
        if self._options.is_own("holdout"):
            deciding = [text.column for text in work.texts]
            if "group" in work.labels:
                deciding.insert(0, _group_values(work.labels["group"][work.places].tolist()))
            elif isinstance(work.batch, StoredBatch) and any(
                GROUP in each.fields for each in self._labellers
            ):
                (values,) = work.fields.columns([GROUP], np.ones(len(work.places), bool))
                deciding.insert(0, _group_values(list(map(spelled, values))))
            held_out |= _held_out(deciding, self._options.holdout or 0)
        return _spread(
            np.where(held_out, SIDES.index("valid"), 0).astype(np.uint8),
            work.places,
            len(work.batch),
        )

    def _partitions(self, work: _Underway) -> list[bytes] | None:
        if "partition_by" in self._options.inherited and isinstance(work.batch, StoredBatch):
            partition = work.batch.parent.partition
            if self._redact and partition.startswith(b'"'):
                partition = spelled(self._redact.masker.value(json.loads(partition)))
            return [partition] * len(work.batch)
        return list(work.labels["partition"]) if "partition" in work.labels else None


def _refuse_faults(batch: Batch, keys: Sequence[Fates]) -> None:
    faults = {at: fault for key in reversed(keys) for at, fault in key.faults.items()}
    if faults:
        is_whole_input = batch.cost >= batch.input.stamp.size
        all_bad = len(faults) == len(batch) and (len(batch) > 1 or is_whole_input)
        first = min(faults)
        raise batch.error(first, faults[first].message(others_are_sound=not all_bad))
