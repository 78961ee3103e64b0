"""Cutting each input into chunks, and dealing these to ranks.

An input's chunks depend on that input alone, so finished ones outlive a change to any other. A
compressed file is cut by decompressed offset. That size is unknown, so it gets more chunks than it
is likely to need: those past its end are empty, and the last takes whatever remains.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.phase import Tick
from dist_prep.cluster.sharing import Tasks
from dist_prep.columns.ragged import edges
from dist_prep.inputs.batch import Batch
from dist_prep.inputs.catalog import Catalog
from dist_prep.inputs.readers import NO_LIMIT, Reader, Reading

SMALLEST, USUAL, LARGE = 1 << 16, 1 << 20, 1 << 22  # bytes of text in a chunk
_FEW, _MANY = 24, 256  # chunks grow once an input has _FEW; for shards, past USUAL at _MANY
_MOST, _MOST_STREAMED = 1 << 17, 1 << 12  # and then as they must, to stay within these counts
_FILE_COST = 1 << 14  # opening a file takes about as long as encoding this much
_PASSING_OVER = 4  # reading past a compressed file's text is this much quicker than encoding it
_SPARE = 3  # a compressed file gets chunks for this many times its likely text


@dataclass(frozen=True)
class Chunks:
    """One entry per input in each array. The chunks are numbered through all the inputs."""

    sizes: Array  # bytes on disk
    steps: Array  # bytes of text in each of its chunks
    counts: Array
    weights: Array  # the likely work
    streamed: Array

    @cached_property
    def firsts(self) -> Array:
        return edges(self.counts)

    def __len__(self) -> int:
        return int(self.firsts[-1])

    @property
    def everything(self) -> Array:
        return np.array([[0, len(self)]])

    def input_of(self, chunks: Array) -> Array:
        return np.asarray(np.searchsorted(self.firsts, chunks, "right") - 1)

    def per_input(self, runs: Array) -> Array:
        """How many of each input's chunks lie in `runs`, which has rising rows of (start, stop)."""
        if not len(runs):
            return np.zeros_like(self.counts)
        at = np.maximum(np.searchsorted(runs[:, 0], self.firsts, "right") - 1, 0)
        inside = np.clip(self.firsts, runs[at, 0], runs[at, 1]) - runs[at, 0]
        return np.asarray(np.diff(edges(runs[:, 1] - runs[:, 0])[at] + inside))

    def size_of(self, runs: Array) -> int:
        """About the bytes on disk of the chunks in `runs`."""
        return int((self.sizes * (self.per_input(runs) / self.counts)).sum())

    def as_tasks(self, chunks: Array) -> Tasks:
        """A compressed file's spare chunks weigh nothing, and its chunks cost a run-up."""
        files = self.input_of(chunks)
        pieces, steps, weights = chunks - self.firsts[files], self.steps[files], self.weights[files]
        before, streamed = np.minimum(pieces * steps, weights), self.streamed[files]
        return Tasks(
            chunks,
            np.where(streamed, np.minimum(weights - before, steps), weights // self.counts[files]),
            np.where(streamed, before // _PASSING_OVER, 0),
        )

    def shard_edges(self, size: int) -> Array:
        """The edges of runs of chunks that hold about `size` bytes on disk each.

        A compressed file is cut only if it is large, since each piece decompresses all before it.
        """
        starts = edges(self.sizes)
        marks = np.arange(0, starts[-1], size)
        files = np.searchsorted(starts, marks, "right") - 1
        sizes, inside = self.sizes[files], marks - starts[files]
        expansions = (self.weights[files] - _FILE_COST) // sizes
        pieces = -(-inside * expansions // self.steps[files])
        pieces[self.streamed[files] & (sizes <= 2 * size) & (inside > 0)] = _MOST
        cuts = self.firsts[files] + np.minimum(pieces, self.counts[files])
        return np.unique([0, *cuts[1:], len(self)])

    def deal(self, runs: Array, rank: int, ranks: int, busy: Array | int = 0) -> Array:
        """One rank's even share of the chunks in `runs`.

        Ranks get neighbouring chunks, so that each file has few readers. The ranks that share a
        compressed file all decompress it, so they take its chunks in turn and all stay busy.
        `busy` is the weight of each rank's other work, for which it gets up to half its share less.
        """
        left = self.per_input(runs)
        before = edges(left)
        bounds = np.append(0, np.cumsum(self.weights * (left / self.counts)))
        even = max(bounds[-1], 1) / ranks
        spared = np.minimum(np.zeros(ranks) + busy, even / 2)
        cuts = np.append(0, np.cumsum(even + spared.mean() - spared))
        cuts[-1] = np.inf
        near = np.flatnonzero((bounds[:-1] <= cuts[rank + 1]) & (bounds[1:] >= cuts[rank]))
        files = np.repeat(near, left[near])
        turns = np.arange(len(files)) - np.repeat(edges(left[near])[:-1], left[near])
        widths = bounds[files + 1] - bounds[files]
        spread = (turns + 0.5) * 0.6180339887498949 % 1  # even over any prefix
        spread[widths < even / 32] = 0.5  # not worth decompressing twice
        places = np.where(self.streamed[files], spread, (turns + 0.5) / left[files])
        owners = np.searchsorted(cuts, bounds[files] + places * widths, "right") - 1
        mine, passed = (before[files] + turns)[owners == rank], edges(runs[:, 1] - runs[:, 0])
        run = np.searchsorted(passed, mine, "right") - 1
        return np.asarray(runs[run, 0] + mine - passed[run])


def split_runs(runs: Array, edge: int) -> tuple[Array, Array]:
    """The parts of some runs of chunks that lie before a chunk, and those from it on."""
    before, after = np.minimum(runs, edge), np.maximum(runs, edge)
    return before[before[:, 0] < before[:, 1]], after[after[:, 0] < after[:, 1]]


def cut_chunks(
    sizes: Array, expansions: Array, streamed: Array, largest: int | None = None
) -> Chunks:
    """A chunk stands for at most about `largest` bytes on disk."""
    texts = sizes * expansions
    extents = texts * np.where(streamed & (expansions > 1), _SPARE, 1)
    steps = np.clip(texts // _FEW, SMALLEST, LARGE)
    if largest:  # stored shards end where these chunks do, so this rule must stay
        steps = np.maximum(np.minimum(steps, USUAL), np.minimum(texts // _MANY, LARGE))
        steps = np.minimum(steps, largest * expansions)
    steps = np.maximum(steps, -(-extents // np.where(streamed, _MOST_STREAMED, _MOST)))
    counts = np.where(texts > steps, -(-extents // steps), 1)
    return Chunks(sizes, steps, counts, texts + _FILE_COST, streamed)


def chunks_of(catalog: Catalog, sizes: Array, largest: int | None = None) -> Chunks:
    """The chunks of the first inputs, of which `sizes` bytes are to be read."""
    some = slice(len(sizes))
    return cut_chunks(sizes, catalog.expansions[some], catalog.accessed_by("stream")[some], largest)


class ChunkReader:
    """Reads chunks. In rising order, those of one input share one open reader."""

    def __init__(
        self, catalog: Catalog, chunks: Chunks, reading: Reading, limits: Mapping[int, int]
    ) -> None:
        self._catalog, self._chunks, self._reading, self._limits = catalog, chunks, reading, limits
        self._reader: Reader | None = None
        self._expected = 0
        self._last_read = -1

    def _expect_after(self, number: int) -> None:
        """Have the starts of the next inputs on their way."""
        sizes = self._chunks.sizes[number + 1 : number + 17]
        stop = number + 1 + int(np.searchsorted(edges(sizes)[:-1], 2 * LARGE))
        for later in range(max(self._expected, number + 1), stop):
            self._catalog[later].open().expect()
        self._expected = stop

    def _locate(self, chunk: int) -> tuple[Reader, int, int]:
        """The reader of a chunk's input, the chunk's place in that input, and their number."""
        chunks = self._chunks
        number = int(chunks.firsts.searchsorted(chunk, "right")) - 1
        if self._reader is None or self._reader.item.number != number:
            limit = self._limits.get(number, NO_LIMIT)
            self._reader = self._reading.open(self._catalog[number], limit)
        return self._reader, chunk - int(chunks.firsts[number]), int(chunks.counts[number])

    def checksum(self, chunk: int, tick: Tick) -> int:
        """The chunk's share of its input's checksum."""
        reader, piece, pieces = self._locate(chunk)
        return reader.checksum(piece, pieces, int(self._chunks.steps[reader.item.number]), tick)

    def read(self, chunk: int, tick: Tick) -> Iterator[Batch]:
        if chunk <= self._last_read:  # taken over from another rank
            self._reader = None
        self._last_read = chunk
        reader, piece, pieces = self._locate(chunk)
        chunks, number = self._chunks, reader.item.number
        if self._catalog.remote and (chunks.streamed[number] or pieces - piece <= 4):
            self._expect_after(number)
        for batch in reader.piece(piece, pieces, int(chunks.steps[number]), tick):
            yield batch
            tick(batch.cost)
        tick(0)
