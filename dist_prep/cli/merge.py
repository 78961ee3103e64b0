"""`dist-prep merge`."""

from collections.abc import Iterable

from dist_prep.cli.flags import Parser, add_options, add_output, add_ranks
from dist_prep.cli.lines import row, shown, timing

TYPE_CHECKING = False  # importing `typing` would slow `--help`
if TYPE_CHECKING:
    from typing import Any

    from dist_prep.cluster.comm import Communicator

SUMMARY = "join datasets"
EXAMPLE = "out/a out/b -o out/both"


def add_flags(parser: Parser) -> None:
    parser.add_argument(
        "prefixes", nargs="+", metavar="PREFIX", help="datasets in order, or folders"
    )
    add_output(parser, "PREFIX", "the joined dataset")
    add = parser.add_argument
    add("--split", metavar="NAME", help="take only this split, such as train; all mixes them")
    add("--allow-repeats", action="store_true", help="join datasets made from the same input")
    add_options(parser, "shard_size", "merge")
    add_ranks(parser)


def run(comm: "Communicator", options: "dict[str, Any]") -> Iterable[str]:
    from dist_prep.jobs.merge import run_merge

    done, name = run_merge(comm, **options), shown(options["output"])
    sizes = row("documents", done.size.documents), row("tokens", done.size.tokens)
    if done.already_complete:
        return [f"{name}: already complete", *sizes]
    return [f"wrote {name}", *sizes, timing(done.seconds)]
