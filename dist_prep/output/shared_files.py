"""The parallel merge: runs of documents, held by any ranks, become one dataset.

Prefix sums have given each run its place. Rank 0 makes the files at their full size, every rank
writes its own runs, and then the ranks read the result back to checksum it.
"""

import os
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from dist_prep.arrays import DType, as_bytes
from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.cluster.shared import SharedWriter
from dist_prep.columns.documents import Documents, Extent, Per
from dist_prep.datasets import origins
from dist_prep.datasets.manifest import Shard, shard_suffix
from dist_prep.datasets.shard_files import INDEX, TOKENS, ShardFile
from dist_prep.output.work_folder import Workspace
from dist_prep.storage.files import File, Write, remove

MOST_SEQUENCES = 7 << 28  # Megatron numbers sequences with int32; a shard may overshoot this a bit


def needs_shards(size: Extent) -> bool:
    return size.sequences > MOST_SEQUENCES


class Stored(NamedTuple):
    """What a manifest needs to know of the files."""

    shards: list[Shard]
    origins_checksum: str = ""  # of PREFIX.src, which whole shards do without


@dataclass(frozen=True)
class Run:
    """Neighbouring documents. `read` may be called more than once, until `release` is."""

    start: Extent
    size: Extent
    read: Callable[[], Iterable[Documents]]
    release: Callable[[], None] = lambda: None

    def batches(self) -> Iterator[tuple[Extent, Documents]]:
        at = self.start
        for batch in self.read():
            yield at, batch
            at = at.plus(batch.extent)
        if at != self.start.plus(self.size):
            raise RuntimeError(f"a run of {self.size} from {self.start} ended at {at}")


class EarlyTokens:
    """The first tokens of a dataset of one shard, which are written while the rest is still made.

    Their places in `.bin` depend on no later document, as those in `.idx` do.
    """

    def __init__(
        self,
        work: Workspace,
        writer: SharedWriter,
        prefix: str,
        runs: list[Run],
        size: Extent,
        dtype: DType,
    ) -> None:
        """Collective."""
        self._writer, self._path = writer, TOKENS.path(work.staged(prefix))
        self.prefix, self._has_own_folder = prefix, os.path.dirname(self._path) != work.stage
        self.unwritten: Iterator[Write] = (
            (self._path, at.tokens * dtype.itemsize, batch["tokens"])
            for run in runs
            for at, batch in run.batches()
        )
        on_root(work.comm, "merge", partial(_create, self._path, TOKENS.size(size, dtype)))

    def write_more(self, size: int) -> int:
        """About so many bytes, with no other rank. Returns how many it wrote."""
        written = 0
        while written < size and (piece := next(self.unwritten, None)):
            self._writer.write_own([piece])
            written += len(as_bytes(piece[2]))
        return written

    def give_up(self, comm: Communicator) -> None:
        """Collective."""
        self._writer.forget(self._path)
        on_root(comm, "merge", self._remove)

    def _remove(self) -> None:
        remove(self._path)
        if self._has_own_folder:
            with suppress(OSError):  # it may hold the partition's other datasets still
                os.rmdir(os.path.dirname(self._path))


def _create(path: str, size: int) -> None:
    """What the file holds already stays."""
    with File(path, "create") as file:
        file.resize(size)


