"""`dist-prep encode`."""

import json
from collections.abc import Iterable, Iterator, Sequence

from dist_prep.cli.flags import (
    Parser,
    add_inputs,
    add_output,
    add_shards,
    add_shuffling,
    idle_flags,
    positive,
)
from dist_prep.cli.report import by_reason, row, shown, timing
from dist_prep.cli.terminal import say
from dist_prep.storage import store

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from dist_prep.cluster.comm import Communicator
    from dist_prep.jobs.encode.job import Summary

SUMMARY = "tokenize text into a Megatron dataset"
EXAMPLE = "corpus.jsonl -o out/web --tokenizer tokenizer.model"
PARALLEL = True
_NEEDS: "dict[str, Sequence[str]]" = {
    "seed": ["shuffle"],
    "memory": ["shuffle"],
    "lang": ["split_sentences"],
}


def add_flags(parser: Parser) -> None:
    add_inputs(parser)
    add_output(parser, "PREFIX", "write PREFIX.bin, .idx, .json, .src and .run.json")
    add = parser.add_argument_group("tokens").add_argument
    add("--tokenizer", required=True, metavar="FILE|FOLDER|HUB_ID", help="recognised by content")
    add(
        "--tiktoken-preset",
        metavar="NAME",
        help="for an unknown rank file: llama3, llama4, qwen, or a tiktoken encoding's name",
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
    add("--align-keys", action="store_true", help="keep the keys' datasets document for document")
    add(
        "--text-unit",
        choices=["file", "paragraph", "line"],
        help="a record of plain text (default: file)",
    )
    add("--split-sentences", action="store_true", help="one sequence a sentence; needs NLTK")
    add("--keep-newlines", action="store_true", help="keep the spaces between sentences")
    add("--lang", help="the sentence splitter's language (default: english)")
    add("--count", type=positive, metavar="N", help="take the first N records, after any shuffle")
    add("--on-error", choices=["fail", "skip"], help="at a bad record (default: fail)")
    add("--max-record-size", metavar="SIZE", help="a larger record is bad (default: 256M)")
    add("--holdout", type=float, metavar="FRACTION", help="write this share to PREFIX_valid")
    add("--shuffle", action="store_true", help="write the documents in a random order")
    add_shuffling(parser)
    add_shards(parser)
    add = parser.add_argument
    add(
        "--shard-input", metavar="SIZE", help="write one pair for each SIZE of input, with no merge"
    )
    add("--append", action="store_true", help="add the inputs that the dataset does not have yet")
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")


def run(comm: "Communicator", options: "dict[str, Any]") -> Iterable[str]:
    from dist_prep.jobs.encode import encode

    for warning in idle_flags(options, _NEEDS) if comm.rank == 0 else ():
        say(warning)
    as_json = options.pop("json", False)
    summary = encode(**options, comm=comm)
    return [json.dumps(vars(summary), indent=1)] if as_json else encode_report(summary, comm.size)


def encode_report(summary: "Summary", ranks: int) -> Iterator[str]:
    names = ", ".join(map(shown, summary.datasets))
    yield f"{names}: already complete" if summary.already_complete else f"wrote {names}"
    yield row("records", summary.records)
    yield row("documents", summary.documents)
    if summary.held_out:
        yield row("held out", summary.held_out)
    lists = [shown(prefix + ".skipped.jsonl") for prefix in summary.datasets]
    listed = ", ".join(filter(store.is_file, lists))
    yield row("skipped", by_reason(summary.skipped) + (f"; bad ones in {listed}" if listed else ""))
    if summary.repaired:
        yield row("repaired", f"{summary.repaired:,} (a lone surrogate became U+FFFD)")
    yield row("tokens", summary.tokens)
    if not summary.already_complete:
        yield row("engine", f"{summary.engine}, {ranks} rank{'s' * (ranks > 1)}")
        yield timing(summary.seconds)
