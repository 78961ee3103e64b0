"""A record's text, where it is not simply one field: a template, a pair, or a user's function."""

import json
import re
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Protocol

from dist_prep.encoders.markup import Spans, overlap
from dist_prep.errors import UsageError
from dist_prep.inputs.batch import Batch
from dist_prep.inputs.column import Column, to_column
from dist_prep.inputs.faults import Fault, Reason
from dist_prep.inputs.json_values import TYPE_NAMES


@dataclass(frozen=True)
class Composed:
    """Spans count characters, and are kept by the record's place."""

    column: Column
    declined: list[int] = field(default_factory=list)  # the function gave None
    guards: dict[int, Spans] = field(default_factory=dict)  # where special tokens stay text
    trained: dict[int, Spans] | None = None


class Composer(Protocol):
    def __call__(self, batch: Batch) -> Composed: ...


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
        return Fault(Reason.NOT_TEXT, cause, "Name a field inside it, or use --map")
    return "" if value is None else json.dumps(value) if isinstance(value, bool) else str(value)


def _rows(batch: Batch, keys: list[str]) -> Iterator[list[str] | Fault]:
    for row in zip(*batch.fields(keys), strict=True):
        texts: list[Any] = [
            v if type(v) is str else _as_text(v, k) for v, k in zip(row, keys, strict=True)
        ]
        fault = next((each for each in texts if type(each) is Fault), None)
        if fault and fault.reason is Reason.MISSING_KEY:  # --key is not what named it
            fault = Fault(fault.reason, fault.cause, "Name a field that the records have")
        yield fault or texts


class Templated:
    """`specials` finds what must not be parsed in a field, if the template's own tokens are."""

    def __init__(self, template: str, specials: re.Pattern[str] | None) -> None:
        (self._literals, self._fields), self._specials = template_parts(template), specials

    def __call__(self, batch: Batch) -> Composed:
        texts, guards = list[str | Fault](), {}
        for at, row in enumerate(_rows(batch, self._fields)):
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
        return Composed(to_column(texts), guards=guards)


class Paired:
    """A prompt and its completion, joined as they are."""

    def __init__(self, prompt: str, completion: str, train_on: str) -> None:
        self._keys, self._whole = [prompt, completion], train_on == "all"

    def __call__(self, batch: Batch) -> Composed:
        texts, trained = list[str | Fault](), {}
        for at, row in enumerate(_rows(batch, self._keys)):
            if isinstance(row, Fault):
                texts.append(row)
            elif not row[1]:
                texts.append(
                    Fault(Reason.NOTHING_TO_TRAIN_ON, "the completion is empty", "Remove it")
                )
            else:
                texts.append(text := "".join(row))
                trained[at] = [(len(row[0]) * (not self._whole), len(text))]
        return Composed(to_column(texts), trained=trained)


class Mapped:
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def __call__(self, batch: Batch) -> Composed:
        texts = batch.values()
        for at, record in enumerate(texts):
            try:
                texts[at] = record if isinstance(record, Fault) else self._function(record)
            except (Exception, SystemExit) as error:
                where = traceback.extract_tb(error.__traceback__)[-1]
                raise batch.error(
                    at,
                    f"the --map function raised {error!r:.200} at {where.filename}:{where.lineno}. "
                    "Mend it, or have it return None for such a record.",
                ) from None
        declined = [at for at, text in enumerate(texts) if text is None]
        return Composed(to_column(texts, "what --map gave"), declined)
