"""`dist-prep info`."""

import json
import os
from collections.abc import Iterable, Iterator
from functools import partial

from dist_prep.cli.flags import Parser, add_dataset, add_ranks
from dist_prep.cli.lines import bars, by_reason, funnel_table, quantile_table, row, shown, table
from dist_prep.cli.terminal import one_line
from dist_prep.errors import UsageError, require
from dist_prep.options.kinds import as_flags
from dist_prep.storage import store

TYPE_CHECKING = False  # importing `typing` would slow `--help`
if TYPE_CHECKING:
    from typing import Any

    from dist_prep.cluster.comm import Communicator
    from dist_prep.jobs.inspect.breakdown import Breakdown

_PLOT_MARK = "dist-prep info --plot"
SUMMARY = "describe a dataset"
EXAMPLE = "out/web"
_INPUTS_SHOWN = 10
_VALUE_WIDTH = 60


def add_flags(parser: Parser) -> None:
    add_dataset(parser)
    parser.add_argument(
        "others", nargs="*", default=(), metavar="PREFIX", help="more, to set side by side"
    )
    parser.add_argument("--by", metavar="FIELD", help="count by a field that --keep stored")
    parser.add_argument("--config", action="store_true", help="print the job that makes it again")
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")
    parser.add_argument("--plot", metavar="FILE.png", help="draw the histogram; needs matplotlib")
    add_ranks(parser)


def _by_value(rows: "list[dict[str, Any]]", heading: str) -> list[str]:
    more = [name for name in ("held_out", "prefix") if any(each.get(name) for each in rows)]
    lines = [
        [heading, "documents", "share", "tokens", "share", *(n.replace("_", " ") for n in more)]
    ]
    for each in rows:
        value = json.dumps(each["value"], ensure_ascii=False)
        lines.append(
            [
                value if len(value) <= _VALUE_WIDTH else value[: _VALUE_WIDTH - 3] + "...",
                f"{each['documents']:,}",
                f"{each['document_share']:.1%}",
                f"{each['tokens']:,}",
                f"{each['token_share']:.1%}",
                *(each[name] if name == "prefix" else f"{each[name]:,}" for name in more),
            ]
        )
    return table(lines)


def _by_field(found: "Breakdown", field: str, as_json: bool) -> list[str]:
    from dist_prep.jobs.inspect.breakdown import MOST_VALUES

    if (rows := found.rows()) is not None:
        return [json.dumps(rows, indent=1)] if as_json else _by_value(rows, field)
    if not (numbers := found.numbers()):
        raise UsageError(
            f"--by {field}: it has more than {MOST_VALUES:,} values. Query the .fields.jsonl "
            "files instead, as with DuckDB."
        )
    if as_json:
        return [json.dumps(numbers, indent=1)]
    lines = quantile_table(field, {f"by {n}": each for n, each in numbers["quantiles"].items()})
    lines += [f"{numbers['null']:,} documents have no number"] if numbers["null"] else []
    for name in numbers["quantiles"]:
        bins = ((f"{e['from']:.4g} to {e['to']:.4g}", e[name]) for e in numbers["histogram"])
        lines += [f"\n{name} by {one_line(field)}", *bars(list(bins))]
    return lines


