"""Reading the TOML files that users write: a job, or a filter."""

import tomllib
import unicodedata
from collections.abc import Container
from pathlib import Path
from typing import Any

from dist_prep.errors import UsageError


def read_toml(path: str | Path, name_files: Container[str] = ()) -> dict[str, Any]:
    """Raises ValueError. The keys `name_files` may spell an accent as their file system does."""
    text = Path(path).read_text("utf-8-sig")
    as_written, composed = map(tomllib.loads, (text, unicodedata.normalize("NFC", text)))
    for key, value in as_written.items():
        if key not in name_files and ascii(value) != ascii(composed.get(key)):
            raise UsageError(
                f"{path}: {key} has an accent that is stored apart from its letter, so it would "
                "not match the usual form of that letter. Save the file in Unicode's NFC; or, if "
                r'it is meant, write the accent as an escape, such as "\u0301".'
            )
    return as_written
