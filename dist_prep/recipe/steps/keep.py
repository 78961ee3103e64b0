"""`--keep`: stores some of a record's fields with its document, as a line of JSON."""

from itertools import chain
from typing import Any

from dist_prep.inputs.faults import INVALID_JSON, Fault
from dist_prep.inputs.readers.converting import json_lines
from dist_prep.options import Options
from dist_prep.options.values import name_and_formula
from dist_prep.recipe.expressions.compiling import Expression
from dist_prep.recipe.steps import WRONG_TYPE, Drops, Labeller, evaluated, without_faults

_HOLDERS = frozenset([dict, list, tuple])
_DEEPEST = 250  # levels; a deeper value could not always be read back


def _inner_values(values: list[Any]) -> list[Any]:
    holders = (each for each in values if type(each) in _HOLDERS)
    return [inner for each in holders for inner in (each.values() if type(each) is dict else each)]


def _is_too_deep(values: list[Any]) -> bool:
    for _ in range(_DEEPEST):
        if _HOLDERS.isdisjoint(map(type, values)):
            return False
        values = _inner_values(values)
    return True


def _too_deep(values: list[Any]) -> list[int]:
    """The places of such values."""
    if not _is_too_deep(values):
        return []
    return [at for at, value in enumerate(values) if _is_too_deep([value])]


class Keep(Labeller):
    """It counts, for each field, the records that have it. For the others it stores null."""

    name = "fields"
    names_fields_by = "--keep"

    def __init__(self, options: Options) -> None:
        formulas = dict(map(name_and_formula, options.keep))
        # By the name that is stored: its expression, unless it is a field as it stands.
        self._kept = {
            name: Expression(formula, "--keep", options.lines_dir) if formula else None
            for name, formula in formulas.items()
        }
        self.expressions = list(filter(None, self._kept.values()))
        named = (each.fields if each else [name] for name, each in self._kept.items())
        self.fields = list(dict.fromkeys(chain.from_iterable(named)))
        self.counters = len(self.fields)
        self.reasons = (WRONG_TYPE,) if self.expressions else ()

    def identity(self) -> dict[str, Any]:
        return {
            "keep_files": " ".join(filter(None, (e.files_hash for e in self.expressions))) or None
        }

    def label(self, columns: list[list[Any]]) -> tuple[list[bytes], Drops]:
        drops, by_name = without_faults(columns), dict(zip(self.fields, columns, strict=True))
        records: list[dict[str, Any]] = [{} for _ in columns[0]]
        for name, expression in self._kept.items():
            if expression:
                given = [by_name[each] for each in expression.fields]
                values = evaluated(
                    expression, given, drops, f"--keep cannot work out {name}"
                ).tolist()
            else:
                values = by_name[name]
            for record, value in zip(records, values, strict=True):
                record[name] = value
            for at in _too_deep(values):
                cause = f"--keep: {name} is nested over {_DEEPEST} levels deep"
                drops.faults.setdefault(at, Fault(INVALID_JSON, cause, "Flatten the record"))
                records[at][name] = None
        return json_lines(records), drops


STEP = Keep
