"""What can be declared about an option. `options/__init__.py` holds the declarations."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

Parse = Callable[[str, Any], Any]  # from a flag's name and the user's value to the field's value


class Effect(Enum):
    """What a change of an option invalidates."""

    # Finished chunks, a finished job, and an append. The manifest records such an option.
    DOCUMENTS = auto()
    # The same three. What counts is the result, which the manifest's `tokenizer` records.
    TOKENS = auto()
    # What counts is the list of inputs that results.
    FILES = auto()
    # Finished chunks and a finished job. An append may differ in it.
    CHUNKS = auto()
    # Only a finished job.
    JOB = auto()
    NOTHING = auto()


class Heading(Enum):
    """The headings of `--help`, in order."""

    START = "to start with"
    FILES = "which files"
    RECORDS = "which records"
    QUALITY = "quality, language and masking"
    CLEANING = "duplicates and benchmark leaks"
    TEXT = "which text"
    GROUPS = "joining documents"
    TOKENS = "which tokens"
    OUTPUT = "the output"
    EXCHANGE = "the seed, memory and temporaries"


@dataclass(frozen=True)
class Option:
    """What is declared about one field of `Options`."""

    effect: Effect
    heading: Heading | None = None  # None if it has no flag, and only dist_prep sets it
    help: str = ""
    metavar: str | None = None
    choices: Sequence[str] = ()
    parse: Parse | None = None
    as_typed: Callable[[str], str] | None = None  # for a value from the command line alone
    repeats: bool = False  # its flag may be given again, and `parse` gets a list
    adds_to_a_job_file: bool = False  # where other flags overrule the file's value
    step: str | None = None  # the module of `recipe.steps` that alone reads it
    needs: Sequence[str] = ()  # without one of these it has no effect
    stored_as: str | None = None  # its name in the manifest, if that is not the field's
    combined: bool = False  # the manifest records it together with others: see `stored_options`


def option(
    default: Any, effect: Effect, heading: Heading | None = None, help: str = "", **more: Any
) -> Any:
    return field(default=default, metadata={"option": Option(effect, heading, help, **more)})


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_flags(keywords: Mapping[str, Any]) -> str:
    """As they would be typed."""
    words = list[str]()
    for name, value in keywords.items():
        for each in value if isinstance(value, list | tuple) else [value]:
            words += [flag_of(name)] if each is True else [flag_of(name), str(each)]
    return " ".join(
        f'"{word}"' if "'" in word and set(word).isdisjoint('"$`\\!') else shlex.quote(word)
        for word in words
    )
