"""`dist-prep encode`."""

import json
import os
from collections.abc import Iterable, Iterator

from dist_prep.cli.flags import (
    Once,
    Parser,
    add_input_paths,
    add_options,
    add_output_path,
    add_ranks,
    idle_flags,
)
from dist_prep.cli.lines import by_reason, funnel_table, quantile_table, row, shown, timing
from dist_prep.cli.terminal import one_line, say
from dist_prep.errors import UsageError
from dist_prep.options import DECLARED
from dist_prep.options.kinds import Heading
from dist_prep.storage import store

TYPE_CHECKING = False  # importing `typing` would slow `--help`
if TYPE_CHECKING:
    from typing import Any

    from dist_prep.cluster.comm import Communicator
    from dist_prep.jobs.encode.summary import Summary

SUMMARY = "tokenize text into a Megatron dataset"
EXAMPLE = "corpus.jsonl -o out/web --tokenizer tokenizer.model"
PARALLEL = True
_FILES_SHOWN = 10


def add_flags(parser: Parser) -> None:
    parser.register("action", None, Once)  # in place of argparse's own, where the last one wins
    groups = {group: parser.add_argument_group(group.value) for group in Heading}
    start = groups[Heading.START]
    help = "write PREFIX.bin, .idx and more; may be in a bucket"
    add_output_path(start, "PREFIX", help, required=False)
    start.add_argument(
        "--tokenizer",
        metavar="FILE|FOLDER|HUB_ID",
        help="recognised by content; an input dataset brings its own",
    )
    start.add_argument(
        "--config",
        metavar="FILE.toml",
        help="a job as a file; flags overrule it, or add to what it leaves out",
    )
    add_input_paths(groups[Heading.FILES], required=False)
    for name, declared in DECLARED.items():
        if declared.heading:
            add_options(groups[declared.heading], name)
    add_ranks(groups[Heading.FILES])
    groups[Heading.OUTPUT].add_argument(
        "--json", action="store_true", help="print the summary as JSON"
    )


def complete(options: "dict[str, Any]") -> "dict[str, Any]":
    """The flags, and what they leave open from the file of --config."""
    if path := options.pop("config", None):
        from dist_prep.datasets.job_file import read_config, with_flags

        options = with_flags(read_config(path), options)
    needed = {"inputs": "INPUT", "output": "-o"}
    if missing := [flag for name, flag in needed.items() if not options.get(name)]:
        raise UsageError(
            f"the following arguments are required: {', '.join(missing)}. See `dist-prep encode "
            "--help`."
        )
    return options


def run(comm: "Communicator", options: "dict[str, Any]") -> Iterable[str]:
    from dist_prep.jobs.encode.api import encode

    for warning in idle_flags(options) if comm.rank == 0 else ():
        say(warning)
    as_json = options.pop("json", False)
    summary = encode(**options, comm=comm)
    return [json.dumps(vars(summary), indent=1)] if as_json else encode_report(summary, comm.size)


def _leaks(findings: "dict[str, Any]", counted: str) -> Iterator[str]:
    files = sorted(findings.get("references", ()), key=lambda each: -each["dropped"])
    for number, each in enumerate(files[:_FILES_SHOWN]):
        items = f"{each.get('items', 0):,} items"
        if never := each.get("never_match"):
            items += f", of which {never:,} can never match"
        line = f"{each['dropped']:,} {counted} for {one_line(each['name'])} ({items})"
        yield row("" if number else "leaks", line)
    if rest := files[_FILES_SHOWN:]:
        dropped, never = (sum(e.get(name, 0) for e in rest) for name in ("dropped", "never_match"))
        more = f", of whose items {never:,} can never match" if never else ""
        yield row(
            "", f"{dropped:,} {counted} for {len(rest):,} more benchmarks{more}; --json lists them"
        )
    if matched := findings.get("most_matched"):
        most = (f"{each['input']}:{each['line']} ({each['dropped']:,})" for each in matched)
        yield row("most often", one_line(", ".join(most)))


