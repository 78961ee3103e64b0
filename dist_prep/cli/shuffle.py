"""`dist-prep shuffle`."""

from collections.abc import Iterable

from dist_prep.cli.flags import Parser, add_inputs, add_options, add_output
from dist_prep.cli.lines import row, shown, timing
from dist_prep.cli.terminal import human_bytes

TYPE_CHECKING = False  # importing `typing` would slow `--help`
if TYPE_CHECKING:
    from typing import Any

    from dist_prep.cluster.comm import Communicator

SUMMARY = "shuffle JSONL of any size"
EXAMPLE = "data/ -o shuffled.jsonl --seed 1"
PARALLEL = True


def add_flags(parser: Parser) -> None:
    add_inputs(parser)
    add_output(parser, "OUT.jsonl", "write this file and its index")
    add_options(parser, "quoting", "seed", "memory", "scratch", "max_record_size", "merge")


def run(comm: "Communicator", options: "dict[str, Any]") -> Iterable[str]:
    from dist_prep.jobs.shuffle import shuffle

    done, name = shuffle(**options, comm=comm), shown(options["output"])
    lines = [row("records", done.records), row("size", human_bytes(done.size))]
    if done.already_complete:
        return [f"{name}: already complete", *lines]
    return [f"wrote {name} and its index", *lines, timing(done.seconds)]
