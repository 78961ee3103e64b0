"""The commands that look inside a dataset: `info`, `show` and `verify`."""

import json
import os
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any

from dist_prep.cli.commands import Options, by_reason, row, shown, timing
from dist_prep.cli.terminal import inert, say
from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import on_root
from dist_prep.errors import DistPrepError, UsageError, require
from dist_prep.formats.dataset import Dataset

_INPUTS_SHOWN = 10
_BAR = 40


def info(comm: Communicator, options: Options) -> Iterable[str]:
    from dist_prep.jobs.info import run_info

    facts = run_info(comm, on_root(comm, "open", lambda: Dataset(options["prefix"])))
    if "plot" in options:
        on_root(comm, "plot", lambda: _plot(facts, options["prefix"], options["plot"]))
    return (
        [json.dumps(facts, indent=1)] if "json" in options else _described(options["prefix"], facts)
    )


def _described(prefix: str, facts: dict[str, Any]) -> Iterator[str]:
    yield shown(prefix)
    sequences = f" in {facts['sequences']:,} sequences" * (facts["sequences"] != facts["documents"])
    yield row("documents", f"{facts['documents']:,}{sequences}")
    yield row("tokens", f"{facts['tokens']:,} as {facts['dtype']}, in {facts['shards']:,} pair(s)")
    if tokenizer := facts["tokenizer"]:
        added = ", ".join(
            f"{role.upper()} {tokenizer[role]}"
            for role in ("bos", "eod")
            if tokenizer[role] is not None
        )
        name = inert(f"{tokenizer['name'] or ''} (sha256 {tokenizer['sha256'][:12]})".strip())
        yield row(
            "tokenizer", f"{name}: {tokenizer['vocab_size']:,} ids; adds {added or 'nothing'}"
        )
    else:
        yield row("tokenizer", "not recorded")
    if (options := facts["options"]) and options["seed"] is not None:
        yield row("shuffled", f"with seed {options['seed']}")
    if counts := facts["counts"]:
        yield row("records", counts["records"])
        yield row("skipped", by_reason(counts["skipped"]))
        if counts["elsewhere"]:
            yield row("holdout", f"{counts['elsewhere']:,} documents are on its other side")
    if lengths := facts["lengths"]:
        yield row("lengths", ", ".join(f"{name} {value:,.0f}" for name, value in lengths.items()))
    if inputs := sorted(facts["inputs"], key=lambda each: -each["tokens"]):
        yield "\ntokens by input"
        for each in inputs[:_INPUTS_SHOWN]:
            share = each["tokens"] / max(facts["tokens"], 1)
            yield f"  {each['tokens']:>17,} {share:6.1%}  {inert(each['name'])}"
        if len(inputs) > _INPUTS_SHOWN:
            yield f"  and {len(inputs) - _INPUTS_SHOWN:,} more; --json lists all"
    yield "\ndocuments by length in tokens"
    most = max((each["documents"] for each in facts["histogram"]), default=0)
    block = "\u2588" if "utf" in (sys.stdout.encoding or "").lower() else "#"
    for each in facts["histogram"]:
        bar = block * -(-_BAR * each["documents"] // most)
        yield f"  {_span(each):>17} {bar:<{_BAR}} {each['documents']:,}"


def _span(each: dict[str, int]) -> str:
    return f"{each['from']:,}-{each['to']:,}" if each["to"] > each["from"] else str(each["to"])


def _plot(facts: dict[str, Any], prefix: str, path: str) -> None:
    figure = require("matplotlib.figure", "plot", "--plot").Figure((8, 4.5), layout="constrained")
    axes, bins = figure.add_subplot(), facts["histogram"]
    axes.bar(list(map(_span, bins)), [each["documents"] for each in bins])
    axes.set(xlabel="length in tokens", ylabel="documents")
    axes.set_title(f"{os.path.basename(prefix)}: {facts['tokens']:,} tokens", parse_math=False)
    axes.tick_params("x", labelrotation=60)
    try:
        figure.savefig(path, dpi=120)
    except ValueError as error:
        raise UsageError(f"--plot {path}: {error}.") from None


def show(comm: Communicator, options: Options) -> Iterable[str]:
    from dist_prep.jobs import trace

    def lines() -> Iterator[str]:
        dataset, files = Dataset(options["prefix"]), None
        try:
            files = trace.tokenizer_files(dataset, options.get("tokenizer"))
        except DistPrepError as error:
            if "tokenizer" in options:
                raise
            say(f"showing ids only: {error}")
        for each in trace.show(dataset, options["documents"], files, options.get("data_root")):
            origin = " from " + inert(each.origin).replace("\n", "\\n") if each.origin else ""
            yield f"document {each.number}: {len(each.ids):,} tokens{origin}"
            # The margin keeps a text from passing for one of these headings.
            yield from (
                "  | " + line for line in (inert(each.text).split("\n") if each.text else ())
            )
            yield "  ids: " + " ".join(map(str, each.ids))

    return on_root(comm, "show", lambda: list(lines()))


def verify(comm: Communicator, options: Options) -> Iterable[str]:
    from dist_prep.jobs.verify import run_verify

    started, prefix, source = time.monotonic(), options.pop("prefix"), options.pop("source", False)
    if options and not source:
        raise UsageError(f"--{next(iter(options)).replace('_', '-')} goes with --source.")
    dataset = on_root(comm, "open", lambda: Dataset(prefix))
    run_verify(comm, dataset)
    checks = (
        "structure, id range and checksums"
        if dataset.manifest
        else "structure only: it has no manifest"
    )
    size = f"{dataset.size.documents:,} documents, {dataset.size.tokens:,} tokens"
    lines = [f"{shown(prefix)}: sound ({size})", row("checked", checks)]
    if source:
        from dist_prep.jobs.trace import verify_source

        count, library = verify_source(comm, dataset, **options)
        lines.append(row("source", f"{count:,} documents equal what {library} gives"))
    return [*lines, timing({**comm.seconds, "total": time.monotonic() - started})]