def _appended(shards: list[str]) -> Iterator[str]:
    if shards:
        names = [shown(each + ".idx") for each in shards]
        span = names[0] if len(names) == 1 else f"{len(names):,} shards, {names[0]} to {names[-1]}"
        yield row("appended", f"{span}; the counts below are for the whole dataset")


def _preview_report(summary: "Summary", preview: "dict[str, Any]") -> Iterator[str]:
    files, first = preview["files"], preview["first"]
    yield "a dry run: nothing was written"
    yield row(
        "files",
        f"{len(files):,}: {', '.join(map(shown, files[:5]))}{', ...' if len(files) > 5 else ''}",
    )
    for why, paths in preview["left_out"].items():
        yield row("left out", f"{len(paths):,}, such as {shown(paths[0])}: {why}")
    if first:
        yield row(
            "first text", repr(first["text"][:300]) + ("..." if len(first["text"]) > 300 else "")
        )
        yield row(
            "first ids",
            " ".join(map(str, first["ids"][:40])) + (" ..." if len(first["ids"]) > 40 else ""),
        )
    yield "estimated from a sample, with any duplicates still counted, and no documents joined"
    yield row("records", summary.records)
    yield row("documents", summary.documents)
    if summary.held_out:
        yield row("held out", summary.held_out)
    yield row("skipped", by_reason(summary.skipped))
    yield from _leaks(summary.findings, "in the sample")
    density = f", one for {preview['bytes_per_token']:.2f} bytes of text"
    yield row("tokens", f"{summary.tokens:,}" + (density if summary.tokens else ""))
    yield row("disk", f"{preview['disk'] / 1e6:,.1f} MB; a merge needs as much again while it runs")
    yield row(
        "time", f"{preview['core_seconds']:,.1f} s of encoding on one core ({summary.engine})"
    )
    yield from funnel_table(summary.funnel)
    numbers = {name.replace("_stats.", "")[:48]: e for name, e in preview["quantiles"].items()}
    if quantiles := quantile_table("in the sample", numbers):
        yield from ("", *("  " + line for line in quantiles))


def encode_report(summary: "Summary", ranks: int) -> Iterator[str]:
    from dist_prep.datasets.group.opening import member_at

    if summary.preview:
        yield from _preview_report(summary, summary.preview)
        return
    prefixes = summary.datasets
    names = ", ".join(map(shown, prefixes))
    if (first := member_at(prefixes[0])).partition:
        count = len(set(map(os.path.dirname, prefixes)))
        names = f"{shown(first.output)}, with {count:,} partition{'s' if count > 1 else ''}"
        in_one_folder = (
            each for each in prefixes if each.startswith(os.path.dirname(first.prefix) + "/")
        )
        prefixes = list(dict.fromkeys(member_at(each).skip_list_prefix for each in in_one_folder))
    yield f"{names}: already complete" if summary.already_complete else f"wrote {names}"
    yield from _appended(summary.appended)
    yield row("records", summary.records)
    yield row("documents", summary.documents)
    if summary.held_out:
        yield row("held out", summary.held_out)
    lists = [shown(prefix + ".skipped.jsonl") for prefix in prefixes]
    listed = ", ".join(filter(store.is_file, lists))
    yield row("skipped", by_reason(summary.skipped) + (f"; see {listed}" if listed else ""))
    yield from _leaks(summary.findings, "dropped in this run")
    if masked := summary.findings.get("redacted"):
        yield row("masked", ", ".join(f"{count:,} {kind}" for kind, count in masked.items()))
    if summary.repaired:
        yield row("repaired", f"{summary.repaired:,} (a lone surrogate became U+FFFD)")
    if lost := summary.findings.get("lost_reasoning"):
        yield row("reasoning", f"{lost:,} conversations lost theirs: the template prints none")
    yield row("tokens", summary.tokens)
    if not summary.already_complete:
        yield row("engine", f"{summary.engine}, {ranks} rank{'s' if ranks > 1 else ''}")
        yield timing(summary.seconds)
    yield from funnel_table(summary.funnel)
