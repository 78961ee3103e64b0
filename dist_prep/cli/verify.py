"""`dist-prep verify`."""

import time
from collections.abc import Iterable

from dist_prep.cli.flags import Parser, add_dataset, add_moved, add_ranks
from dist_prep.cli.lines import row, shown, timing
from dist_prep.errors import UsageError

TYPE_CHECKING = False  # importing `typing` would slow `--help`
if TYPE_CHECKING:
    from typing import Any

    from dist_prep.cluster.comm import Communicator

SUMMARY = "check a dataset for damage"
EXAMPLE = "out/web --source"


def add_flags(parser: Parser) -> None:
    add_dataset(parser)
    parser.add_argument(
        "--source", action="store_true", help="also encode a sample of the inputs again"
    )
    add_moved(parser)
    parser.add_argument("--map", metavar="MODULE:FUNCTION", help="the function that made it")
    parser.add_argument("--index-dir", metavar="DIR", help="where the inputs' indexes are kept")
    add_ranks(parser)


def _verify(comm: "Communicator", prefix: str, how: "dict[str, Any] | None") -> list[str]:
    """`how` has the flags of --source, if that is given."""
    from dist_prep.cluster.phase import on_root
    from dist_prep.datasets.dataset import Dataset
    from dist_prep.jobs.inspect.verify import run_verify

    dataset = on_root(comm, "open", lambda: Dataset(prefix))
    run_verify(comm, dataset)
    checks = "structure, id range and checksums"
    if not dataset.manifest:
        checks = "structure only: it has no manifest"
    size = f"{dataset.size.documents:,} documents, {dataset.size.tokens:,} tokens"
    lines = [f"{shown(prefix)}: sound ({size})", row("checked", checks)]
    if how is not None:
        from dist_prep.inputs.indexing import with_sound_indexes
        from dist_prep.jobs.inspect.verify_source import verify_source

        count, library = with_sound_indexes(comm, lambda: verify_source(comm, dataset, **how))
        lines.append(row("source", f"{count:,} documents equal what {library} gives"))
    return lines


def run(comm: "Communicator", options: "dict[str, Any]") -> Iterable[str]:
    from dist_prep.cluster.phase import on_root
    from dist_prep.datasets.group.opening import open_group

    started, path, source = time.monotonic(), options.pop("prefix"), options.pop("source", False)
    if options and not source:
        raise UsageError(f"--{next(iter(options)).replace('_', '-')} goes with --source.")
    lines = []
    group = on_root(comm, "open", lambda: open_group(path))
    for prefix in [path] if group.is_one else [each.prefix for each in group.members]:
        lines += _verify(comm, prefix, options if source else None)
    return [*lines, timing({**comm.seconds, "total": time.monotonic() - started})]
