"""`--keep`: stores some of a record's fields with its document, as a line of JSON."""

from collections.abc import Callable
from typing import Any

from dist_prep.arrays import Array
from dist_prep.inputs.readers.converting import json_lines
from dist_prep.options import Options
from dist_prep.recipe.steps import Drops, Labeller, unseen_field, without_faults


class Keep(Labeller):
    """It counts, for each field, the records that have it. For the others it stores null."""

    name = "fields"

    def __init__(self, options: Options) -> None:
        self.fields, self.counters = options.keep, len(options.keep)

    def label(self, columns: list[list[Any]]) -> tuple[list[bytes], Drops]:
        drops = without_faults(columns)
        records: list[dict[str, Any]] = [{} for _ in columns[0]]
        for name, values in zip(self.fields, columns, strict=True):
            for record, value in zip(records, values, strict=True):
                record[name] = value
        return json_lines(records), drops

    def complaint(self, counts: Array, among: str, found: Callable[[], str]) -> str | None:
        return unseen_field("--keep", self.fields, counts, among, found)


STEP = Keep
