"""Why a record gives no document."""

import json
import re
import shlex
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

_CONVERSATIONS = ("messages", "conversations")
_NEVER_TEXT = re.compile(
    r"(^|[_.])(id|uuid|url|uri|path|file|date|time|timestamp|created|version|hash|source|lang)$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Reason:
    """Each is counted under its label. A step declares its own."""

    label: str
    is_error: bool = False  # it stops the job, unless errors are to be skipped
    flag: str | None = field(
        default=None, compare=False
    )  # the option to blame, if every record is dropped for this reason
    counted_as: "Reason | None" = None  # for one that is not known before the job has met it

    def __hash__(self) -> int:
        return hash(self.label)


EMPTY = Reason("empty")
INVALID_JSON = Reason("invalid_json", is_error=True)
INVALID_UTF8 = Reason("invalid_utf8", is_error=True)
MISSING_KEY = Reason("missing_key", is_error=True)
NOT_TEXT = Reason("not_text", is_error=True)
TOO_LARGE = Reason("too_large", is_error=True)
INVALID_ROW = Reason("invalid_row", is_error=True)
READING_REASONS = (EMPTY, INVALID_JSON, INVALID_UTF8, MISSING_KEY, NOT_TEXT, TOO_LARGE, INVALID_ROW)


@dataclass(frozen=True, slots=True)
class Fault:
    """What is wrong with a record."""

    reason: Reason
    cause: str
    remedy: str

    def message(self, *, others_are_sound: bool) -> str:
        or_skip = ", or pass --on-error skip" if others_are_sound else ""
        return f"{self.cause}. {self.remedy}{or_skip}."


def too_large(limit: int) -> Fault:
    cause = f"the record is over the limit of {limit:,} bytes"
    return Fault(TOO_LARGE, cause, "Raise --max-record-size")


def not_utf8(error: UnicodeDecodeError) -> Fault:
    """For the error from decoding one record."""
    data, at = error.object, error.start
    earlier_lines = data.count(b"\n", 0, at)
    column = at - data.rfind(b"\n", 0, at)
    line = f" of the record's line {earlier_lines + 1}" if earlier_lines else ""
    return Fault(
        INVALID_UTF8,
        f"byte 0x{data[at]:02X} at column {column}{line} is not UTF-8",
        "If the file is Windows-1252, convert it with `iconv -f cp1252 -t utf-8`",
    )


def unwrapping(field: str) -> str:
    """The program for jq that gives the records in the list under `field`."""
    return shlex.quote(f".{field}[]" if field.isidentifier() else f".[{json.dumps(field)}][]")


@lru_cache(maxsize=256)  # a file may have the same fault on every line
def missing_key(key: str, found: tuple[str, ...], texts: tuple[str, ...]) -> Fault:
    """`texts` are the keys among `found` that hold text, likeliest first."""
    shown = ", ".join(json.dumps(name[:60]) for name in found[:12])
    if len(found) > 12:
        shown += ", ..."
    cause = f"no key {json.dumps(key)} (found {shown or 'none'})"
    likely = (name for name in texts if name.isprintable() and not _NEVER_TEXT.search(name))
    remedy = "Name the field with the text in --key; if this file is not data, --exclude it"
    if turns := next((name for name in _CONVERSATIONS if name in found and key == "text"), None):
        remedy = f"For conversations, pass --chat {turns}; or name a field with text in --key"
    elif (guess := next(likely, None)) and len(guess) < 60:
        remedy = f"Pass --key{'=' if guess.startswith('-') else ' '}{shlex.quote(guess)}"
    return Fault(MISSING_KEY, cause, remedy)


def places_of_faults(values: list[Any]) -> list[int]:
    if Fault not in set(map(type, values)):  # as a rule; and this is quick
        return []
    return [at for at, value in enumerate(values) if type(value) is Fault]
