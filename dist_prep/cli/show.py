"""`dist-prep show`."""

from collections.abc import Iterable, Iterator

from dist_prep.cli.flags import Parser, add_dataset, add_moved
from dist_prep.cli.terminal import inert, say
from dist_prep.errors import DistPrepError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from dist_prep.cluster.comm import Communicator

SUMMARY = "print documents, and where they came from"
EXAMPLE = "out/web 0 17"


def add_flags(parser: Parser) -> None:
    add_dataset(parser)
    parser.add_argument(
        "documents", nargs="+", type=int, metavar="DOCUMENT", help="numbers, from 0"
    )
    add_moved(parser)


def run(comm: "Communicator", options: "dict[str, Any]") -> Iterable[str]:
    from dist_prep.cluster.phase import on_root
    from dist_prep.formats.dataset import Dataset
    from dist_prep.jobs.show import show
    from dist_prep.recipe.recorded import tokenizer_files

    def lines() -> Iterator[str]:
        dataset, files = Dataset(options["prefix"]), None
        try:
            files = tokenizer_files(dataset, options.get("tokenizer"))
        except DistPrepError as error:
            if "tokenizer" in options:
                raise
            say(f"showing ids only: {error}")
        for each in show(dataset, options["documents"], files, options.get("data_root")):
            origin = " from " + inert(each.origin).replace("\n", "\\n") if each.origin else ""
            yield f"document {each.number}: {len(each.ids):,} tokens{origin}"
            # The margin keeps a text from passing for one of these headings.
            yield from (
                "  | " + line for line in (inert(each.text).split("\n") if each.text else ())
            )
            yield "  ids: " + " ".join(map(str, each.ids))
            if each.mask:
                yield "  mask: " + "".join("01"[trained] for trained in each.mask)
                yield f"  {sum(each.mask):,} tokens are trained on; the text has them in « »"

    return on_root(comm, "show", lambda: list(lines()))
