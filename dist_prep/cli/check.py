"""`dist-prep check`."""

from collections.abc import Iterable

from dist_prep.cli.flags import Parser, add_ranks
from dist_prep.cli.lines import row
from dist_prep.cli.terminal import one_line

TYPE_CHECKING = False  # importing `typing` would slow `--help`
if TYPE_CHECKING:
    from typing import Any

    from dist_prep.cluster.comm import Communicator

SUMMARY = "try this site's launcher, libraries and file system"
EXAMPLE = "/lustre/tokens"


def add_flags(parser: Parser) -> None:
    parser.add_argument("folder", nargs="?", metavar="FOLDER", help="where the output is to go")
    add_ranks(parser)


def run(comm: "Communicator", options: "dict[str, Any]") -> Iterable[str]:
    from dist_prep.jobs.check import run_check
    from dist_prep.jobs.paths import as_folder

    found = run_check(comm, as_folder(options.get("folder")))
    lines = [row(name, one_line(value)) for name, value in found.facts.items()]
    return [*lines, *(row("advice", each) for each in found.advice or ["no flags are needed"])]
