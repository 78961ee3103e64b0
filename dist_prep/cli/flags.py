"""The flags that several commands have. One that is not given is absent."""

import argparse
from collections.abc import Container, Iterator, Sequence

Parser = argparse.ArgumentParser
Flags = argparse._ActionsContainer  # a parser, or a group in one


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def add_ranks(parser: Flags) -> None:
    parser.add_argument(
        "-j",
        dest="ranks",
        type=positive,
        metavar="N",
        help="outside a launcher, start N local ranks (default: the CPUs; fewer for small input)",
    )


def add_inputs(parser: Flags) -> None:
    add = parser.add_argument
    add(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="files, folders, globs, URLs, or a JSON list of them",
    )
    add("--split", metavar="NAME", help="take only this split of a folder, such as train; or all")
    add("--include", action="append", metavar="GLOB", help="take only such files; may be repeated")
    add("--exclude", action="append", metavar="GLOB", help="leave out such files; may be repeated")
    add("--data-root", metavar="DIR", help="base of a list's relative paths (default: its folder)")
    add("--index-dir", metavar="DIR", help="keep JSONL indexes here, not beside the inputs")
    add_ranks(parser)


def add_quoting(parser: Flags) -> None:
    parser.add_argument(
        "--quoting",
        choices=["on", "off"],
        help="whether quotation marks enclose the fields of CSV and TSV, or are text",
    )


def add_output(parser: Flags, metavar: str, meaning: str) -> None:
    add = parser.add_argument
    add("-o", "--output", required=True, metavar=metavar, help=meaning)
    add("--overwrite", action="store_true", help="replace an existing output")


def add_shards(parser: Flags) -> None:
    parser.add_argument(
        "--shard-size", metavar="SIZE", help="start a new pair after this many bytes"
    )
    add_merge_mode(parser)


def add_merge_mode(parser: Flags) -> None:
    parser.add_argument(
        "--merge",
        choices=["auto", "parallel", "serial"],
        help="serial has one writer (default: auto, which is serial on NFS)",
    )


def add_shuffling(parser: Flags) -> None:
    add = parser.add_argument
    add("--seed", type=int, metavar="N", help="fixes the random choices (default: 0)")
    add("--memory", metavar="SIZE", help="for the buffers of each rank (default: 1G)")
    add("--scratch", metavar="DIR", help="for temporaries; may be node-local")


def add_dataset(parser: Flags) -> None:
    parser.add_argument("prefix", metavar="PREFIX", help="a dataset, or any Megatron pair")


def add_moved(parser: Flags) -> None:
    parser.add_argument("--tokenizer", metavar="FILE|FOLDER|HUB_ID", help="default: the run's")
    parser.add_argument("--data-root", metavar="DIR", help="where the inputs are, if they moved")


def idle_flags(options: "Container[str]", needs: "dict[str, Sequence[str]]") -> "Iterator[str]":
    """A warning for each flag that was given without any of those that it `needs`."""
    for name, others in needs.items():
        if name in options and not any(other in options for other in others):
            flags = [f"--{each.replace('_', '-')}" for each in (name, *others)]
            yield f"warning: {flags[0]} has no effect without {' or '.join(flags[1:])}"
