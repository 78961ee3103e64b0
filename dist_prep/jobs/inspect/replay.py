"""Making a document again from its raw record, through the job of each of its ancestors."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dist_prep.columns.documents import Documents
from dist_prep.columns.marks import Marks
from dist_prep.datasets.dataset import Dataset
from dist_prep.datasets.group import names
from dist_prep.datasets.input_records import InputRecord
from dist_prep.datasets.job import Ancestor, Job
from dist_prep.datasets.manifest import InputFacts
from dist_prep.encoders.base import TokenizerFiles
from dist_prep.encoders.load import read_known_tokenizer
from dist_prep.errors import UsageError
from dist_prep.inputs.batch import Batch
from dist_prep.inputs.catalog import Input
from dist_prep.inputs.parents import Parent, Parents
from dist_prep.inputs.readers import NO_LIMIT
from dist_prep.inputs.readers.stored import StoredBatch, only_tokens
from dist_prep.inputs.stored_texts import StoredTexts
from dist_prep.jobs.inspect.source_records import as_recorded
from dist_prep.options import DEFAULTS, Options
from dist_prep.options.values import names_a_function
from dist_prep.recipe.headers import Headers
from dist_prep.recipe.outcome import Outcome
from dist_prep.recipe.recipe import Recipe
from dist_prep.recipe.recorded import recorded_recipe
from dist_prep.recipe.steps import reading_for

# The stored documents have passed these, and the files that they read may be gone.
_ONLY_DROP_OR_PLACE = (
    "where",
    "sample",
    "decontaminate",
    "dedup",
    "near_dedup",
    "dedup_by",
    "partition_by",
    "map_depends",
    "holdout",
)


class _Stage(NamedTuple):
    job: Job
    recipe: Recipe
    whose: str

    def as_parent(self, outcome: Outcome, batch: Batch, child: Options) -> StoredBatch:
        """What its child would read."""
        facts, encoder = self.job.tokenizer_facts, self.recipe.encoder
        marks = Marks.of(facts.bos, facts.eod).outside(Marks(*map(tuple, encoder.template)))
        texts = StoredTexts(encoder.files, marks, facts.special_tokens == "parse", self.whose)
        documents = [each.documents for each in outcome.keys]
        lines = documents[0].columns.get("fields", np.zeros(0, np.uint8)).tobytes().splitlines()
        kept = list(map(json.loads, lines)) or [{} for _ in range(len(batch))]
        paths = [InputRecord(InputFacts(path, "", 0, "")) for path in batch.paths()]
        parents = Parents(
            (), child.keys if len(documents) > 1 else ("text",), paths, frozenset(), ()
        )
        where = batch.input, batch.records, batch.lines, batch.cost
        return StoredBatch(
            *where,
            list(map(only_tokens, documents)),
            kept,
            np.arange(len(batch)),
            Parent((), texts=texts),
            parents,
        )


def lines_of_descent(parents: Sequence[Ancestor], item: int) -> Iterator[list[Ancestor]]:
    """Each way, from the oldest ancestor on, in which a record of an input may have come."""
    if not parents:
        yield []
    for each in parents:
        if len(parents) == 1 or item in range(*each.inputs):
            yield from (
                [*older, each] for older in lines_of_descent(each.parents, item - each.inputs[0])
            )


class Replay:
    """One line of descent, on the reference library."""

    def __init__(
        self,
        dataset: Dataset,
        ancestors: Sequence[Ancestor],
        files: TokenizerFiles,
        map: str | None,
    ) -> None:
        """`files` are the dataset's own tokenizer."""
        jobs = [
            *((e.job, e.chat, e.output) for e in ancestors),
            (dataset.job, dataset.run.chat, dataset.prefix),
        ]
        functions = [job.options.map_hash for job, _, _ in jobs if job and job.options.map_hash]
        if len(functions) != bool(map):
            how = f"the function {' and '.join(functions)}" if functions else "no --map"
            raise UsageError(
                f"{dataset.prefix}: was made with {how}. Pass the same --map as then; one can be "
                "checked."
            )
        self._stages, self.has_fields, self.groups = list[_Stage](), True, False
        for job, chat, whose in jobs:
            if self.groups and not (job and job.options.copies_tokens):
                raise UsageError(
                    f"{whose}: changes the tokens of groups, so --source cannot follow their "
                    f"members. Verify {self._stages[-1].whose}."
                )
            if self.groups:
                continue
            if not job:
                raise UsageError(
                    f"{whose}: --source needs a dataset that `encode` wrote, or a merge of such "
                    "with "
                    "the same options, from one side of a holdout."
                )
            off = {name: DEFAULTS[name] for name in _ONLY_DROP_OR_PLACE}
            options = replace(
                job.options,
                map=map if job.options.map_hash else None,
                max_record_size=NO_LIMIT,
                **off,
            )
            if any(names_a_function(each.partition("=")[2]) for each in vars(options)["score"]):
                options, self.has_fields = (
                    replace(options, score=(), keep=()),
                    False,
                )  # it is never imported
            if options.is_set("group_by"):
                options, self.groups, self.has_fields = replace(options, group_by=None), True, False
            job = replace(job, options=options)
            its_files = (
                files
                if files.made(job.tokenizer_facts)
                else read_known_tokenizer(job.tokenizer, job.tokenizer_facts)
            )
            self._stages.append(_Stage(job, recorded_recipe(job, its_files, chat, whose), whose))
        first = self._stages[0]
        self.reading = as_recorded(reading_for(first.job.options, first.recipe.steps), dataset)
        self.library = self._stages[-1].recipe.encoder.engine

    def around_members(self, value: Any, some_input: Input) -> tuple[list[int], Marks]:
        """The header of a group with this value, and the marks that its members have lost."""
        job, recipe, _ = self._stages[-1]
        (header,) = Headers(recipe, job.options, some_input).of([value])
        return header.tolist(), Marks.of(job.tokenizer_facts.bos, job.tokenizer_facts.eod)

    def documents(self, batch: Batch, key: str) -> Documents:
        """One for each raw record."""
        for stage, child in zip(self._stages, [*self._stages[1:], None], strict=True):
            outcome = stage.recipe.apply(batch, skip_errors=True)
            if child:
                if len(child.job.options.keys) < len(outcome.keys):  # it took only one of the keys
                    outputs = names.of_keys("", stage.job.options).values()
                    outcome = replace(
                        outcome,
                        keys=[
                            e
                            for e, end in zip(outcome.keys, outputs, strict=True)
                            if names.training_set(stage.whose).endswith(end)
                        ],
                    )
                batch = stage.as_parent(outcome, batch, child.job.options)
        return outcome.keys[stage.job.options.keys.index(key)].documents
