"""Sizes, counts and fractions as users write them. Each function names the flag in its error."""

import re
from typing import Any

from dist_prep.errors import UsageError

_SIZE_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_COUNT_UNITS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12}


def parse_size(flag: str, value: int | str, least: int = 1) -> int:
    """Bytes, from a number or from text such as 64M or 1.5G. The units are powers of 1024."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])i?)?b?", str(value).strip().lower())
    if not match:
        raise UsageError(f"{flag} is {value!r}. Give a size such as 64M or 2G.")
    size = int(float(match[1]) * _SIZE_UNITS[match[2] or ""])
    if size < least:
        raise UsageError(f"{flag} is {value!r}. Give at least {least:,} bytes, as in 64M or 2G.")
    return size


def parse_count(flag: str, value: int | float | str) -> int:
    """From a number, or from text such as 500M or 10B. The units are powers of 1000."""
    from decimal import Decimal  # exact where a float is not, but slow to import

    text = str(value).replace("_", "").strip().lower()
    match = re.fullmatch(r"(\d+(?:\.\d+)?(?:e\+?\d\d?)?)\s*([kmbgt]?)", text)
    count = int(Decimal(match[1]) * _COUNT_UNITS[match[2]]) if match else 0
    if not 0 < count < 1 << 62:
        raise UsageError(f"{flag} is {value!r}. Give a count such as 500M or 10B.")
    return count


def positive_number(flag: str, value: Any) -> int:
    try:
        if (number := int(value)) >= 1:
            return number
    except (TypeError, ValueError):
        pass
    raise UsageError(f"{flag} is {value!r}. Give a whole number of 1 or more.")


def fraction(flag: str, value: Any, *, may_be_all: bool = False) -> float:
    try:
        if 0 < (share := float(value)) < 1 or (may_be_all and share == 1):
            return share
    except (TypeError, ValueError):
        pass
    raise UsageError(f"{flag} is {value!r}. Give a fraction, such as 0.1.")
