"""`--dedup-by`: labels each record with the value that is compared in place of its text."""

import json
from typing import Any

from dist_prep.options import Options
from dist_prep.recipe.steps.partition import ByExpression, spelled


class DedupBy(ByExpression):
    """A record with no value gets an empty label, and is never a copy."""

    name = "compared"
    is_stored = False
    names_fields_by = "--dedup-by"

    def __init__(self, options: Options) -> None:
        super().__init__(options.dedup_by or "", options)

    def identity(self) -> dict[str, Any]:
        return {"dedup_by_files": self.expression.files_hash}

    def _label_of(self, value: Any) -> bytes:
        if isinstance(value, list | dict):
            value = (
                json.dumps(value, ensure_ascii=False, sort_keys=True, default=str) if value else ""
            )
        if isinstance(value, str):
            return value.encode("utf-8", "replace") if value.strip() else b""
        return b"" if (found := spelled(value)) == b"null" else found.strip(b'"')


STEP = DedupBy
