"""Items of unequal size, held back to back in one flat array."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from dist_prep import native
from dist_prep.arrays import Array, Bytes, as_bytes

BLANK = b" \t\r"
_SHORT_LINE = 32  # bytes; few files have shorter lines on average


def edges(sizes: ArrayLike) -> Array:
    """Where each item starts, then where the last one ends. Always 64-bit."""
    sizes = np.asarray(sizes)
    result = np.zeros((len(sizes) + 1, *sizes.shape[1:]), np.int64)
    np.add.accumulate(sizes, dtype=np.int64, out=result[1:])
    return result


def ranges(starts: Array, sizes: Array) -> Array:
    """The numbers in each `range(start, start + size)`, joined."""
    bounds = edges(sizes)
    return np.asarray(np.arange(bounds[-1]) + np.repeat(starts - bounds[:-1], sizes))


def distinct(numbers: Array) -> Array:
    """As `np.unique`, which takes a slower way through a hash table."""
    numbers = np.sort(numbers)
    return np.asarray(numbers[np.append(True, numbers[1:] != numbers[:-1])[: len(numbers)]])


def steps(span: range, size: int) -> Iterator[tuple[int, int]]:
    """The start and stop of each of a range's pieces, which have at most `size` numbers."""
    return ((start, min(start + size, span.stop)) for start in span[::size])


def spans_up_to(bounds: Array, size: int) -> Iterator[tuple[int, int]]:
    """Cut items with edges `bounds` into runs of at most `size`, or of one larger item."""
    start = 0
    while start < len(bounds) - 1:
        stop = max(int(np.searchsorted(bounds, bounds[start] + size, "right")) - 1, start + 1)
        yield start, stop
        start = stop


class RisingNumbers:
    """Hands out numbers that come in rising arrays, and reads no further than it must."""

    def __init__(self, arrays: Iterator[Array]) -> None:
        self._arrays, self._held = arrays, np.zeros(0, np.int64)

    def take_below(self, limit: int) -> Array:
        while (self._held[-1:] < limit).all() and (more := next(self._arrays, None)) is not None:
            self._held = np.append(self._held, more)
        taken, self._held = np.split(self._held, [self._held.searchsorted(limit)])
        return taken


def gather(values: Array, starts: Array, sizes: Array, out: Array | None = None) -> Array:
    """The slices `values[start : start + size]`, joined."""
    starts, sizes = starts.astype(np.int64, copy=False), sizes.astype(np.int64, copy=False)
    out = np.empty(sizes.sum(), values.dtype) if out is None else out
    if not native.BUILT:
        slices = zip(starts.tolist(), (starts + sizes).tolist(), strict=True)
        np.concatenate([values[:0], *(values[start:stop] for start, stop in slices)], out=out)
        return out
    if out.itemsize > 1:
        starts, sizes = starts * out.itemsize, sizes * out.itemsize
    native.c.gather(as_bytes(values), starts.ravel(), sizes.ravel(), as_bytes(out))
    return out


class Speller:
    """Puts each token's piece in its place. Its buffer serves one call after another."""

    _USUAL_BYTES = 8  # of a token, with room to spare

    def __init__(self, pieces: Sequence[bytes]) -> None:
        self._data = np.frombuffer(b"".join([*pieces, bytes(16)]), np.uint8)
        self._edges, self._out = edges(list(map(len, pieces))), bytearray()

    def __call__(self, tokens: Array, bounds: Array) -> tuple[bytearray, Array]:
        """The bytes, and where each run of tokens between `bounds` ends in them.

        Raises IndexError for an id that has no piece.
        """
        if len(self._out) < self._USUAL_BYTES * len(tokens):
            self._out = bytearray(self._USUAL_BYTES * len(tokens))
        ends = np.empty(len(bounds) - 1, np.int64)
        fits_the_c = native.BUILT and tokens.dtype in (np.uint16, np.int32)
        if fits_the_c and native.c.spell(
            self._data, self._edges, tokens, tokens.itemsize, bounds, memoryview(self._out), ends
        ):
            return self._out, ends
        sizes = np.diff(self._edges)[tokens]
        return bytearray(gather(self._data, self._edges[tokens], sizes).data), edges(sizes)[
            bounds[1:]
        ]


def find_records(text: Bytes, base: int, at_line_start: bool, out: Array) -> tuple[int, int]:
    """Put `base` + the start of each non-blank line in `out`. Returns (records, newlines).

    A last line that is blank so far counts, because it may go on. Starts for which `out`
    has no room are only counted; `len(text) // 2 + 1` is room for any.
    """
    if native.BUILT:
        return native.c.find_records(text, base, at_line_start, out)
    data = np.frombuffer(text, np.uint8)
    ends = np.append(np.flatnonzero(data == 10), len(data))
    starts = np.append(0, ends[:-1] + 1)
    keep = starts < ends
    keep[0] &= at_line_start
    for line in np.flatnonzero(keep)[data[starts[keep]] <= 32].tolist():
        if line < len(ends) - 1:
            keep[line] = bool(data[starts[line] : ends[line]].tobytes().strip(BLANK))
    found = starts[keep] + base
    out[: len(found)] = found[: len(out)]
    return len(found), len(ends) - 1


def split_lines(text: Bytes) -> tuple[Array, Array, int]:
    """For whole lines: each record's start and zero-based line, and the count of newlines."""
    data = np.frombuffer(text, np.uint8)
    out = np.empty(len(data) // _SHORT_LINE + 1, np.int64)
    count, newlines = find_records(data, 0, True, out)
    if count > len(out):
        find_records(data, 0, True, out := np.empty(count, np.int64))
    unended = len(data) > 0 and bool(data[-1] != 10)
    if unended and count and data[-1] <= 32 and not data[out[count - 1] :].tobytes().strip(BLANK):
        count -= 1
    starts = out[:count].copy()
    if count == newlines + unended:
        return starts, np.arange(count), newlines
    return starts, np.searchsorted(np.flatnonzero(data == 10), starts), newlines
