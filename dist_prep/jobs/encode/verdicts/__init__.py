"""The search over all ranks' documents that names the copies to drop, each with its match.

The verdicts wait in a file on the rank that holds the documents. `Finished` then leaves those
documents out as it reads them, and lists them among the skipped records.

A document is known by its *order*, a number that rises with its input and line. The inputs of
earlier datasets count back from -1, so their documents come first.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from dist_prep.arrays import Array
from dist_prep.columns.documents import Extent
from dist_prep.output.skip_list import Skip
from dist_prep.storage.files import File

LINE_BITS = 40  # of an order
# A document that may be dropped. Its size is its extent, but for the count of documents.
DOCUMENT = [("place", "<i8"), ("order", "<i8"), ("size", "<i4", (len(Extent()) - 1,))]
VERDICT = np.dtype(
    [*DOCUMENT, ("match", "<i8"), ("percent", "u1")]
)  # an order, and how alike they are
SAME_TEXT = 255  # stands for the percentage of an exact copy
_AT_ONCE = 4096


def order_of(inputs: Array, lines: Array) -> Array:
    return np.asarray(inputs.astype(np.int64) << LINE_BITS | lines.astype(np.int64))


@dataclass(frozen=True)
class Verdicts:
    """Those on one rank's documents of one target. Places count from a chunk's start."""

    entry_end: Callable[[int, int], str]  # from the match and the percentage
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
            lines = some["order"] % (1 << LINE_BITS) - lines_before
            ends = map(self.entry_end, some["match"].tolist(), some["percent"].tolist())
            yield from zip(lines.tolist(), ends, strict=True)
