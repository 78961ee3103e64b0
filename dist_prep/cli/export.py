"""`dist-prep export`."""

from collections.abc import Iterable

from dist_prep.cli.flags import Parser, add_dataset, add_output, add_ranks, positive
from dist_prep.cli.lines import row, shown, timing
from dist_prep.cli.terminal import one_line, say

TYPE_CHECKING = False  # importing `typing` would slow `--help`
if TYPE_CHECKING:
    from typing import Any

    from dist_prep.cluster.comm import Communicator

SUMMARY = "write a dataset in another trainer's format, or as text"
EXAMPLE = "out/web --format lit -o lit/"
_FORMATS = (
    "jsonl",
    "parquet",
    "hf",
    "lit",
    "accessory",
    "arrow",
    "nanotron",
    "llmc",
    "nanogpt",
    "olmo",
    "litdata",
    "mds",
)
_USED_BY = {
    "tokenizer": ["nanotron", "jsonl", "parquet", "hf"],
    "seq_len": ["lit", "accessory", "nanotron", "olmo", "litdata", "mds"],
}


def add_flags(parser: Parser) -> None:
    add_dataset(parser)
    add = parser.add_argument
    add(
        "--format",
        required=True,
        choices=_FORMATS,
        help="the trainer or the reader that is to open it",
    )
    add_output(parser, "DIR", "a folder for the export alone")
    add(
        "--seq-len",
        type=positive,
        metavar="N",
        help="the trainer's sequence length (default: 2048)",
    )
    add("--shards", type=positive, metavar="N", help="write a multiple of N training files")
    add("--eod-id", type=int, metavar="ID", help="for a dataset that does not name its EOD")
    add(
        "--tokenizer",
        metavar="FOLDER|HUB_ID",
        help="for text, if it has moved; or the name that nanotron is to load",
    )
    add_ranks(parser)


def run(comm: "Communicator", options: "dict[str, Any]") -> Iterable[str]:
    from dist_prep.jobs.export import run_export
    from dist_prep.jobs.export.settings import ExportSettings

    for name, formats in _USED_BY.items():
        if name in options and options["format"] not in formats and comm.rank == 0:
            say(
                f"warning: --{name.replace('_', '-')} has no effect on --format {options['format']}"
            )
    done = run_export(comm, ExportSettings(**options))
    tokens = row("tokens", f"{done.tokens:,} as {done.dtype}, in {done.files:,} file(s)")
    if done.already_complete:
        return [f"{shown(options['output'])}: already complete", tokens]
    return [
        f"wrote {shown(options['output'])}",
        tokens,
        *(row("note", one_line(note)) for note in done.notes),
        timing(done.seconds),
    ]
