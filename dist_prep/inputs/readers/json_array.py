"""A JSON array of records, of any size. A record's line is its place in the array, from 1."""

import shlex
from collections.abc import Iterator

import numpy as np

from dist_prep.errors import InputError
from dist_prep.inputs.json_structure import Structure
from dist_prep.inputs.readers import Reading
from dist_prep.inputs.readers.converting import Converted


def convert(blocks: Iterator[bytes], path: str, reading: Reading) -> Iterator[Converted]:
    """The array's commas become the only newlines, and its brackets become spaces."""
    structure, line = Structure(), 1

    def refuse(more: int, cause: str) -> InputError:
        return InputError(
            f"{path}:{line + more}: {cause}, so the array's later records cannot be told apart. "
            f"Mend it; `jq length {shlex.quote(path)}` gives the place in the file."
        )

    for block in blocks:
        depth, data = structure.depth, np.frombuffer(block, np.uint8).copy()
        places, depths, broken = structure.scan(block)
        marks = data[places]
        opens = places[(depths == 1) & (marks == ord("["))]
        closes = places[depths <= 0]
        ends = places[(depths <= 0) | ((depths == 1) & (marks == ord(",")))]
        if len(broken):
            raise refuse(int(ends.searchsorted(broken[0])), "a string is not closed on its line")
        gap_starts = (closes + 1).tolist()
        if depth == 0:
            gap_starts.insert(0, 0)
        outside = zip(gap_starts, [*opens, len(block)], strict=False)
        if (data[closes] != ord("]")).any() or any(block[a:b].strip() for a, b in outside):
            raise refuse(
                int(ends.searchsorted(closes[0])) if len(closes) else 0, "its brackets do not match"
            )
        data[data == ord("\n")], data[opens], data[ends] = ord(" "), ord(" "), ord("\n")
        yield data.tobytes()
        line += len(ends)
    if structure.depth:
        raise EOFError("the array is not closed")
