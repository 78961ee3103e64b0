"""Passes over all ranks' documents that name records to drop, each with its reason and its match.

A pass spills its verdicts to a file on the rank that holds the documents. `Finished` then leaves
those documents out as it reads them, and lists them among the skipped records.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from dist_prep.arrays import Array
from dist_prep.inputs.faults import Reason
from dist_prep.output.skip_list import Skip
from dist_prep.storage.files import File

VERDICT = np.dtype(
    [
        ("place", "<i8"),  # among its chunk's documents
        ("line", "<i8"),
        ("size", "<i4", (2,)),  # its sequences and tokens
        ("match_input", "<i8"),
        ("match_line", "<i8"),
    ]
)
_AT_ONCE = 4096


@dataclass(frozen=True)
class Verdicts:
    """Those on one rank's documents of one target."""

    reason: Reason
    cause: Callable[[int, int], str]  # from the match's input and line
    file: File
    edges: Array  # of this rank's chunks, among the verdicts in the file

    def of(self, at: int) -> Array:
        start, stop = (VERDICT.itemsize * self.edges[at : at + 2]).tolist()
        return self.file.read_array(start, stop - start, np.uint8).view(VERDICT)

    def skips(self, at: int, lines_before: int) -> Iterator[Skip]:
        """With lines that count from the chunk's start."""
        verdicts = self.of(at)
        for start in range(0, len(verdicts), _AT_ONCE):
            some = verdicts[start : start + _AT_ONCE]
            causes = map(self.cause, some["match_input"].tolist(), some["match_line"].tolist())
            yield from zip(
                (some["line"] - lines_before).tolist(), repeat(self.reason.label), causes
            )
