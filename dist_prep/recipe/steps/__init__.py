"""The steps between a record and its document. Each is a module here, whose STEP makes it.

A step takes a batch, and says what to drop from it. It needs no other rank. It alone reads its own
options, and it declares its reasons for dropping, its checks, and the outside files that it reads.
`options/__init__.py` says which steps a job uses. They run by their kind, in this order:

    RecordStep    sees the records, before they have a text
    Labeller      gives each record a label from some of its fields
    TextSource    gives each record its text; a job has exactly one
    Filter        drops and edits texts; a `Scorer` sees them next, and then `Redact` masks them
    TextStep      sees each key's texts
    DocumentStep  sees each key's tokens

A `FieldStep` or a `Labeller` that names a computed field runs later, once that field can be known.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from dist_prep.arrays import Array
from dist_prep.columns.documents import Documents
from dist_prep.columns.texts import Texts
from dist_prep.encoders.encoder import Encoder
from dist_prep.encoders.markup import Markup, Spans
from dist_prep.errors import UsageError
from dist_prep.inputs.batch import Batch
from dist_prep.inputs.column import Column
from dist_prep.inputs.faults import MISSING_KEY, READING_REASONS, Fault, Reason, places_of_faults
from dist_prep.inputs.files.names import Choice
from dist_prep.inputs.readers import Reading
from dist_prep.options import Options
from dist_prep.recipe.expressions.compiling import Expression
from dist_prep.recipe.quality.stats import check_name
from dist_prep.recipe.stages import Stage, stage_of

WRONG_TYPE = Reason("wrong_type", is_error=True)  # of a field that an expression uses


# No rule and no function may take one of these names for a reason of its own.
OWN_REASONS = {
    *(each.label for each in READING_REASONS),
    *("wrong_type", "other_key", "where", "map", "sample", "contaminated", "too_short", "too_long"),
    *("duplicate", "near_duplicate", "max_tokens", "grouped", "kept"),
}


class Match(NamedTuple):
    """A sound record that is dropped for being like another text. The skip list names both."""

    reason: Reason
    cause: str
    details: dict[str, Any]  # further fields of its entry


class Loaded(NamedTuple):
    """What rank 0 has read for a step. The ranks of a host share one copy of the arrays."""

    facts: Any = None
    arrays: Sequence[Array] = ()


class Evidence(NamedTuple):
    """The numbers and labels by which some of a batch's records were judged."""

    places: Array
    values: Mapping[str, Any]  # by what it is, a value for each of those records


@dataclass(frozen=True)
class Drops:
    """What a step drops from a batch. Records are given by their places in it."""

    chosen: dict[Reason, Array] = field(default_factory=dict)  # a mask for each reason
    faults: dict[int, Fault] = field(default_factory=dict)  # the bad records
    counts: Sequence[int] = ()  # what the step counts, for its `complaint` or its `findings`
    replacement: Batch | None = None  # the records that later steps see, if they are others
    matches: dict[int, Match] = field(default_factory=dict)
    evidence: dict[Reason, Evidence] = field(default_factory=dict)

    def left_of(self, batch: Batch) -> Batch:
        """The records that go on from the batch that the step saw."""
        kept = np.ones(len(batch), bool)
        kept[list(self.faults)] = False
        for chosen in self.chosen.values():
            kept &= ~chosen
        return (batch if self.replacement is None else self.replacement).take(kept)


@dataclass(frozen=True)
class Composed:
    """One key's text for each record. Spans count characters, and go by the record's place."""

    column: Column
    drops: Drops = field(default_factory=Drops)
    guards: dict[int, Spans] = field(default_factory=dict)  # where special tokens stay text
    trained: dict[int, Spans] | None = None
    parsed: Sequence[int] = ()  # the records whose special tokens are parsed, if not all are
    # If the text has a template's words too: what is compared, part by part; and what is searched.
    parts: Callable[[], list[Column]] | None = None
    searched: Callable[[], Column] | None = None
    stored: Documents | None = None  # its tokens and fingerprints, if a dataset has them already


