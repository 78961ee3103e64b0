"""`dist-prep report`."""

from collections.abc import Iterable

from dist_prep.cli.flags import Parser, add_dataset, add_moved, add_output_path, add_ranks
from dist_prep.cli.lines import shown

TYPE_CHECKING = False  # importing `typing` would slow `--help`
if TYPE_CHECKING:
    from typing import Any

    from dist_prep.cluster.comm import Communicator

SUMMARY = "write a web page that shows what a job kept and dropped"
EXAMPLE = "out/web -o report.html"


def add_flags(parser: Parser) -> None:
    add_dataset(parser)
    add_output_path(parser, "FILE.html", "the page, on a disk; it replaces an earlier report")
    add_moved(parser)
    add_ranks(parser)


def run(comm: "Communicator", options: "dict[str, Any]") -> Iterable[str]:
    from dist_prep.jobs.inspect.report import write_report

    write_report(comm, **options)
    return [f"wrote {shown(options['output'])}"]
