"""`--group-by`: labels each record with the value by which it is joined to others, as JSON."""

from typing import Any

from dist_prep.options import Options
from dist_prep.recipe.steps.partition import BySingleValue


class GroupBy(BySingleValue):
    name = "group"
    is_stored = False  # values that are masked alike are still different groups
    names_fields_by = "--group-by"

    def __init__(self, options: Options) -> None:
        super().__init__(options.group_by or "", options)

    def identity(self) -> dict[str, Any]:
        return {"group_by_files": self.expression.files_hash}


STEP = GroupBy
