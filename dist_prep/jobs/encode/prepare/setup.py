"""What a run has in hand before it touches its output: its inputs, and the recipe for them."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.host_memory import on_each_host
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.columns.marks import Marks
from dist_prep.datasets.group.opening import Member
from dist_prep.datasets.input_records import InputRecord
from dist_prep.datasets.job import Job
from dist_prep.datasets.job_file import absolute_input, for_storing
from dist_prep.datasets.manifest import Manifest
from dist_prep.encoders.encoder import Encoder, token_type
from dist_prep.encoders.load import read_chat_setup, read_tokenizer
from dist_prep.errors import InputError
from dist_prep.inputs.catalog import Catalog
from dist_prep.inputs.faults import Fault, Reason
from dist_prep.inputs.fields import PATH, mixed_columns
from dist_prep.inputs.file_formats import TAR, TEXT, ZIP
from dist_prep.inputs.parents import Parents
from dist_prep.inputs.readers import Reading
from dist_prep.inputs.survey import list_inputs, members_chosen
from dist_prep.jobs.encode.chunks.counts import Shape
from dist_prep.jobs.encode.prepare.against import Other, open_others, others_hash
from dist_prep.jobs.encode.prepare.settings import EncodeSettings, policy_for
from dist_prep.options import Options
from dist_prep.options.revisions import revisions_of
from dist_prep.output.life_cycle import output_test
from dist_prep.output.notes import digest
from dist_prep.recipe import sentences
from dist_prep.recipe.chat.mask import DATE, chat_identity
from dist_prep.recipe.chat.messages import as_messages
from dist_prep.recipe.headers import header_steps
from dist_prep.recipe.recipe import Recipe
from dist_prep.recipe.steps import Loaded, RecordStep, Step, TextSource, make_steps, reading_for
from dist_prep.recipe.steps.map import Map
from dist_prep.recipe.steps.text import Text
from dist_prep.storage.paths import absolute, path_below

log = logging.getLogger(__name__)
# The reasons of the passes that follow the recipe.
DUPLICATE = Reason("duplicate")
NEAR_DUPLICATE = Reason("near_duplicate")
OVER_BUDGET = Reason("max_tokens")
GROUPED = Reason("grouped")  # it is not lost, but is part of an earlier record's document
LATE_REASONS = (DUPLICATE, NEAR_DUPLICATE, GROUPED, OVER_BUDGET)


@dataclass(frozen=True)
class Setup:
    settings: EncodeSettings
    job: Job
    catalog: Catalog
    reading: Reading
    recipe: Recipe
    against: list[Other]
    old: dict[str, Manifest] = field(default_factory=dict)  # what an append adds to, by prefix
    old_inputs: list[InputRecord] = field(default_factory=list)  # and what that was made from
    map_version: str = ""  # see `resume.map_versions`

    @property
    def old_members(self) -> list[Member]:
        return [Member(*each) for each in self.old.items()]

    def origin_of(self, item: int, line: int) -> tuple[str, int]:
        """The name of the raw input that a record came from, and its line there."""
        parents = self.settings.parents
        return (
            parents.origin(self.catalog[item].path, line)
            if parents
            else (self.catalog.name(item), line)
        )

    def first_shard(self, prefix: str) -> int:
        """The number of the first shard that this run writes for a dataset."""
        return self.old[prefix].shards[-1].number + 1 if prefix in self.old else 0

    @property
    def map(self) -> Map | None:
        return next((step for step in self.recipe.steps if isinstance(step, Map)), None)

    def with_hive_types(self, other_paths: Iterable[str] = ()) -> Self:
        """A column's type follows from all of the job's inputs, and from any that it adds to."""
        mixed = (
            mixed_columns([*self.catalog.hive_paths(), *other_paths])
            if not self.settings.parents
            else ()
        )
        texts = tuple(filter(self.reading.sees, mixed))
        return replace(self, reading=replace(self.reading, hive_texts=texts))

    @cached_property
    def tally_shape(self) -> Shape:
        counters = sum(step.counters for step in self.recipe.counting_steps)
        reasons = [*self.recipe.reasons, *LATE_REASONS]
        return Shape.of(len(self.settings.prefixes), counters, reasons)

    def announce(self) -> None:
        encoder = self.recipe.encoder
        why = f" (no faster engine: {encoder.why_slow})" if encoder.why_slow else ""
        log.info("engine: %s%s", encoder.engine, why)
        marks = {"in front of": encoder.bos, "after": encoder.eod}
        added = [f"{mark[0]} (id {mark[1]}) {where}" for where, mark in marks.items() if mark]
        log.info("adding %s each document", " and ".join(added) or "nothing to")
        for note in (note for step in self.recipe.steps for note in step.notes()):
            log.info("%s", note)
        before, after = encoder.template
        if before or after:
            log.info(
                "the tokenizer's template adds %s before and %s after each text", before, after
            )
        if encoder.eod and after[-1:] == [encoder.eod[1]]:
            log.warning(
                "each document ends in %s twice, as in Megatron-LM. For one, drop --append-eod or "
                "pass --tokenizer-hf-no-include-special-tokens",
                encoder.eod[0],
            )


def _has_messages(
    comm: Communicator, options: Options, steps: list[Step], catalog: Catalog, reading: Reading
) -> bool:
    """Whether prompts and answers are conversations. The first records tell. Collective."""

    def look() -> bool:
        fields = [*filter(None, [options.prompt]), *options.keys]
        for item in catalog:
            for batch in reading.open(item).piece(0, 1, 0, lambda _: None):
                for step in steps:
                    if isinstance(step, RecordStep):
                        batch = step.sift(batch).left_of(batch)
                values = [value for column in batch.fields(fields) for value in column]
                if any(value and not isinstance(value, Fault) for value in values):
                    return any(map(as_messages, values))
                if any(isinstance(value, Fault) for value in values):
                    return False  # reading will name the fault
        return False

    return bool(options.chat_template or options.chat_arg) or on_root(comm, "load", look)


def _load_steps(comm: Communicator, steps: list[Step]) -> None:
    """Collective."""
    with Phase(comm, "load"):
        loaded = [step.load() if comm.rank == 0 else Loaded() for step in steps]
    for step, (facts, arrays) in zip(steps, loaded, strict=True):
        step.take(Loaded(comm.broadcast(facts), on_each_host(comm, arrays)))


def _shards_of_parents(s: EncodeSettings, parents: Parents) -> Catalog:
    is_output = output_test(s.name, s.recorded_at)
    for dataset in (each for parent in parents.each for each in parent.datasets):
        if is_output(dataset.prefix + ".json") or is_output(dataset.prefix + ".idx"):
            raise InputError(
                f"{dataset.prefix}: the output would overwrite this input. Choose another -o."
            )
    return parents.catalog()


def set_up(comm: Communicator, s: EncodeSettings, copy: str | None = None) -> Setup:
    """`copy` holds what came on standard input. Collective."""
    options = s.options
    with Phase(comm, "load"):
        steps = make_steps(options)
    _load_steps(comm, steps)
    reading = replace(reading_for(options, steps), parents=s.parents)
    if s.parents:
        catalog = on_root(comm, "list", partial(_shards_of_parents, s, s.parents))
    else:
        catalog = list_inputs(
            comm,
            [copy] if copy else s.inputs,
            options.data_root,
            output_test(s.name, s.recorded_at),
            reading=reading,
            # Under --count, a file that is never reached must not fail the job.
            check=options.count is None or options.shuffle,
        )
    if (
        options.masked
        and not options.copies_tokens
        and not options.chat
        and _has_messages(comm, options, steps, catalog, reading)
    ):
        s = s.having(chat=options.keys[0])
        s, options = replace(s, policy=policy_for(s.options)), s.options
        with Phase(comm, "load"):
            steps = [step for step in steps if not isinstance(step, TextSource)] + [Text(options)]
        reading = reading_for(options, steps)
    reading = replace(reading, parents=s.parents, named_folders=frozenset(catalog.named_folders))
    if any(PATH in step.fields for step in steps):
        paths = (path_below(item.path, reading.named_folders) for item in catalog)
        s = s.having(paths_hash=digest(list(paths)).hex()[:16])
    if options.text_unit and not catalog.has_any(TEXT, TAR, ZIP) and comm.rank == 0:
        log.warning("--text-unit has no effect, since no input is plain text")
    files = on_root(comm, "load", partial(read_tokenizer, s.tokenizer))
    identities = on_root(comm, "load", lambda: [step.identity() for step in steps])
    s = s.having(members=members_chosen(catalog, reading))
    for identity in identities:
        s = s.having(**identity)
    model = chat = None
    if options.split_sentences:
        model = on_root(comm, "load", partial(sentences.read_model, options.lang))
    if options.is_own("chat"):
        chat = on_root(comm, "load", partial(read_chat_setup, s.tokenizer, options.chat_template))
        s = s.having(chat_hash=chat_identity(chat), chat_date=DATE)
    against = on_root(comm, "load", partial(open_others, s))
    s = s.having(against_hash=others_hash(against))
    with Phase(comm, "load"):
        header_steps(options)
        encoder = Encoder(files, s.policy, check=False)
        marks = Marks.of(encoder.facts.bos, encoder.facts.eod)
        dtype = token_type(options.dtype, encoder.facts.vocab_size)
        recipe = Recipe(encoder, marks, dtype, s.options, steps, sentence_model=model, chat=chat)
    merges = s.tokenizer.merges and absolute(s.tokenizer.merges)
    job = Job(
        inputs=tuple(map(absolute_input, s.inputs)),
        options=for_storing(s.options),
        tokenizer=replace(
            s.tokenizer, name=files.source, preset=files.preset, merges=merges, alone=False
        ),
        tokenizer_facts=encoder.facts,
        dtype=dtype.name,
        revisions=revisions_of(s.options),
        sentence_model_hash=on_root(comm, "load", lambda: sentences.model_hash(model))
        if model
        else None,
    )
    return Setup(s, job, catalog, reading, recipe, against).with_hive_types()
