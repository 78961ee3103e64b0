"""Cutting the inputs into chunks, from their sizes and kinds alone, and dealing these to ranks.

A chunk is one piece of a large input, or a run of whole small ones. A compressed file's pieces
are cut by decompressed offset. That size is unknown, so it gets more pieces than it is likely to
need: those past its end are empty, and the last takes whatever remains.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import xxhash

from dist_prep.cluster.comm import Array, Communicator
from dist_prep.cluster.phase import Phase, Tick
from dist_prep.formats.ragged import edges
from dist_prep.inputs.batch import NO_LIMIT, Batch
from dist_prep.inputs.catalog import Catalog, Input, Kind
from dist_prep.inputs.indexing import open_index
from dist_prep.inputs.plain import PlainReader
from dist_prep.inputs.stream import StreamReader, opening_ratio
from dist_prep.inputs.table import TableReader

SMALLEST, USUAL = 1 << 16, 1 << 22  # bytes of text in a chunk
FEW, MOST = 384, 1 << 17  # chunks shrink until there are FEW, and grow to stay near MOST
_FILE_COST = 1 << 14  # opening a file takes about as long as encoding this much
_COMPRESSED = np.array([kind in (Kind.GZIP, Kind.ZSTD, Kind.XZ, Kind.BZIP2) for kind in Kind])
# By kind, the bytes of text that a byte on disk likely holds.
_LIKELY = np.where(_COMPRESSED, 4, [3 if kind is Kind.PARQUET else 1 for kind in Kind])
_SPARE = 3  # a compressed file gets pieces for this many times its likely text
_STREAM = np.array([kind.is_stream for kind in Kind])


@dataclass(frozen=True)
class Plan:
    """One entry per chunk in each array."""

    step: int
    first: Array  # the inputs from `first` up to `stop`
    stop: Array
    piece: Array
    pieces: Array
    weight: Array  # the likely work
    cost: Array  # bytes on disk
    streamed: Array

    def __len__(self) -> int:
        return len(self.first)

    def digest(self) -> str:
        return xxhash.xxh3_64_hexdigest(np.concatenate([[self.step], self.first, self.pieces]).data)

    def deal(self, wanted: Array, ranks: int) -> Array:
        """A rank for each chunk number in `wanted`, with even weights.

        Ranks get neighbouring chunks, so that each file has few readers. The ranks that share a
        compressed file all decompress it, so they take its pieces in turn and all stay busy.
        """
        bounds = edges(self.weight[wanted]).astype(np.float64)
        places = (bounds[:-1] + bounds[1:]) / 2
        streamed = np.flatnonzero(self.streamed[wanted])
        files = self.first[wanted]
        start = np.searchsorted(files, files[streamed], "left")
        stop = np.searchsorted(files, files[streamed], "right")
        spread = (streamed - start + 0.5) * 0.6180339887498949 % 1  # even over any prefix
        places[streamed] = bounds[start] + spread * (bounds[stop] - bounds[start])
        return np.minimum(places * ranks / max(bounds[-1], 1), ranks - 1).astype(np.int64)


def plan_for(comm: Communicator, catalog: Catalog, sizes: Array) -> Plan:
    """Plan for the first inputs, after a look at how well the larger ones compress. Collective."""
    kinds, ratios = catalog.kinds[: len(sizes)], np.zeros(len(sizes), np.int64)
    large = np.flatnonzero(_COMPRESSED[kinds] & (sizes >= sizes.sum() // (8 * FEW)))
    with Phase(comm, "list") as phase:
        for number in large[comm.rank :: comm.size].tolist():
            ratios[number] = opening_ratio(catalog[number])
            phase.tick()
    ratios[large] = comm.reduce(ratios[large])
    return plan_chunks(sizes, kinds, ratios)


def plan_chunks(sizes: Array, kinds: Array, ratios: Array | int = 0) -> Plan:
    texts = sizes * np.maximum(_LIKELY[kinds], ratios)
    weights, extents = texts + _FILE_COST, texts * np.where(_COMPRESSED[kinds], _SPARE, 1)
    step = max(min(max(int(weights.sum()) // FEW, SMALLEST), USUAL), int(extents.sum()) // MOST)
    pieces = np.where(weights > step, np.maximum(-(-extents // step), 1), 1)
    slot, large = edges(weights)[:-1] // step, weights > step
    leads = np.flatnonzero(np.append(True, large[1:] | large[:-1] | (slot[1:] != slot[:-1])))
    counts = pieces[leads]

    def per_chunk(values: Array) -> Array:
        return np.repeat(values, counts)

    return Plan(
        step,
        first=per_chunk(leads),
        stop=per_chunk(np.append(leads[1:], len(sizes))),
        piece=np.arange(counts.sum()) - per_chunk(edges(counts)[:-1]),
        pieces=per_chunk(counts),
        weight=per_chunk(np.add.reduceat(weights, leads) // counts + 1),
        cost=per_chunk(np.add.reduceat(sizes, leads) // counts),
        streamed=per_chunk(_STREAM[kinds[leads]] & (counts > 1)),
    )


class Reader(Protocol):
    item: Input

    def piece(self, piece: int, pieces: int, step: int, tick: Tick) -> Iterator[Batch]:
        """One of the input's pieces. `tick` is called while the reader passes over others."""

    def near(self, lines: Sequence[int], tick: Tick) -> Iterator[Batch]:
        """Batches that hold the records at these rising lines, and perhaps others."""

    def count(self) -> Iterator[tuple[int, int]]:
        """Count the records, in steps of (records, bytes on disk)."""


@dataclass(frozen=True)
class Reading:
    """How to read records."""

    keys: tuple[str, ...]
    max_record: int
    index_dir: str | None

    def open(self, item: Input, limit: int = NO_LIMIT) -> Reader:
        """A reader that stops before record `limit`."""
        if item.kind.is_table:
            return TableReader(item, self.keys, self.max_record, limit)
        if item.kind.is_stream:
            return StreamReader(item, self.max_record, limit)
        return PlainReader(item, open_index(item, self.index_dir), self.max_record, limit)


class ChunkReader:
    """Reads chunks. In rising order, the pieces of one input share one open reader."""

    def __init__(
        self, catalog: Catalog, plan: Plan, reading: Reading, limits: Mapping[int, int]
    ) -> None:
        self._catalog, self.plan, self._reading, self._limits = catalog, plan, reading, limits
        self._reader: Reader | None = None

    def read(self, chunk: int, tick: Tick) -> Iterator[Batch]:
        plan = self.plan
        piece, pieces = int(plan.piece[chunk]), int(plan.pieces[chunk])
        for number in range(plan.first[chunk], plan.stop[chunk]):
            if self._reader is None or self._reader.item.number != number:
                limit = self._limits.get(number, NO_LIMIT)
                self._reader = self._reading.open(self._catalog[number], limit)
            yield from self._reader.piece(piece, pieces, plan.step, tick)
            tick(0)
