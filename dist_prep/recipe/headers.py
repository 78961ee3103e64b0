"""`--group-header`: the tokens that start a group."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dist_prep.arrays import Array
from dist_prep.columns.documents import Per
from dist_prep.columns.marks import Marks
from dist_prep.datasets.members import GROUP
from dist_prep.errors import UsageError
from dist_prep.inputs.batch import ValueBatch
from dist_prep.inputs.catalog import Input
from dist_prep.options import Options
from dist_prep.recipe.recipe import Recipe
from dist_prep.recipe.steps import Step, make_steps

_NOTHING = "_nothing"


def _as_a_job(options: Options) -> Options:
    template = f"{options.group_header}{{{_NOTHING}}}"  # a template must name some field
    return Options(template=template, special_tokens=options.special_tokens)


def header_steps(options: Options) -> list[Step]:
    """Raises UsageError for a header that cannot be used."""
    if not options.group_header:
        return []
    steps = make_steps(_as_a_job(options))
    if others := [name for step in steps for name in step.fields if name not in (GROUP, _NOTHING)]:
        raise UsageError(f"--group-header may name only {{{GROUP}}}, and not {{{others[0]}}}.")
    return steps


class Headers:
    """A header is made as the text of a --template is, so a group's value stays plain text."""

    def __init__(self, recipe: Recipe, options: Options, some_input: Input) -> None:
        self._none, self._input = np.zeros(0, recipe.dtype), some_input
        self._recipe = None
        if steps := header_steps(options):
            self._recipe = Recipe(recipe.encoder, Marks(), recipe.dtype, _as_a_job(options), steps)

    def of(self, values: Sequence[Any]) -> list[Array]:
        """A null value has none."""
        if not self._recipe or not values:
            return [self._none] * len(values)
        numbers = np.arange(len(values))
        records = [{GROUP: each, _NOTHING: None} for each in values]
        batch = ValueBatch(self._input, numbers, numbers + 1, 0, records)
        documents = self._recipe.apply(batch, skip_errors=False).keys[0].documents
        each = np.split(documents["tokens"], documents.bounds()[Per.TOKEN][1:-1])
        return [self._none if v is None else tokens for v, tokens in zip(values, each, strict=True)]
