"""The flags that several commands have. One that is not given is absent."""

import argparse
from collections.abc import Container, Iterator
from typing import Any

from dist_prep.options import DECLARED, DEFAULTS
from dist_prep.options.kinds import flag_of

Parser = argparse.ArgumentParser
Flags = argparse._ActionsContainer  # a parser, or a group in one


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


class Once(argparse.Action):
    """Stores a flag's value, and refuses a second one that differs."""

    def __call__(self, parser: Parser, given: Any, value: Any, flag: str | None = None) -> None:
        if (earlier := getattr(given, self.dest, value)) != value:
            advice = ", or use --chosen and --rejected for pairs" if flag == "--chat" else ""
            parser.error(f"{flag} is given twice, as {earlier!r} and {value!r}. Give one{advice}")
        setattr(given, self.dest, value)


def add_ranks(parser: Flags) -> None:
    parser.add_argument(
        "-j",
        dest="ranks",
        type=positive,
        metavar="N",
        help="outside a launcher, start N local ranks (default: the CPUs; fewer for small input)",
    )


def add_options(parser: Flags, *names: str) -> None:
    """The flags for some fields of `Options`. Their values are checked when a job starts."""
    for name in names:
        declared, default = DECLARED[name], DEFAULTS[name]
        how: dict[str, Any] = {"metavar": declared.metavar, "choices": declared.choices or None}
        if isinstance(default, bool):
            how = {"action": "store_true"}
        elif isinstance(default, tuple) or declared.repeats:
            how["action"] = "append"
        elif declared.as_typed:
            how["type"] = declared.as_typed
        parser.add_argument(flag_of(name), help=declared.help, **how)


def add_input_paths(parser: Flags, *, required: bool = True) -> None:
    help = "files, folders, globs, URLs, or a JSON list of them; for encode, also datasets"
    parser.add_argument("inputs", nargs="+" if required else "*", metavar="INPUT", help=help)


def add_inputs(parser: Flags) -> None:
    add_input_paths(parser)
    add_options(parser, "split", "include", "exclude", "data_root", "index_dir")
    add_ranks(parser)


def add_output_path(parser: Flags, metavar: str, meaning: str, *, required: bool = True) -> None:
    parser.add_argument("-o", "--output", required=required, metavar=metavar, help=meaning)


def add_output(parser: Flags, metavar: str, meaning: str) -> None:
    add_output_path(parser, metavar, meaning)
    add_options(parser, "overwrite")


def add_dataset(parser: Flags) -> None:
    parser.add_argument("prefix", metavar="PREFIX", help="a dataset, or any Megatron pair")


def add_moved(parser: Flags) -> None:
    parser.add_argument("--tokenizer", metavar="FILE|FOLDER|HUB_ID", help="default: the run's")
    parser.add_argument("--data-root", metavar="DIR", help="where the inputs are, if they moved")


def idle_flags(given: Container[str]) -> Iterator[str]:
    """A warning for each option that was given without any of those that it needs."""
    for name, declared in DECLARED.items():
        if name in given and declared.needs and not any(each in given for each in declared.needs):
            others = " or ".join(map(flag_of, declared.needs))
            yield f"warning: {flag_of(name)} has no effect without {others}"
