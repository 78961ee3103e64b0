"""`dist-prep megatron`."""

from collections.abc import Iterable

from dist_prep.cli import megatron_flags
from dist_prep.cli.encode import encode_report
from dist_prep.cli.flags import Parser, add_ranks

TYPE_CHECKING = False  # importing `typing` would slow `--help`
if TYPE_CHECKING:
    from typing import Any

    from dist_prep.cluster.comm import Communicator

SUMMARY = "encode, with the flags and file names of Megatron's preprocess_data.py"
EXAMPLE = (
    "--input corpus.jsonl --output-prefix out/web --append-eod \\\n"
    "    --tokenizer-type Llama2Tokenizer --tokenizer-model tokenizer.model"
)
PARALLEL = True


def add_flags(parser: Parser) -> None:
    megatron_flags.add_flags(parser)
    add_ranks(parser)


def run(comm: "Communicator", options: "dict[str, Any]") -> Iterable[str]:
    from dist_prep.cli.megatron_settings import translate
    from dist_prep.jobs.encode.run import run_encode

    return encode_report(run_encode(comm, translate(comm, options)), comm.size)
