"""Checks for the values of options. Each takes a flag's name and what the user gave."""

import ast
import json
import operator
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from dist_prep.errors import UsageError, check_choice
from dist_prep.options.kinds import Parse
from dist_prep.options.quantities import fraction, parse_count, parse_size, positive_number

_NO_CORPUS_HAS = 1 << 62  # records


def texts(flag: str, value: str | Sequence[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(dict.fromkeys(value))


def filled(flag: str, value: Any) -> Any:
    if value == "":
        raise UsageError(f"{flag} is empty.")
    return value


def expression(flag: str, value: str) -> str:
    """With one spelling, whatever its spaces and quotation marks."""
    with suppress(SyntaxError, ValueError, RecursionError):
        return ast.unparse(ast.parse(value.strip(), mode="eval"))
    raise UsageError(f"{flag} {value!r} is not an expression. Write it as in Python.")


def all_of(flag: str, value: str | Sequence[str]) -> str | None:
    """Several expressions, as one that is true where all are."""
    expressions = [filled(flag, each) for each in texts(flag, value)]
    if len(expressions) == 1:
        return str(expressions[0])
    return " and ".join(f"({expression(flag, each)})" for each in expressions) or None


def each_of(joined: str) -> list[str]:
    """The inverse of `all_of`."""
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        whole = ast.parse(joined.strip(), mode="eval").body
        parts = list(map(ast.unparse, whole.values)) if isinstance(whole, ast.BoolOp) else []
        if joined == " and ".join(f"({each})" for each in parts):
            return parts
    return [joined]


def path(flag: str, value: "os.PathLike[str] | str") -> str:
    return os.fspath(value)


def paths(flag: str, value: Any) -> tuple[str, ...]:
    several = [value] if isinstance(value, str | os.PathLike) else value
    return texts(flag, [filled(flag, os.fspath(each)) for each in several])


def between(least: float, most: float, kind: type[float]) -> Parse:
    def parse(flag: str, value: Any) -> float:
        with suppress(TypeError, ValueError, OverflowError):
            if least <= (number := kind(value)) <= most and number == float(value):
                return number
        noun = "whole number" if kind is int else "number"
        raise UsageError(f"{flag} is {value!r}. Give a {noun} from {least} to {most}.")

    return parse


def integer(flag: str, value: Any) -> int:
    try:
        return int(value) if isinstance(value, str) else operator.index(value)
    except (TypeError, ValueError):
        raise UsageError(f"{flag} is {value!r}. Give a whole number.") from None


def count(flag: str, value: Any) -> int | None:
    number = positive_number(flag, value) if str(value).isdecimal() else parse_count(flag, value)
    return number if number < _NO_CORPUS_HAS else None


def size(least: int = 1) -> Parse:
    return lambda flag, value: parse_size(flag, value, least)


def share(flag: str, value: Any) -> float:
    return fraction(flag, value, may_be_all=True)


def unescaped(text: str) -> str:
    """On the command line, a template spells a newline as \\n and a tab as \\t."""
    return re.sub(r"\\([nt\\])", lambda found: {"n": "\n", "t": "\t"}.get(found[1], "\\"), text)


def assignments(flag: str, given: str | Sequence[str] | Mapping[str, Any]) -> str | None:
    """Some NAME=JSON, as one JSON object whose spelling does not depend on their order."""
    values = dict(given) if isinstance(given, Mapping) else {}
    for each in () if isinstance(given, Mapping) else texts(flag, given):
        name, _, spelled = each.partition("=")
        try:
            value = json.loads(spelled)
        except ValueError:
            raise UsageError(
                f"{flag} is {each!r}. Give NAME=JSON, as in enable_thinking=false or "
                """'effort="low"'."""
            ) from None
        if values.setdefault(name, value) != value:
            raise UsageError(f"{flag} gives {name} two values. Give one.")
    if odd := [name for name in values if not name.isidentifier()]:
        raise UsageError(f"{flag}: {odd[0]!r} is not a name. Give NAME=JSON.")
    return json.dumps(dict(sorted(values.items()))) if values else None


def name_and_formula(kept: str) -> tuple[str, str | None]:
    """Of a value of --keep, which is a field or NAME=EXPR."""
    found = re.fullmatch(r"([^\W\d]\w*) *=(?!=)(.+)", kept, re.DOTALL)
    return (found[1], found[2]) if found else (kept, None)


def scores(flag: str, value: str | Sequence[str] | Mapping[str, Any]) -> tuple[str, ...]:
    given = (
        [f"{name}={os.fspath(each)}" for name, each in value.items()]
        if isinstance(value, Mapping)
        else texts(flag, value)
    )
    names = [each.partition("=")[0] for each in given]
    if len(set(names)) < len(names) or not all(
        re.fullmatch(r"[A-Za-z]\w*=.+", each) for each in given
    ):
        raise UsageError(f"{flag} is {value!r}. Give NAME=MODEL, with a name of its own for each.")
    return tuple(given)


def names_a_function(model: str) -> bool:
    return bool(re.fullmatch(r".+:[^\W\d]\w*", model)) and not os.path.isfile(model)


def redactions(flag: str, value: str | Sequence[str]) -> tuple[str, ...]:
    kinds = sorted({each.strip() for some in texts(flag, value) for each in some.split(",")})
    for each in kinds:
        check_choice(flag, each, "email", "ip", "secret")
    return tuple(kinds)
