"""`dist-prep filters`."""

from collections.abc import Iterable

from dist_prep.cli.flags import Parser

TYPE_CHECKING = False  # importing `typing` would slow `--help`
if TYPE_CHECKING:
    from typing import Any

    from dist_prep.cluster.comm import Communicator

SUMMARY = "list the built-in filters, or print one to edit"
EXAMPLE = "fineweb"


def add_flags(parser: Parser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="print this one as TOML")


def run(comm: "Communicator", options: "dict[str, Any]") -> Iterable[str]:
    import tomllib

    from dist_prep.recipe.quality.filters import built_in, path_of

    if name := options.get("name"):
        return path_of(name).read_text("utf-8").splitlines()
    return [
        f"{name:<11} {tomllib.loads(path.read_text('utf-8'))['about']}"
        for name, path in built_in().items()
    ]