def _of_the_whole(comm: "Communicator", options: "dict[str, Any]") -> Iterable[str] | None:
    """The reports that also take several datasets. None if another is wanted."""
    from dist_prep.cluster.phase import on_root
    from dist_prep.datasets.funnel import funnel_rows
    from dist_prep.datasets.group.opening import open_group
    from dist_prep.jobs.inspect.breakdown import by_fields, by_partition

    group = on_root(comm, "open", lambda: open_group(options["prefix"]))
    if group.is_one and not options.keys() & {"by", "config"}:
        return None
    if options.get("others") or "plot" in options or options.keys() >= {"by", "config"}:
        raise UsageError(
            "--by, --config and a folder each stand alone: give no more PREFIX or --plot."
        )
    if "config" in options:
        from dist_prep.jobs.inspect.stored_config import config_of

        return [on_root(comm, "open", lambda: config_of(group.members[0].dataset))]

    if field := options.get("by"):
        datasets = on_root(comm, "open", lambda: [e.dataset for e in group.of_one_key()])
        found = by_fields(comm, datasets, [field])[field]
        return on_root(comm, "info", lambda: _by_field(found, field, "json" in options))
    rows = on_root(comm, "info", lambda: by_partition(group))
    if "json" in options:
        return [json.dumps(rows, indent=1)]
    return [*_by_value(rows, "value"), *funnel_table(funnel_rows(group.members[0].dataset.funnel))]


def run(comm: "Communicator", options: "dict[str, Any]") -> Iterable[str]:
    from dist_prep.cluster.phase import on_root
    from dist_prep.datasets.dataset import Dataset
    from dist_prep.jobs.inspect.info import run_info

    if (report := _of_the_whole(comm, options)) is not None:
        return report
    facts = run_info(comm, on_root(comm, "open", lambda: Dataset(options["prefix"])))
    if others := options.get("others"):
        if "plot" in options:
            raise UsageError("--plot takes one dataset.")
        several = [
            facts,
            *(run_info(comm, on_root(comm, "open", partial(Dataset, each))) for each in others),
        ]
        names = [options["prefix"], *others]
        return (
            [json.dumps(several, indent=1)] if "json" in options else _side_by_side(names, several)
        )
    if "plot" in options:
        on_root(comm, "plot", lambda: _plot(facts, options["prefix"], options["plot"]))
    return (
        [json.dumps(facts, indent=1)] if "json" in options else _described(options["prefix"], facts)
    )


def _side_by_side(names: list[str], several: "list[dict[str, Any]]") -> list[str]:
    rows = [["", *map(shown, names)]]
    rows += [
        [name, *(f"{each[name]:,}" for each in several)]
        for name in ("documents", "tokens", "trained", "shards")
    ]
    for name in ("mean", "p50", "p99", "max"):
        rows.append(
            [f"{name} length", *(f"{each['lengths'].get(name, 0):,.0f}" for each in several)]
        )
    rows.append(
        [
            "tokenizer",
            *((each["tokenizer"] or {}).get("sha256", "unknown")[:12] for each in several),
        ]
    )
    return table(rows)


def _ancestors(parents: "list[dict[str, Any]]", depth: int = 0) -> Iterator[str]:
    for each in parents:
        flags, indent = as_flags(each["flags"]), "  " * depth
        yield row("made from", one_line(f"{indent}{shown(each['dataset'])} {flags}".rstrip()))
        yield row(
            "", f"{indent}  {each['records']:,} records; skipped {by_reason(each['skipped'])}"
        )
        yield from _ancestors(each["parents"], depth + 1)


