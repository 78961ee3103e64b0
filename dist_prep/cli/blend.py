"""`dist-prep blend`."""

import json
import shlex
from collections.abc import Iterable

from dist_prep.cli.flags import Parser
from dist_prep.cli.lines import table
from dist_prep.cli.terminal import one_line, say

TYPE_CHECKING = False  # importing `typing` would slow `--help`
if TYPE_CHECKING:
    from typing import Any

    from dist_prep.cluster.comm import Communicator

SUMMARY = "plan a weighted mix of datasets, and print it for a trainer"
EXAMPLE = "web=out/web:0.7 code=out/code:0.3 --tokens 1T"


def add_flags(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "sources",
        nargs="+",
        metavar="NAME=PREFIX:WEIGHT",
        help="commas part several datasets of one source; weights need not add up to 1",
    )
    add("--tokens", metavar="N", help="the run's length, such as 300B (default: all the sources')")
    add("--format", choices=["table", "megatron", "loader"], help="what to print (default: table)")


def run(comm: "Communicator", options: "dict[str, Any]") -> Iterable[str]:
    from dist_prep.cluster.phase import on_root
    from dist_prep.jobs.blend import MANY_EPOCHS, megatron_flags, plan_blend
    from dist_prep.options.quantities import parse_count

    def lines() -> list[str]:
        tokens = parse_count("--tokens", options["tokens"]) if "tokens" in options else None
        parts = plan_blend(options["sources"], tokens)
        for each in parts:
            if each.epochs > MANY_EPOCHS:
                say(f"warning: {each.name} is repeated {each.epochs:.1f} times; lower its weight")
        if options.get("format") == "megatron":
            words = []
            for flag, paths in megatron_flags(parts).items():
                words += [flag, *(f"{weight:.9g} {shlex.quote(path)}" for weight, path in paths)]
            return [" ".join(words)]
        if options.get("format") == "loader":
            sources = json.dumps(
                {each.name: each.dataset.prefix for each in parts}, ensure_ascii=False
            )
            weights = json.dumps(
                {each.name: round(each.share, 9) for each in parts}, ensure_ascii=False
            )
            return [one_line(f"Loader({sources}, weights={weights})")]
        rows = [
            [
                p.name,
                f"{p.dataset.size.tokens:,}",
                f"{p.share:.1%}",
                f"{p.tokens:,}",
                f"{p.epochs:.2f}",
            ]
            for p in parts
        ]
        return table([["source", "has tokens", "share", "gives tokens", "epochs"], *rows])

    return on_root(comm, "blend", lines)
