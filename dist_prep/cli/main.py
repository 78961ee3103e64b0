"""The entry point. It imports next to nothing until the arguments are parsed."""

import gc
import os
import sys

from dist_prep.cli.parser import build_parser

_ONE_THREAD = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def main() -> None:
    args = build_parser().parse_args()
    for name in _ONE_THREAD:  # NumPy would start a thread per core, on every rank
        os.environ.setdefault(name, "1")
    gc.disable()  # imports and jobs make many objects and few cycles; `run` turns it on again
    from dist_prep.cli.run import run

    code = run(args)
    gc.freeze()  # or the exit spends a tenth of a second looking for garbage
    sys.exit(code)
