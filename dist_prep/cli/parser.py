"""The commands and their flags. A flag that is not given is absent, so defaults live in the API."""

import argparse

from dist_prep import __version__
from dist_prep.cli import megatron_flags

Parser = argparse.ArgumentParser


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def _command(
    commands: "argparse._SubParsersAction[Parser]", name: str, summary: str, example: str
) -> Parser:
    return commands.add_parser(
        name,
        help=summary,
        description=summary[0].upper() + summary[1:] + ".",
        epilog=f"example:\n  dist-prep {name} {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,  # or a new flag could break a script that abbreviates an old one
    )


def _ranks(parser: Parser) -> None:
    parser.add_argument(
        "-j",
        dest="ranks",
        type=_positive,
        metavar="N",
        help="outside a launcher, start N local ranks (default: the CPUs; fewer for small input)",
    )


def _inputs(parser: Parser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="files, folders, globs, or a JSON list of paths")
    add("--data-root", metavar="DIR", help="base of a list's relative paths (default: its folder)")
    add("--index-dir", metavar="DIR", help="keep JSONL indexes here, not beside the inputs")
    _ranks(parser)


def _output(parser: Parser, metavar: str, meaning: str) -> None:
    add = parser.add_argument
    add("-o", "--output", required=True, metavar=metavar, help=meaning)
    add("--overwrite", action="store_true", help="replace an existing output")


def _merge_mode(parser: Parser) -> None:
    parser.add_argument(
        "--shard-size", metavar="SIZE", help="start a new pair after this many bytes"
    )
    parser.add_argument(
        "--merge",
        choices=["auto", "parallel", "serial"],
        help="serial has one writer (default: auto, which is serial on NFS)",
    )


def _shuffling(parser: Parser) -> None:
    add = parser.add_argument
    add("--seed", type=int, metavar="N", help="fixes the shuffle's order (default: 0)")
    add("--memory", metavar="SIZE", help="for the shuffle's buffers, on each rank (default: 1G)")
    add("--scratch", metavar="DIR", help="for temporaries; may be node-local")


def _shuffle(parser: Parser) -> None:
    _inputs(parser)
    _output(parser, "OUT.jsonl", "write this file and its index")
    _shuffling(parser)


def _encode(parser: Parser) -> None:
    _inputs(parser)
    _output(parser, "PREFIX", "write PREFIX.bin, .idx, .json, .src and .run.json")
    add = parser.add_argument_group("tokens").add_argument
    add("--tokenizer", required=True, metavar="FILE|FOLDER|HUB_ID", help="recognised by content")
    add(
        "--tiktoken-preset",
        metavar="NAME",
        help="for an unknown rank file: llama3, cl100k_base, o200k_base, p50k_base, r50k_base",
    )
    add("--bos", action="store_true", help="put one BOS in front of each document")
    add("--no-eod", action="store_true", help="put no EOD after each document")
    add("--eod-token", metavar="TEXT", help="the EOD token (default: the tokenizer's EOS)")
    add(
        "--special-tokens",
        choices=["text", "parse"],
        help="whether </s> and the like in a text stay plain text (default) or become their ids",
    )
    add("--engine", choices=["auto", "reference"], help="reference: the tokenizer's own library")
    add("--dtype", choices=["auto", "uint16", "int32"], help="default: by the highest id")
    add = parser.add_argument_group("records").add_argument
    add(
        "--key",
        action="append",
        help="the field with the text (default: text); a.b is nested; repeat for more datasets",
    )
    add("--split-sentences", action="store_true", help="one sequence a sentence; needs NLTK")
    add("--keep-newlines", action="store_true", help="keep the spaces between sentences")
    add("--lang", help="the sentence splitter's language (default: english)")
    add("--count", type=_positive, metavar="N", help="take the first N records, after any shuffle")
    add("--on-error", choices=["fail", "skip"], help="at a bad record (default: fail)")
    add("--max-record-size", metavar="SIZE", help="a larger record is bad (default: 256M)")
    add("--holdout", type=float, metavar="FRACTION", help="write this share to PREFIX_valid")
    add("--shuffle", action="store_true", help="write the documents in a random order")
    _shuffling(parser)
    _merge_mode(parser)


