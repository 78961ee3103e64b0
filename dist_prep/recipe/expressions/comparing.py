"""How `--where` compares values whose types differ. Each raises TypeError where it cannot."""

import datetime
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

Test = Callable[[Any, Any], bool]


def as_number(value: Any) -> Any:
    """CSV has only texts, so a text that spells a number counts as that number."""
    if value is None or isinstance(value, (int, float)):  # quicker than with a union
        return value
    if isinstance(value, Decimal):  # as a float it equals the constant that is spelled like it
        return int(value) if value == value.to_integral_value() else float(value)
    try:
        if value.removeprefix("-").isdecimal():
            return int(value)
        return float(value) if value.strip() else None
    except (ValueError, AttributeError, TypeError):
        raise TypeError(f"{value!r:.40} is not a number") from None


@lru_cache(maxsize=64)
def _parsed_moment(text: str) -> datetime.datetime:
    try:
        return datetime.datetime.fromisoformat(text)
    except ValueError:
        raise TypeError(f'{text!r:.40} is not a date such as "2024-01-31"') from None


def _as_moment(value: Any) -> Any:
    """A date is its midnight, and a time with no zone is in UTC."""
    if value is None:
        return None
    if isinstance(value, str):
        value = _parsed_moment(value)
    if not isinstance(value, datetime.date):
        raise TypeError(f"{value!r:.40} is not a date")
    if not isinstance(value, datetime.datetime):
        value = datetime.datetime(value.year, value.month, value.day)
    return value if value.tzinfo else value.replace(tzinfo=datetime.UTC)


def _alike(a: Any, b: Any) -> tuple[Any, Any]:
    """Both as texts, as moments or as numbers."""
    if isinstance(a, str) and isinstance(b, str):
        return a, b
    if isinstance(a, datetime.date) or isinstance(b, datetime.date):
        return _as_moment(a), _as_moment(b)
    return as_number(a), as_number(b)


def equal(a: Any, b: Any) -> bool:
    if a == b:
        return True
    if type(a) is type(b) or a is None or b is None or type(a) is bool or type(b) is bool:
        return False
    try:
        a, b = _alike(a, b)
    except TypeError:
        return False
    return bool(a == b)


def ordered(order: Test) -> Test:
    """`order`, which is false if a side is missing."""

    def test(a: Any, b: Any) -> bool:
        a, b = _alike(a, b)
        return a is not None and b is not None and order(a, b)

    return test


class Domain(str):
    """A host's name. It is `in` a list that has it, or any domain above it."""


def domain_of(url: Any) -> Domain | None:
    """In small letters, and without a leading `www.`. A URL may lack its scheme."""
    if url is None:
        return None
    with suppress(ValueError):
        url = str.strip(url)
        if host := urlsplit(url if re.match(r"([\w+.-]+:)?//", url) else "//" + url).hostname:
            return Domain(host.rstrip(".").removeprefix("www."))
    return None


def within(item: Any, holder: Any) -> bool:
    if type(item) is Domain and not isinstance(holder, str):
        labels = item.split(".")
        above = (".".join(labels[at:]) for at in range(len(labels)))
        return any(within(each, holder) for each in (f"www.{item}", *above))
    if isinstance(holder, list):
        return any(equal(item, each) for each in holder)
    if isinstance(holder, Constants):
        return item in holder
    return item is not None and holder is not None and item in holder


def _converted(convert: Callable[[Any], Any], values: Iterable[Any]) -> set[Any]:
    """Of those values that can be."""
    found = set()
    for value in values:
        try:
            found.add(convert(value))
        except TypeError:
            continue
    return found - {None}


class Constants:
    """A list of constants as sets. `x in constants` is `equal` to one of them, but in one step."""

    def __init__(self, values: list[Any]) -> None:
        self._as_given = set(values)
        self._booleans = [each for each in values if type(each) is bool]
        self._numbers = {each for each in values if type(each) in (int, float)}
        texts = [each for each in values if isinstance(each, str)]
        self._spelled_numbers = _converted(as_number, texts)
        self._moments = _converted(_as_moment, texts)

    def __contains__(self, item: Any) -> bool:
        if isinstance(item, list | dict):
            return False
        if item in self._as_given or any(item == each for each in self._booleans):
            return True
        if isinstance(item, str):
            return bool(self._numbers and self._numbers & _converted(as_number, [item]))
        if isinstance(item, datetime.date):
            return _as_moment(item) in self._moments
        if type(item) in (int, float, Decimal):
            return as_number(item) in self._spelled_numbers or as_number(item) in self._numbers
        return False