def _shard_edges(
    phase: Phase, runs: Iterable[Run], total: Extent, shard_tokens: int
) -> list[Extent]:
    """A shard ends with each document that reaches a multiple of a limit."""
    comm, limits, cuts = phase.comm, np.array([MOST_SEQUENCES, shard_tokens]), []
    limited = slice(Per.SEQUENCE, Per.TOKEN + 1)
    with phase:
        for run in runs:
            first, end = run.start[limited], run.start.plus(run.size)[limited]
            if (first // limits == end // limits).all():
                continue
            for at, batch in run.batches():
                bounds = np.stack(batch.bounds(), axis=1) + at
                reaches = np.diff(bounds[:, limited] // limits, axis=0).any(axis=1)
                cuts += [Extent(*each) for each in bounds[1:][reaches].tolist()]
                phase.tick()
    inner = sorted(cut for some in comm.gather(cuts) for cut in some if cut.tokens < total.tokens)
    return [Extent(), *comm.broadcast(inner), total]


@dataclass(frozen=True)
class _Layout:
    """The staged files of one dataset."""

    prefix: str
    dtype: DType
    bounds: list[Extent]  # the edges of the shards
    suffixes: list[str]
    files: Sequence[ShardFile]

    @cached_property
    def shards(self) -> dict[str, Extent]:
        sizes = (stop.minus(start) for start, stop in pairwise(self.bounds))
        return {self.prefix + name: size for name, size in zip(self.suffixes, sizes, strict=True)}

    @cached_property
    def regions(self) -> list[origins.Region]:
        return origins.regions(self.prefix + ".src", self.shards, self.dtype, self.files)

    @property
    def blocks(self) -> int:
        return origins.listed_blocks(self.regions)

    def create(self) -> None:
        """Make every file at its full size."""
        sizes = {region.path: region.size for region in self.regions}
        sizes[self.prefix + ".src"] = origins.checksum_place(self.bounds[-1].documents, self.blocks)
        for path, size in sizes.items():
            _create(path, size)

    def headers(self) -> Iterator[Write]:
        for shard, size in self.shards.items():
            yield from ((file.path(shard), 0, file.header(size, self.dtype)) for file in self.files)

    def pieces(self, at: Extent, batch: Documents) -> Iterator[Write]:
        """The writes that put `batch` at `at`."""
        yield origins.origin_piece(self.prefix + ".src", at.documents, batch)
        first = at.documents
        while at.documents < first + len(batch):
            n = bisect_right(self.bounds, at.documents, key=lambda edge: edge.documents) - 1
            start = at.documents - first
            stop = min(self.bounds[n + 1].documents - first, len(batch))
            some = batch if stop - start == len(batch) else batch.take(np.arange(start, stop))
            shard, inside = self.prefix + self.suffixes[n], at.minus(self.bounds[n])
            for file in self.files:
                for offset, data in file.pieces(self.shards[shard], self.dtype, inside, some):
                    yield file.path(shard), offset, data
            at = at.plus(some.extent)

    def stored(self, checksums: list[int]) -> Stored:
        named: list[dict[str, Any]] = [{} for _ in self.suffixes]
        for region, checksum in zip(self.regions, checksums, strict=True):
            if region.file:
                named[region.shard][f"{region.file.name}_checksum"] = f"{checksum:016x}"
            else:
                of_origins = f"{checksum:016x}"
        sizes = list(self.shards.values())
        shards = [
            Shard(name, **sizes[n]._asdict(), **named[n]) for n, name in enumerate(self.suffixes)
        ]
        return Stored(shards, of_origins)


def _checksums(
    phase: Phase, layout: _Layout, blocks: range, writer: SharedWriter, sums: list[int]
) -> Iterator[Write]:
    """Read some blocks back, add their checksums to their regions' `sums`, and give the writes."""
    source, documents = layout.prefix + ".src", layout.bounds[-1].documents
    if phase.comm.rank == 0:
        yield source, 0, origins.header(documents, layout.blocks)
    for first in blocks[::4096]:
        found, some = [], range(first, min(first + 4096, blocks.stop))
        for region, block, data in origins.read_blocks(layout.regions, some):
            found.append(origins.checksum(data, block))
            sums[region] += found[-1]
            writer.read_back(layout.regions[region].path, layout.regions[region].offset, data)
            phase.tick()
        if listed := found[: max(layout.blocks - first, 0)]:
            yield source, origins.checksum_place(documents, first), np.array(listed, "<u8")


@contextmanager
def merging(work: Workspace) -> Iterator[SharedWriter]:
    """A writer for some merges. Only at the end does it wait for the disk. Collective."""
    writer = SharedWriter(serial=work.serial)
    yield writer
    writer.finish(Phase(work.comm, "merge"))


def merge_runs(
    work: Workspace,
    writer: SharedWriter,
    prefix: str,
    runs: Callable[[], Iterable[Run]],
    total: Extent,
    dtype: DType,
    shard_size: int | None,
    files: Sequence[ShardFile] = (TOKENS, INDEX),
    early_tokens: EarlyTokens | None = None,
) -> Stored:
    """Stage the pairs and the `.src`. Collective.

    The runs give the documents that `early_tokens` covers without their tokens.
    """
    comm, bounds = work.comm, [Extent(), total]
    phase = Phase(comm, "merge", total.tokens * dtype.itemsize)
    if shard_size or needs_shards(total):
        shard_tokens = max(shard_size // dtype.itemsize, 1) if shard_size else 1 << 62
        bounds = _shard_edges(phase, runs(), total, shard_tokens)
    sharded = shard_size or len(bounds) > 2
    suffixes = [shard_suffix(n) if sharded else "" for n in range(len(bounds) - 1)]
    layout = _Layout(work.staged(prefix), dtype, bounds, suffixes, files)

    def pieces() -> Iterator[Write]:
        yield from layout.headers() if comm.rank == 0 else ()
        yield from early_tokens.unwritten if early_tokens else ()
        for run in runs():
            for at, batch in run.batches():
                yield from layout.pieces(at, batch)
                phase.tick(batch.extent.tokens * dtype.itemsize)
            run.release()

    on_root(comm, "merge", layout.create)
    writer.write(phase, pieces(), caller_reads=True)
    sums = [0] * len(layout.regions)
    blocks = layout.regions[-1].blocks.stop
    mine = range(0 if comm.rank else blocks) if work.serial else comm.share(blocks)
    # This goes on while the disk catches up.
    writer.write(phase, _checksums(phase, layout, mine, writer, sums))
    return layout.stored(comm.add_up(sums))
