"""`dist-prep encode`."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence

from dist_prep.cli.flags import (
    Parser,
    add_inputs,
    add_output,
    add_quoting,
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
    "seed": ["shuffle", "sample"],
    "memory": ["shuffle", "dedup"],
    "lang": ["split_sentences"],
}


def _escaped(text: str) -> str:
    return re.sub(r"\\([nt\\])", lambda found: {"n": "\n", "t": "\t"}.get(found[1], "\\"), text)


def add_flags(parser: Parser) -> None:
    common = parser.add_argument_group("to start with")
    add_output(common, "PREFIX", "write PREFIX.bin, .idx and more; may be in a bucket")
    add = common.add_argument
    add("--tokenizer", required=True, metavar="FILE|FOLDER|HUB_ID", help="recognised by content")
    add(
        "--dry-run",
        action="store_true",
        help="show the first document and estimates; write nothing",
    )
    add("--shuffle", action="store_true", help="write the documents in a random order")
    add("--holdout", type=float, metavar="FRACTION", help="write this share to PREFIX_valid")
    add("--on-error", choices=["fail", "skip"], help="at a bad record (default: fail)")
    files = parser.add_argument_group("which files")
    add_inputs(files)
    add_quoting(files)
    files.add_argument(
        "--text-unit",
        choices=["file", "paragraph", "line"],
        help="a record of plain text (default: file)",
    )
    add = parser.add_argument_group("which records").add_argument
    add(
        "--where",
        metavar="EXPR",
        help="keep those that pass, as in 'score >= 3 and lang == \"en\"'",
    )
    add("--sample", type=float, metavar="FRACTION", help="keep this share, picked by --seed")
    add("--dedup", action="store_true", help="of records with the same text, keep the first")
    add("--count", type=positive, metavar="N", help="take the first N records, after any shuffle")
    add("--max-tokens", metavar="N", help="stop at this many tokens, such as 500M or 10B")
    add("--max-record-size", metavar="SIZE", help="a larger record is bad (default: 256M)")
    add = parser.add_argument_group("which text").add_argument
    add(
        "--key",
        action="append",
        help="the field with the text (default: text); a.b is nested; repeat for more datasets",
    )
    add("--align-keys", action="store_true", help="keep the keys' datasets document for document")
    add("--template", type=_escaped, metavar="TEXT", help=r"join fields, as in '{title}\n\n{body}'")
    add("--map", metavar="MODULE:FUNCTION", help="your function from a record to a text or None")
    add("--chat", metavar="KEY", help="the field with a list of messages; stores a loss mask")
    add("--chat-template", metavar="FILE", help="a Jinja template (default: the tokenizer's)")
    add(
        "--train-on",
        choices=["assistant", "last", "all"],
        help="which turns the mask covers (default: assistant)",
    )
    add("--prompt", metavar="KEY", help="a field that is not trained on, followed by --completion")
    add("--completion", metavar="KEY", help="the field that is trained on")
    add("--split-sentences", action="store_true", help="one sequence a sentence; needs NLTK")
    add("--keep-newlines", action="store_true", help="keep the spaces between sentences")
    add("--lang", help="the sentence splitter's language (default: english)")
    add = parser.add_argument_group("which tokens").add_argument
    add("--bos", action="store_true", help="put a beginning-of-text token before each document")
    add("--no-eod", action="store_true", help="put no end-of-document token after each document")
    add(
        "--eod-token",
        metavar="TEXT",
        help="that token (default: the tokenizer's EOS; none for --chat)",
    )
    add(
        "--special-tokens",
        choices=["text", "parse"],
        help="whether </s> and the like in a text stay plain text (default) or become their ids",
    )
    add(
        "--tiktoken-preset",
        metavar="NAME",
        help="for an unknown rank file: llama3, llama4, qwen, or a tiktoken encoding's name",
    )
    add("--engine", choices=["auto", "reference"], help="reference: the tokenizer's own library")
    add("--dtype", choices=["auto", "uint16", "int32"], help="default: by the highest id")
    output = parser.add_argument_group("the output")
    add = output.add_argument
    add("--append", action="store_true", help="add the inputs that the dataset does not have yet")
    add(
        "--assume",
        choices=["unchanged", "new"],
        help="your word on an input that cannot be told from one that the dataset holds",
    )
    add(
        "--shard-input", metavar="SIZE", help="write one pair for each SIZE of input, with no merge"
    )
    add_shards(output)
    add("--json", action="store_true", help="print the summary as JSON")
    add_shuffling(parser.add_argument_group("shuffling, sampling and deduplicating"))


def run(comm: "Communicator", options: "dict[str, Any]") -> Iterable[str]:
    from dist_prep.jobs.encode import encode

    for warning in idle_flags(options, _NEEDS) if comm.rank == 0 else ():
        say(warning)
    as_json = options.pop("json", False)
    summary = encode(**options, comm=comm)
    return [json.dumps(vars(summary), indent=1)] if as_json else encode_report(summary, comm.size)


def _preview_report(summary: "Summary", preview: "dict[str, Any]") -> Iterator[str]:
    files, first = preview["files"], preview["first"]
    yield "a dry run: nothing was written"
    yield row(
        "files", f"{len(files):,}: {', '.join(map(shown, files[:5]))}{', ...' * (len(files) > 5)}"
    )
    for why, paths in preview["left_out"].items():
        yield row("left out", f"{len(paths):,}, such as {shown(paths[0])}: {why}")
    if first:
        yield row("first text", repr(first["text"][:300]) + "..." * (len(first["text"]) > 300))
        yield row(
            "first ids", " ".join(map(str, first["ids"][:40])) + " ..." * (len(first["ids"]) > 40)
        )
    yield "estimated from a sample, with any duplicates still counted"
    yield row("records", summary.records)
    yield row("documents", summary.documents)
    yield row("skipped", by_reason(summary.skipped))
    density = f", one for {preview['bytes_per_token']:.2f} bytes of input"
    yield row("tokens", f"{summary.tokens:,}" + density * bool(summary.tokens))
    yield row("disk", f"{preview['disk'] / 1e6:,.1f} MB; a merge needs as much again while it runs")
    yield row(
        "time", f"{preview['core_seconds']:,.1f} s of encoding on one core ({summary.engine})"
    )


def encode_report(summary: "Summary", ranks: int) -> Iterator[str]:
    if summary.preview:
        yield from _preview_report(summary, summary.preview)
        return
    names = ", ".join(map(shown, summary.datasets))
    yield f"{names}: already complete" if summary.already_complete else f"wrote {names}"
    yield row("records", summary.records)
    yield row("documents", summary.documents)
    if summary.held_out:
        yield row("held out", summary.held_out)
    lists = [shown(prefix + ".skipped.jsonl") for prefix in summary.datasets]
    listed = ", ".join(filter(store.is_file, lists))
    kinds = "duplicates and bad ones" if "duplicate" in summary.skipped else "bad ones"
    yield row("skipped", by_reason(summary.skipped) + (f"; {kinds} in {listed}" if listed else ""))
    if summary.repaired:
        yield row("repaired", f"{summary.repaired:,} (a lone surrogate became U+FFFD)")
    yield row("tokens", summary.tokens)
    if not summary.already_complete:
        yield row("engine", f"{summary.engine}, {ranks} rank{'s' * (ranks > 1)}")
        yield timing(summary.seconds)
