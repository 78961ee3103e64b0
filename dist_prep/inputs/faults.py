"""Why a record gives no document."""

import json
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

_CONVERSATIONS = ("messages", "conversations")
_NEVER_TEXT = re.compile(
    r"(^|[_.])(id|uuid|url|uri|path|file|date|time|timestamp|created|version|hash|source|lang)$",
    re.IGNORECASE,
)


class Reason(Enum):
    """Each is counted under its label. An error stops the job, unless errors are to be skipped."""

    EMPTY = "empty", False
    INVALID_JSON = "invalid_json", True
    INVALID_UTF8 = "invalid_utf8", True
    MISSING_KEY = "missing_key", True
    NOT_TEXT = "not_text", True
    TOO_LARGE = "too_large", True
    INVALID_ROW = "invalid_row", True
    OTHER_KEY = "other_key", False  # under --align-keys, it gave nothing under another key
    WHERE = "where", False
    MAP = "map", False  # the function gave None
    SAMPLE = "sample", False
    DUPLICATE = "duplicate", False
    MAX_TOKENS = "max_tokens", False
    WRONG_TYPE = "wrong_type", True  # of a field that --where compares
    CHAT_REJECTED = "chat_rejected", True
    MASK_UNKNOWN = "mask_unknown", True
    NOTHING_TO_TRAIN_ON = "nothing_to_train_on", True

    def __init__(self, label: str, is_error: bool) -> None:
        self.label, self.is_error = label, is_error
        self.is_listed = is_error or label == "duplicate"  # in PREFIX.skipped.jsonl


@dataclass(frozen=True)
class Fault:
    """What is wrong with a record."""

    reason: Reason
    cause: str
    remedy: str

    def message(self, *, others_are_sound: bool) -> str:
        return f"{self.cause}. {self.remedy}{', or pass --on-error skip' * others_are_sound}."


def too_large(limit: int) -> Fault:
    cause = f"the record is over the limit of {limit:,} bytes"
    return Fault(Reason.TOO_LARGE, cause, "Raise --max-record-size")


def missing_key(key: str, found: Sequence[str], texts: Sequence[str]) -> Fault:
    """`texts` are the keys among `found` that hold text, likeliest first."""
    shown = ", ".join(json.dumps(name[:60]) for name in found[:12]) + ", ..." * (len(found) > 12)
    cause = f"no key {json.dumps(key)} (found {shown or 'none'})"
    likely = (name for name in texts if name.isprintable() and not _NEVER_TEXT.search(name))
    remedy = "Name the field with the text in --key; if this file is not data, --exclude it"
    if turns := next((name for name in _CONVERSATIONS if name in found and key == "text"), None):
        remedy = f"For conversations, pass --chat {turns}; or name a field with text in --key"
    elif (guess := next(likely, None)) and len(guess) < 60:
        remedy = f"Pass --key{'=' if guess.startswith('-') else ' '}{shlex.quote(guess)}"
    return Fault(Reason.MISSING_KEY, cause, remedy)
