"""`dist-prep index`."""

from collections.abc import Iterable

from dist_prep.cli.flags import Parser, add_inputs, add_options

TYPE_CHECKING = False  # importing `typing` would slow `--help`
if TYPE_CHECKING:
    from typing import Any

    from dist_prep.cluster.comm import Communicator

SUMMARY = "build the random-access index of JSONL files"
EXAMPLE = "corpus.jsonl"
PARALLEL = True


def add_flags(parser: Parser) -> None:
    add_inputs(parser)
    add_options(parser, "merge")


def run(comm: "Communicator", options: "dict[str, Any]") -> Iterable[str]:
    from dist_prep.jobs.index import run_index
    from dist_prep.jobs.paths import as_folder, as_paths, choice_of

    folders = as_folder(options.get("index_dir")), options.get("data_root")
    done = run_index(
        comm,
        as_paths(options["inputs"]),
        *folders,
        choice_of(options),
        options.get("merge", "auto"),
    )
    return [
        f"{done.records:,} records in {done.files:,} file(s): {done.built:,} indexed, "
        f"{done.files - done.built:,} up to date, in {done.seconds:.3f} s"
    ]
