"""The parallel merge: runs of documents, held by any ranks, become one dataset.

Prefix sums have given each run its place. Rank 0 makes the files at their full size, every rank
writes its own runs, and then the ranks read the result back to checksum it.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from dist_prep.cluster.comm import Array
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.cluster.shared import Piece, SharedWriter
from dist_prep.errors import DistPrepError
from dist_prep.formats import megatron, origins
from dist_prep.formats.documents import Documents, Extent
from dist_prep.formats.manifest import Shard, shard_suffix
from dist_prep.formats.megatron import DType
from dist_prep.jobs.workspace import Workspace

MOST_SEQUENCES = 7 << 28  # Megatron numbers sequences with int32; a shard may overshoot this a bit


@dataclass(frozen=True)
class Run:
    """Neighbouring documents. `read` may be called more than once."""

    start: Extent
    size: Extent
    read: Callable[[], Iterable[Documents]]

    def batches(self) -> Iterator[tuple[Extent, Documents]]:
        at = self.start
        for batch in self.read():
            yield at, batch
            at = at.plus(batch.extent)
        if at != self.start.plus(self.size):
            raise RuntimeError(f"a run of {self.size} from {self.start} ended at {at}")


def _shard_edges(
    phase: Phase, runs: Iterable[Run], total: Extent, shard_tokens: int
) -> list[Extent]:
    """A shard ends with each document that reaches a multiple of a limit."""
    comm, limits, cuts = phase.comm, np.array([MOST_SEQUENCES, shard_tokens]), []
    with phase:
        for run in runs:
            if (run.start[1:] // limits == run.start.plus(run.size)[1:] // limits).all():
                continue
            for at, batch in run.batches():
                bounds = np.stack(batch.bounds(), axis=1) + at[1:]
                for last in np.flatnonzero(np.diff(bounds // limits, axis=0).any(axis=1)).tolist():
                    cuts.append(Extent(at.documents + last + 1, *bounds[last + 1].tolist()))
                phase.tick()
    inner = sorted(cut for some in comm.gather(cuts) for cut in some if cut.tokens < total.tokens)
    return [Extent(), *comm.broadcast(inner), total]


def _token_sum(data: Array | memoryview) -> int:
    return int(np.frombuffer(data, np.uint16).sum(dtype=np.uint16))


def assemble(
    work: Workspace,
    prefix: str,
    runs: Callable[[], Iterable[Run]],
    total: Extent,
    dtype: DType,
    shard_size: int | None,
) -> tuple[list[Shard], str]:
    """Stage the pairs and the `.src`. Returns the shards and the origins' checksum. Collective."""
    comm, prefix = work.comm, work.staged(prefix)
    phase = Phase(comm, "merge", total.tokens * dtype.itemsize)
    bounds = [Extent(), total]
    if shard_size or total.sequences > MOST_SEQUENCES:
        shard_tokens = max(shard_size // dtype.itemsize, 1) if shard_size else 1 << 62
        bounds = _shard_edges(phase, runs(), total, shard_tokens)
    sharded = shard_size or len(bounds) > 2
    suffixes = [shard_suffix(n) if sharded else "" for n in range(len(bounds) - 1)]
    sizes = [stop.minus(start) for start, stop in pairwise(bounds)]
    shards = {prefix + suffix: size for suffix, size in zip(suffixes, sizes, strict=True)}
    regions, firsts = origins.regions(prefix, shards, dtype), [edge.documents for edge in bounds]
    blocks, source = regions[-1].blocks.stop, prefix + ".src"
    # Each region's checksum, then the sum of all tokens as written less the sum as read back.
    sums = [0] * (len(regions) + 1)

    def create() -> None:
        for shard, size in shards.items():
            megatron.create_pair(shard, dtype, size)
        origins.create(source, total.documents, blocks)

    def pieces() -> Iterator[Piece]:
        for at, batch in (placed for run in runs() for placed in run.batches()):
            yield origins.origin_piece(source, at.documents, batch.facts)
            sums[-1] += _token_sum(batch.tokens)
            phase.tick(batch.tokens.nbytes)
            first = at.documents
            while at.documents < first + len(batch):
                n = bisect_right(firsts, at.documents) - 1
                start, stop = at.documents - first, min(firsts[n + 1] - first, len(batch))
                some = batch if stop - start == len(batch) else batch.take(np.arange(start, stop))
                shard = prefix + suffixes[n]
                yield from megatron.pair_pieces(shard, sizes[n], at.minus(bounds[n]), some)
                at = at.plus(some.extent)

    def checksums() -> Iterator[Piece]:
        mine = comm.share(blocks) if not work.serial else range(0 if comm.rank else blocks)
        for first in mine[::4096]:
            found = []
            some = range(first, min(first + 4096, mine.stop))
            for region, block, data in origins.read_blocks(regions, some):
                found.append(origins.checksum(data, block))
                sums[region] += found[-1]
                if regions[region].path.endswith(".bin"):
                    sums[-1] -= _token_sum(data)
                phase.tick()
            yield source, origins.checksum_place(total.documents, first), np.array(found, "<u8")

    on_root(comm, "merge", create)
    writer = SharedWriter(phase, serial=work.serial)
    writer.write(pieces())
    writer.write(checksums())  # while the disk catches up
    writer.finish()
    *totals, difference = origins.add_up(comm, sums)
    with phase:
        if difference % (1 << 16):
            raise DistPrepError(
                f"{work.folder}: the tokens read back differ from those written, so this file "
                "system loses writes from several ranks. Run again with --merge serial."
            )
    digests = [f"{value:016x}" for value in totals]
    found = [Shard(suffixes[n], *size, *digests[2 * n : 2 * n + 2]) for n, size in enumerate(sizes)]
    return found, digests[-1]
