"""Why a record gives no document."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum


class Reason(Enum):
    """Each is counted under its label. An error stops the job, unless errors are to be skipped."""

    EMPTY = "empty", False
    INVALID_JSON = "invalid_json", True
    INVALID_UTF8 = "invalid_utf8", True
    MISSING_KEY = "missing_key", True
    NOT_TEXT = "not_text", True
    TOO_LARGE = "too_large", True

    def __init__(self, label: str, is_error: bool) -> None:
        self.label, self.is_error = label, is_error


@dataclass(frozen=True)
class Fault:
    """What is wrong with a record."""

    reason: Reason
    cause: str
    remedy: str

    @property
    def message(self) -> str:
        return f"{self.cause}. {self.remedy}, or pass --on-error skip."


def too_large(limit: int) -> Fault:
    cause = f"the record is over the limit of {limit:,} bytes"
    return Fault(Reason.TOO_LARGE, cause, "Raise --max-record-size")


def missing_key(key: str, found: Sequence[str], texts: Sequence[str]) -> Fault:
    """`texts` are the keys among `found` that hold text, likeliest first."""
    shown = ", ".join(json.dumps(name[:60]) for name in found[:12]) + ", ..." * (len(found) > 12)
    guess = texts[0] if texts and texts[0].isprintable() and len(texts[0]) < 60 else "NAME"
    cause = f"no key {json.dumps(key)} (found {shown or 'none'})"
    return Fault(Reason.MISSING_KEY, cause, f"Pass --key {guess}")
