"""`--template`: a text that is made of several fields."""

import json
import re
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from dist_prep.encoders.markup import overlap
from dist_prep.errors import UsageError
from dist_prep.inputs.batch import Batch
from dist_prep.inputs.column import to_column
from dist_prep.inputs.faults import MISSING_KEY, NOT_TEXT, Fault
from dist_prep.inputs.json_values import TYPE_NAMES
from dist_prep.recipe.steps import Composed


def template_parts(template: str) -> tuple[list[str], list[str]]:
    """The literal texts, and the fields between them."""
    literals, fields = [""], []
    for found in re.finditer(r"\{\{|\}\}|\{([^{}]+)\}|[{}]|[^{}]+", template):
        if found[1]:
            fields.append(found[1])
            literals.append("")
        elif found[0] in "{}":
            raise UsageError(f"--template has a lone {found[0]}. Write {found[0] * 2} for a brace.")
        else:
            literals[-1] += found[0][0] if found[0] in ("{{", "}}") else found[0]
    if not fields:
        raise UsageError("--template names no field. Put one in braces, as in '{title}'.")
    return literals, fields


def _as_text(value: Any, key: str) -> str | Fault:
    if isinstance(value, str | Fault):
        return value
    if isinstance(value, list | dict):
        cause = f"{json.dumps(key)} is {TYPE_NAMES[type(value)]}, not text or a number"
        return Fault(NOT_TEXT, cause, "Name a field inside it, or use --map")
    return "" if value is None else json.dumps(value) if isinstance(value, bool) else str(value)


def rows_of_text(batch: Batch, keys: list[str]) -> Iterator[list[str] | Fault]:
    """Each record's values of some fields, as texts."""
    for row in zip(*batch.fields(keys), strict=True):
        texts: list[Any] = [
            v if type(v) is str else _as_text(v, k) for v, k in zip(row, keys, strict=True)
        ]
        fault = next((each for each in texts if type(each) is Fault), None)
        if fault and fault.reason is MISSING_KEY:  # --key is not what named it
            fault = Fault(fault.reason, fault.cause, "Name a field that the records have")
        yield fault or texts


class Templated:
    """`specials` finds what must not be parsed in a field, if the template's own tokens are."""

    def __init__(self, template: str, specials: re.Pattern[str] | None) -> None:
        (self._literals, self._fields), self._specials = template_parts(template), specials

    def __call__(self, batch: Batch) -> list[Composed]:
        texts, guards = list[str | Fault](), {}
        rows = list(rows_of_text(batch, self._fields))
        for at, row in enumerate(rows):
            if isinstance(row, Fault):
                texts.append(row)
                continue
            parts = [self._literals[0]]
            for value, literal in zip(row, self._literals[1:], strict=True):
                parts += value, literal
            texts.append(text := "".join(parts))
            if self._specials:
                bounds = list(accumulate(map(len, parts)))
                spans = [(a, b) for a, b in zip(bounds[::2], bounds[1::2], strict=False) if a < b]
                if any(overlap(found.span(), spans) for found in self._specials.finditer(text)):
                    guards[at] = spans
        return [Composed(to_column(texts), guards=guards, parts=lambda: [to_column(rows)])]