@dataclass(frozen=True)
class Tools:
    """What a source of texts may need once the tokenizer is loaded."""

    encoder: Encoder
    markup: Callable[[], Markup]  # it is made at first use
    chat: dict[str, Any] | None  # the model's templates, and the tokens that they may print


class Step:
    reasons: Sequence[Reason] = ()
    fields: Sequence[str] = ()  # those of a record that it reads
    names_fields_by: str | None = None  # its flag, if it counts the records that have each field
    reads_whole_records = False
    reads_json_shapes = False  # as in `Reading`
    runs_in_python = False  # on each record, which is slow
    expressions: Sequence[Expression] = ()
    scores: Collection[str] = ()  # the names of the job's scores
    counters = 0  # how many numbers its drops count

    def __init__(self, options: Options) -> None:
        """Raises UsageError if the step's options make no sense."""

    @property
    def stage(self) -> Stage:
        """When all of its fields can be known."""
        return max((stage_of(name, self.scores) for name in self.fields), default=Stage.RECORD)

    def meet(self, steps: Sequence["Step"]) -> None:
        """Called with all of the job's steps, before `load`."""

    def load(self) -> Loaded:
        """Called on rank 0 alone, for what is too large to be read by every rank."""
        return Loaded()

    def take(self, loaded: Loaded) -> None:
        """Called on every rank with the result of `load`, before anything else."""

    def identity(self) -> dict[str, Any]:
        """The values of any options that follow from what it has loaded, such as a hash."""
        return {}

    def notes(self) -> Sequence[str]:
        """What the job is to say when it starts."""
        return ()

    def complaint(self, counts: Array, among: str, found: Callable[[], str]) -> str | None:
        """What is wrong, given its counts over the records that `among` names.

        `found` lists the fields that the first records have.
        """
        if not (flag := self.names_fields_by):
            return None
        is_computed = [stage_of(name, self.scores) is not Stage.RECORD for name in self.fields]
        return unseen_field(flag, self.fields, counts + is_computed, among, found)

    def findings(self, counts: Array) -> dict[str, Any]:
        """What the job's summary is to say, given the step's counts over all records."""
        return {}


class RecordStep(Step, ABC):
    @abstractmethod
    def sift(self, batch: Batch) -> Drops: ...


class FieldStep(Step, ABC):
    """Judges records by fields that dist_prep computes from their texts or their tokens."""

    @abstractmethod
    def sift(self, columns: list[list[Any]]) -> Drops:
        """`columns` has, for each field, each record's value or a Fault."""


class Scorer(Step, ABC):
    """Gives records the fields under its `name`, from their texts."""

    name: str

    @abstractmethod
    def scored(self, texts: Texts) -> Array:
        """A row for each text, with whatever `field` needs."""

    @abstractmethod
    def field(self, scores: Array, name: str) -> list[Any]: ...


class Labeller(Step, ABC):
    """It sees a record's `fields` as --map left them, or else as they were read."""

    name: str  # of its labels, in an outcome
    is_stored = True  # its labels reach the output as text

    @abstractmethod
    def label(self, columns: list[list[Any]]) -> tuple[list[bytes], Drops]:
        """`columns` has, for each field, each record's value or a Fault."""


def without_faults(columns: list[list[Any]]) -> Drops:
    """Makes a missing value null. The drops count, for each column, the records that have it."""
    faults, seen = dict[int, Fault](), []
    for values in columns:
        absent = places_of_faults(values)
        for at in absent:
            if values[at].reason is not MISSING_KEY:
                faults[at] = values[at]
            values[at] = None
        seen.append(len(values) - len(absent))
    return Drops(faults=faults, counts=seen)


