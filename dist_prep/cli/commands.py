"""Each command: call its job, and return the lines of its report. Imports wait until needed."""

import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from dist_prep.cli.terminal import human_bytes, inert, say
from dist_prep.cluster.comm import Communicator

if TYPE_CHECKING:
    from dist_prep.jobs.encode import Summary

Options = dict[str, Any]


def shown(path: str) -> str:
    return inert(min(path, os.path.relpath(path), key=len))


def row(label: str, value: object) -> str:
    return f"  {label:<10} {value:,}" if isinstance(value, int) else f"  {label:<10} {value}"


def by_reason(counts: dict[str, int]) -> str:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in counts.items())
    return f"{sum(counts.values()):,}" + (f" ({inert(reasons)})" if counts else "")


def timing(seconds: dict[str, float]) -> str:
    main = ("index", "count", "encode", "shuffle", "merge", "write", "verify")
    phases = [
        f"{name} {value:.2f}"
        for name, value in seconds.items()
        if name != "total" and (name in main or value >= 0.05)
    ]
    return row("time", f"{seconds['total']:.2f} s ({', '.join(phases)})")


def index(comm: Communicator, options: Options) -> Iterable[str]:
    from dist_prep.jobs.index import run_index

    done = run_index(comm, options["inputs"], options.get("index_dir"), options.get("data_root"))
    return [
        f"{done.records:,} records in {done.files:,} file(s): {done.built:,} indexed, "
        f"{done.files - done.built:,} up to date, in {done.seconds:.3f} s"
    ]


def encode(comm: Communicator, options: Options) -> Iterable[str]:
    from dist_prep.jobs import api

    if "seed" in options and "shuffle" not in options and comm.rank == 0:
        say("warning: --seed has no effect without --shuffle")
    return encode_report(api.encode(**options, comm=comm), comm.size)


def shuffle(comm: Communicator, options: Options) -> Iterable[str]:
    from dist_prep.jobs import api

    done, name = api.shuffle(**options, comm=comm), shown(options["output"])
    lines = [row("records", done.records), row("size", human_bytes(done.size))]
    if done.already_complete:
        return [f"{name}: already complete", *lines]
    return [f"wrote {name} and its index", *lines, timing(done.seconds)]


def merge(comm: Communicator, options: Options) -> Iterable[str]:
    from dist_prep.jobs.merge import run_merge

    size, seconds = run_merge(comm, **options)
    sizes = row("documents", size.documents), row("tokens", size.tokens)
    return [f"wrote {shown(options['output'])}", *sizes, timing(seconds)]


def export(comm: Communicator, options: Options) -> Iterable[str]:
    from dist_prep.jobs.export import ExportSettings, run_export

    done = run_export(comm, ExportSettings(**options))
    return [
        f"wrote {shown(options['output'])}",
        row("tokens", f"{done.tokens:,} as {done.dtype}, in {done.files:,} file(s)"),
        *(row("note", inert(note)) for note in done.notes),
        timing(done.seconds),
    ]


def megatron(comm: Communicator, options: Options) -> Iterable[str]:
    from dist_prep.cli.megatron import translate
    from dist_prep.jobs.encode import run_encode

    return encode_report(run_encode(comm, translate(comm, options)), comm.size)


def encode_report(summary: "Summary", ranks: int) -> Iterator[str]:
    names = ", ".join(map(shown, summary.datasets))
    yield f"{names}: already complete" if summary.already_complete else f"wrote {names}"
    yield row("records", summary.records)
    yield row("documents", summary.documents)
    if summary.held_out:
        yield row("held out", summary.held_out)
    lists = [shown(prefix + ".skipped.jsonl") for prefix in summary.datasets]
    listed = ", ".join(filter(os.path.exists, lists))
    yield row("skipped", by_reason(summary.skipped) + (f"; bad ones in {listed}" if listed else ""))
    if summary.repaired:
        yield row("repaired", f"{summary.repaired:,} (a lone surrogate became U+FFFD)")
    yield row("tokens", summary.tokens)
    if not summary.already_complete:
        yield row("engine", f"{summary.engine}, {ranks} rank{'s' * (ranks > 1)}")
        yield timing(summary.seconds)
