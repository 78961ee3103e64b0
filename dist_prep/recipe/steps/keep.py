"""`--keep`: stores some of a record's fields with its document, as a line of JSON."""

from typing import Any

from dist_prep.inputs.faults import INVALID_JSON, Fault
from dist_prep.inputs.readers.converting import json_lines
from dist_prep.options import Options
from dist_prep.recipe.steps import Drops, Labeller, without_faults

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
        self.fields, self.counters = options.keep, len(options.keep)

    def label(self, columns: list[list[Any]]) -> tuple[list[bytes], Drops]:
        drops = without_faults(columns)
        records: list[dict[str, Any]] = [{} for _ in columns[0]]
        for name, values in zip(self.fields, columns, strict=True):
            for record, value in zip(records, values, strict=True):
                record[name] = value
            for at in _too_deep(values):
                cause = f"--keep: {name} is nested over {_DEEPEST} levels deep"
                drops.faults.setdefault(at, Fault(INVALID_JSON, cause, "Flatten the record"))
                records[at][name] = None
        return json_lines(records), drops


STEP = Keep