def evaluated(
    evaluate: Callable[[list[list[Any]]], Array],
    columns: list[list[Any]],
    drops: Drops,
    failure: str,
    first: int = 0,
) -> Array:
    """An expression's value for each record, of which the first has the place `first`.

    Where it has none, that is null and a fault. Such records are found by halving the batch.
    """
    try:
        return evaluate(columns)
    except (TypeError, OverflowError, RecursionError) as error:
        fault = Fault(WRONG_TYPE, f"{failure}: {error}", "Change the expression")
    if not (middle := len(columns[0]) // 2):
        drops.faults.setdefault(first, fault)
        return np.array([None])
    before = evaluated(evaluate, [each[:middle] for each in columns], drops, failure, first)
    after = evaluated(evaluate, [each[middle:] for each in columns], drops, failure, first + middle)
    return np.concatenate([before, after], dtype=object)


def unseen_field(
    flag: str, fields: Sequence[str], counts: Array, among: str, found: Callable[[], str]
) -> str | None:
    """The complaint of a step that counts as `without_faults` does."""
    if counts.all():
        return None
    hint = "" if flag == "--keep" else "; a text needs quotation marks"
    return (
        f"{flag} names the field {fields[int(counts.argmin())]}, which no {among} has "
        f"(found {found() or 'none'}). Mend it{hint}."
    )


class TextSource(Step, ABC):
    def prepare(self, tools: Tools) -> None:
        """Called once, before the first batch."""

    @abstractmethod
    def texts(self, batch: Batch) -> list[Composed]:
        """One for each key."""

    def together(self, documents: list[Documents]) -> list[Documents]:
        """Each key's documents, after any change that depends on the other keys'."""
        return documents


class TextStep(Step, ABC):
    @abstractmethod
    def sift(self, text: Composed, kept: Array, deciding: Column) -> Drops:
        """`kept` is a mask of the records that are still in.

        `deciding` has the texts of the first of several aligned keys, and otherwise the same.
        """


class DocumentStep(Step, ABC):
    @abstractmethod
    def sift(self, documents: Documents) -> Drops:
        """There is a document for each record, which is empty if the record has been dropped."""


def _load(name: str, options: Options) -> list[Step]:
    made: Step | list[Step] = import_module(f"{__name__}.{name}").STEP(options)
    return made if isinstance(made, list) else [made]


def make_steps(options: Options) -> list[Step]:
    steps = [step for name in options.steps for step in _load(name, options)]
    if not any(isinstance(step, TextSource) for step in steps):
        steps += _load("text", options)
    for step in steps:
        step.scores = options.score_names
        step.meet(steps)
        for name in (each for each in step.fields if each.partition(".")[0] == "_stats"):
            check_name(name, step.names_fields_by or "a field")
        of_the_text = [e for e in step.fields if stage_of(e, step.scores) is Stage.TEXT]
        if of_the_text and len(options.keys) > 1 and not options.align_keys:
            raise UsageError(
                f"{of_the_text[0]} describes one text, and there are several --key. Pass "
                "--align-keys for the first key to decide, or encode each key in a job of its own."
            )
    return steps


def reading_for(options: Options, steps: Sequence[Step]) -> Reading:
    """How the inputs are to be read for these steps."""
    whole = any(step.reads_whole_records for step in steps)
    text_first = sorted(steps, key=lambda step: not isinstance(step, TextSource))
    fields = dict.fromkeys(
        name
        for step in text_first
        for name in step.fields
        if name.partition(".")[0] not in step.scores
    )
    return Reading(
        keys=() if whole else tuple(fields),
        max_record=options.max_record_size,
        index_dir=options.index_dir,
        text_unit=options.text_unit,
        choice=Choice(options.split, options.include, options.exclude),
        serial=options.merge == "serial",
        whole=whole,
        json_shapes=any(step.reads_json_shapes for step in steps),
        fields=tuple(fields) if whole else (),
        quoting=options.quoting,
    )