def _merge(parser: Parser) -> None:
    parser.add_argument("prefixes", nargs="+", metavar="PREFIX", help="datasets, in order")
    _output(parser, "PREFIX", "the joined dataset")
    _merge_mode(parser)
    _ranks(parser)


def _dataset(parser: Parser) -> None:
    parser.add_argument("prefix", metavar="PREFIX", help="a dataset, or any Megatron pair")


def _export(parser: Parser) -> None:
    _dataset(parser)
    add = parser.add_argument
    add(
        "--format", required=True, choices=["lit", "accessory", "arrow", "nanotron", "llmc", "olmo"]
    )
    _output(parser, "DIR", "a folder for the export alone")
    add(
        "--seq-len",
        type=_positive,
        metavar="N",
        help="the trainer's sequence length (default: 2048)",
    )
    add("--shards", type=_positive, metavar="N", help="write a multiple of N training files")
    add("--eod-id", type=int, metavar="ID", help="for a dataset that does not name its EOD")
    add("--tokenizer", metavar="FOLDER|HUB_ID", help="the name that nanotron is to load")
    _ranks(parser)


def _info(parser: Parser) -> None:
    _dataset(parser)
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")
    parser.add_argument("--plot", metavar="FILE.png", help="draw the histogram; needs matplotlib")
    _ranks(parser)


def _moved(parser: Parser) -> None:
    parser.add_argument("--tokenizer", metavar="FILE|FOLDER|HUB_ID", help="default: the run's")
    parser.add_argument("--data-root", metavar="DIR", help="where the inputs are, if they moved")


def _show(parser: Parser) -> None:
    _dataset(parser)
    parser.add_argument(
        "documents", nargs="+", type=int, metavar="DOCUMENT", help="numbers, from 0"
    )
    _moved(parser)


def _verify(parser: Parser) -> None:
    _dataset(parser)
    parser.add_argument(
        "--source", action="store_true", help="also encode a sample of the inputs again"
    )
    _moved(parser)
    parser.add_argument("--index-dir", metavar="DIR", help="where the inputs' indexes are kept")
    _ranks(parser)


def _megatron(parser: Parser) -> None:
    megatron_flags.add_flags(parser)
    _ranks(parser)


def build_parser() -> Parser:
    parser = Parser(
        prog="dist-prep",
        description="Turn text into training tokens, alone or under mpiexec, srun or torchrun.",
        epilog="example:\n  mpiexec -n 8 dist-prep encode data/ -o out/web --tokenizer my.model",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"dist-prep {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, add_flags, summary, example in [
        ("index", _inputs, "build the random-access index of JSONL files", "corpus.jsonl"),
        (
            "encode",
            _encode,
            "tokenize text into a Megatron dataset",
            "corpus.jsonl -o out/web --tokenizer tokenizer.model",
        ),
        ("shuffle", _shuffle, "shuffle JSONL of any size", "data/ -o shuffled.jsonl --seed 1"),
        ("merge", _merge, "join datasets", "out/a out/b -o out/both"),
        (
            "export",
            _export,
            "write a dataset in another trainer's format",
            "out/web --format lit -o lit/",
        ),
        ("info", _info, "describe a dataset", "out/web"),
        ("show", _show, "print documents, and where they came from", "out/web 0 17"),
        ("verify", _verify, "check a dataset for damage", "out/web --source"),
        (
            "megatron",
            _megatron,
            "encode, with the flags and file names of Megatron's preprocess_data.py",
            "--input corpus.jsonl --output-prefix out/web --append-eod \\\n"
            "    --tokenizer-type Llama2Tokenizer --tokenizer-model tokenizer.model",
        ),
    ]:
        add_flags(_command(commands, name, summary, example))
    return parser