def _described(prefix: str, facts: "dict[str, Any]") -> Iterator[str]:
    yield shown(prefix)
    sequences = ""
    if facts["sequences"] != facts["documents"]:
        sequences = f" in {facts['sequences']:,} sequences"
    yield row("documents", f"{facts['documents']:,}{sequences}")
    yield row("tokens", f"{facts['tokens']:,} as {facts['dtype']}, in {facts['shards']:,} pair(s)")
    if facts["masked"]:
        yield row(
            "trained on", f"{facts['trained']:,} tokens ({facts['trained'] / facts['tokens']:.1%})"
        )
    if tokenizer := facts["tokenizer"]:
        added = ", ".join(
            f"{role.upper()} {tokenizer[role]}"
            for role in ("bos", "eod")
            if tokenizer[role] is not None
        )
        name = one_line(f"{tokenizer['name'] or ''} (sha256 {tokenizer['sha256'][:12]})".strip())
        yield row(
            "tokenizer", f"{name}: {tokenizer['vocab_size']:,} ids; adds {added or 'nothing'}"
        )
    else:
        yield row("tokenizer", "not recorded")
    if facts["dist_prep"]:
        yield row("made by", one_line(f"dist_prep {facts['dist_prep']}"))
    if flags := facts["flags"]:
        yield row("options", one_line(as_flags(flags)))
    yield from _ancestors(facts["parents"])
    if (options := facts["options"]) and "partition" in options:
        yield row(
            "partition", one_line(json.dumps(json.loads(options["partition"]), ensure_ascii=False))
        )
    if options and options["seed"] is not None:
        yield row("shuffled", f"with seed {options['seed']}")
    if counts := facts["counts"]:
        yield row("records", counts["records"])
        yield row("skipped", by_reason(counts["skipped"]))
        if counts["elsewhere"]:
            label, where = "holdout", "went to the other side of the holdout"
            if options and "partition" in options:
                label, where = "elsewhere", "are in other partitions, or held out"
            yield row(label, f"{counts['elsewhere']:,} documents {where}")
    if lengths := facts["lengths"]:
        yield row("lengths", ", ".join(f"{name} {value:,.0f}" for name, value in lengths.items()))
    if inputs := sorted(facts["inputs"], key=lambda each: -each["tokens"]):
        yield "\ntokens by input"
        for each in inputs[:_INPUTS_SHOWN]:
            share = each["tokens"] / max(facts["tokens"], 1)
            yield f"  {each['tokens']:>17,} {share:6.1%}  {one_line(each['name'])}"
        if len(inputs) > _INPUTS_SHOWN:
            yield f"  and {len(inputs) - _INPUTS_SHOWN:,} more; --json lists all"
    yield from funnel_table(facts["funnel"])
    yield from _dropped(facts["inputs"])
    yield "\ndocuments by length in tokens"
    yield from bars([(_span(each), each["documents"]) for each in facts["histogram"]])


def _dropped(inputs: "list[dict[str, Any]]") -> Iterator[str]:
    inputs = [each for each in inputs if each["dropped"]]
    if inputs:
        yield "\nshare dropped as duplicates, leaks or bad records, by input"
    for each in sorted(inputs, key=lambda each: -each["dropped_share"])[:_INPUTS_SHOWN]:
        name, reasons = one_line(each["name"]), by_reason(each["dropped"])
        yield f"  {each['dropped_share']:>17.1%}  {name}: {reasons}"
    if len(inputs) > _INPUTS_SHOWN:
        yield f"  and {len(inputs) - _INPUTS_SHOWN:,} more; --json lists all"


def _span(each: dict[str, int]) -> str:
    return f"{each['from']:,}-{each['to']:,}" if each["to"] > each["from"] else str(each["to"])


def _plot(facts: "dict[str, Any]", prefix: str, path: str) -> None:
    figure = require("matplotlib.figure", "plot", "--plot").Figure((8, 4.5), layout="constrained")
    axes, bins = figure.add_subplot(), facts["histogram"]
    axes.bar(list(map(_span, bins)), [each["documents"] for each in bins])
    axes.set(xlabel="length in tokens", ylabel="documents")
    axes.set_title(f"{os.path.basename(prefix)}: {facts['tokens']:,} tokens", parse_math=False)
    axes.tick_params("x", labelrotation=60)
    kind = os.path.splitext(path)[1].lower()
    if not kind:
        path, kind = path + ".png", ".png"
    if os.path.lexists(path) and _PLOT_MARK.encode() not in store.read(path, 1 << 22):
        raise UsageError(f"--plot {path}: exists, and is no plot of ours. Choose another name.")
    # These formats can say who made them, so that a later plot may replace this one.
    marked = {"metadata": {"Creator": _PLOT_MARK}} if kind in (".png", ".svg", ".pdf") else {}
    try:
        figure.savefig(path, dpi=120, **marked)
    except ValueError as error:
        raise UsageError(f"--plot {path}: {error}.") from None
