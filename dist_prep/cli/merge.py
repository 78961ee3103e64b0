"""`dist-prep merge`."""

from collections.abc import Iterable

from dist_prep.cli.flags import Parser, add_output, add_ranks, add_shards
from dist_prep.cli.report import row, shown, timing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from dist_prep.cluster.comm import Communicator

SUMMARY = "join datasets"
EXAMPLE = "out/a out/b -o out/both"


def add_flags(parser: Parser) -> None:
    parser.add_argument("prefixes", nargs="+", metavar="PREFIX", help="datasets, in order")
    add_output(parser, "PREFIX", "the joined dataset")
    add = parser.add_argument
    add("--split", metavar="NAME", help="take only this split, such as train; all mixes them")
    add("--allow-repeats", action="store_true", help="join datasets made from the same input")
    add_shards(parser)
    add_ranks(parser)


def run(comm: "Communicator", options: "dict[str, Any]") -> Iterable[str]:
    from dist_prep.jobs.merge import run_merge

    size, seconds = run_merge(comm, **options)
    sizes = row("documents", size.documents), row("tokens", size.tokens)
    return [f"wrote {shown(options['output'])}", *sizes, timing(seconds)]
