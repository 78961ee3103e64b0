"""`dist-prep find`."""

import json
from collections.abc import Iterable, Iterator

from dist_prep.cli.flags import Parser, add_ranks, positive
from dist_prep.cli.lines import shown
from dist_prep.cli.terminal import one_line
from dist_prep.errors import DistPrepError

TYPE_CHECKING = False  # importing `typing` would slow `--help`
if TYPE_CHECKING:
    from typing import Any

    from dist_prep.cluster.comm import Communicator
    from dist_prep.jobs.inspect.find import Found

SUMMARY = "list the documents whose text holds a string"
EXAMPLE = "out/web --text 'to be or not'"
PARALLEL = True
_NO_MATCH, _ERROR = 1, 2  # the exit codes, as in grep


class _Nothing(list[str]):
    exit_code = _NO_MATCH


def add_flags(parser: Parser) -> None:
    add = parser.add_argument
    add("prefixes", nargs="+", metavar="PREFIX", help="datasets, or folders of partitions")
    add("--text", required=True, help="the exact string; exit 1 means that no document has it")
    add("--limit", type=positive, metavar="N", help="list no more; needed past 100,000 documents")
    add("--json", action="store_true", help="print JSON, for scripts")
    add("--tokenizer", metavar="FILE|FOLDER|HUB_ID", help="default: the run's")
    add_ranks(parser)


def _lines(found: "list[Found]") -> Iterator[str]:
    for each in found:
        origin = f" from {shown(each.input)}:{each.line}" if each.input else ""
        fields = " " + json.dumps(each.fields, ensure_ascii=False) if each.fields else ""
        yield f"{shown(each.dataset)} document {each.document}{origin}{one_line(fields)}"
        yield "  | " + one_line(each.snippet)


def run(comm: "Communicator", options: "dict[str, Any]") -> Iterable[str]:
    from dist_prep.jobs.inspect.find import run_find

    as_json = options.pop("json", False)
    try:
        found = run_find(comm, **options)
    except DistPrepError as error:
        error.exit_code = _ERROR if error.exit_code == _NO_MATCH else error.exit_code
        raise
    lines = [json.dumps([each._asdict() for each in found], indent=1)] if as_json else _lines(found)
    return lines if found else _Nothing(lines)
