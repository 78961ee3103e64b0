"""`dist-prep show`."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import zip_longest

from dist_prep.cli.flags import Parser, add_dataset, add_moved, positive
from dist_prep.cli.terminal import inert, one_line, say
from dist_prep.errors import DistPrepError, UsageError

TYPE_CHECKING = False  # importing `typing` would slow `--help`
if TYPE_CHECKING:
    from typing import Any

    from dist_prep.cluster.comm import Communicator
    from dist_prep.datasets.dataset import Dataset
    from dist_prep.jobs.inspect.show_dropped import Dropped

_LINES_SHOWN = 20

SUMMARY = "print documents and dropped records, and where they came from"
EXAMPLE = "out/web 0 17"


def add_flags(parser: Parser) -> None:
    add_dataset(parser)
    parser.add_argument(
        "documents",
        nargs="*",
        default=(),
        metavar="DOCUMENT",
        help="a document's number, from 0; or the INPUT:LINE of a dropped record",
    )
    parser.add_argument(
        "--dropped",
        nargs="?",
        const="any",
        metavar="REASON",
        help="print some dropped records, each with what failed or beside its match",
    )
    parser.add_argument("--limit", type=positive, metavar="N", help="how many (default: 5)")
    add_moved(parser)


def _in_margin(text: str | None) -> Iterator[str]:
    """The margin keeps a text from passing for a heading."""
    return ("  | " + line for line in (inert(text).split("\n") if text else ()))


def _opening(text: str | None) -> Iterator[str]:
    lines = list(_in_margin(text))
    yield from lines[:_LINES_SHOWN]
    if rest := lines[_LINES_SHOWN:]:
        yield f"  and {len(rest):,} more lines; name the record as INPUT:LINE to see them"


def _late_difference(text: str, match: str) -> Iterator[str]:
    """The first line that differs, unless it is among the opening ones."""
    for number, (ours, theirs) in enumerate(zip_longest(_in_margin(text), _in_margin(match)), 1):
        if ours == theirs:
            continue
        if number > _LINES_SHOWN:
            yield f"  they first differ in line {number:,}; here is the record's, then its match's"
            yield ours or "  (the record has ended)"
            yield theirs or "  (its match has ended)"
        return


def _dropped(each: "Dropped", in_margin: Callable[[str | None], Iterator[str]]) -> Iterator[str]:
    entry = each.entry
    verb = "failed its" if entry["reason"].startswith("where") else "is"
    cause = f": {entry['cause']}" if entry["cause"] else ""
    yield one_line(f"{entry['input']}:{entry['line']} {verb} {entry['reason']}{cause}")
    yield from in_margin(each.text)
    if match := entry.get("match") or entry.get("reference"):
        yield one_line(f"  its match, {match['input']}:{match['line']}")
        yield from in_margin(each.match)
        yield from _late_difference(each.text, each.match or "")
    if "words" in entry:
        yield one_line(f"  the words that matched: {entry['words']}")


def _documents(dataset: "Dataset", numbers: list[int], options: "dict[str, Any]") -> Iterator[str]:
    from dist_prep.jobs.inspect.show import show
    from dist_prep.recipe.recorded import tokenizer_files

    files = None
    try:
        files = tokenizer_files(dataset, options.get("tokenizer"))
    except DistPrepError as error:
        if "tokenizer" in options:
            raise
        say(f"showing ids only: {error}")
    for each in show(dataset, numbers, files, options.get("data_root")):
        origin = " from " + inert(each.origin).replace("\n", "\\n") if each.origin else ""
        yield f"document {each.number}: {len(each.ids):,} tokens{origin}"
        if each.fields:
            yield "  fields: " + one_line(json.dumps(each.fields, ensure_ascii=False))
        yield from ("  member: " + one_line(origin) for origin in each.members)
        yield from _in_margin(each.text)
        yield "  ids: " + " ".join(map(str, each.ids))
        if each.mask:
            yield "  mask: " + "".join("01"[trained] for trained in each.mask)
            yield f"  {sum(each.mask):,} tokens are trained on; the text has them in « »"


def _lines(options: "dict[str, Any]") -> Iterator[str]:
    from dist_prep.datasets.dataset import Dataset
    from dist_prep.datasets.group.opening import open_group
    from dist_prep.jobs.inspect.show_dropped import dropped_at, first_dropped

    wanted, data_root = options["documents"], options.get("data_root")
    if not wanted and "dropped" not in options:
        raise UsageError("name a document by its number, or pass --dropped.")
    numbers = [each for each in wanted if each.removeprefix("-").isdecimal()]
    # All the partitions in a folder have one skip list.
    dataset = open_group(options["prefix"]).members[0].dataset
    if numbers:
        dataset = Dataset(options["prefix"])
        yield from _documents(dataset, list(map(int, numbers)), options)
    for place in wanted:
        if place not in numbers:
            yield from _dropped(dropped_at(dataset, place, data_root), _in_margin)
    if "dropped" in options:
        for each in first_dropped(dataset, options["dropped"], options.get("limit", 5), data_root):
            yield from _dropped(each, _opening)


def run(comm: "Communicator", options: "dict[str, Any]") -> Iterable[str]:
    from dist_prep.cluster.phase import on_root

    return on_root(comm, "show", lambda: list(_lines(options)))
