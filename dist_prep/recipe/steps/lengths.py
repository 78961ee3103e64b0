"""`--min-length` and `--max-length`: drop documents by their count of tokens, as stored."""

import numpy as np

from dist_prep.columns.documents import Documents, Per
from dist_prep.errors import UsageError
from dist_prep.inputs.faults import Reason
from dist_prep.options import Options
from dist_prep.recipe.steps import DocumentStep, Drops

TOO_SHORT = Reason("too_short", flag="--min-length")
TOO_LONG = Reason("too_long", flag="--max-length")


class Lengths(DocumentStep):
    reasons = (TOO_SHORT, TOO_LONG)

    def __init__(self, options: Options) -> None:
        self._least = options.min_length or 0
        self._most = options.max_length or np.inf
        if self._least > self._most:
            raise UsageError(
                f"--min-length {self._least} is above --max-length {self._most}, so no document "
                "could be kept. Swap them."
            )

    def sift(self, documents: Documents) -> Drops:
        lengths = np.diff(documents.bounds()[Per.TOKEN])
        return Drops({TOO_SHORT: lengths < self._least, TOO_LONG: lengths > self._most})


STEP = Lengths
