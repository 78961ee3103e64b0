"""From the chunks in parts to staged datasets: in input order, or through the shuffle engine."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from dist_prep.cluster.comm import Array
from dist_prep.cluster.files import write_file
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.cluster.shared import Piece, write_shared
from dist_prep.formats import items, part
from dist_prep.formats.documents import FACTS, Documents, Extent
from dist_prep.formats.manifest import Counts, Shard
from dist_prep.formats.megatron import DType
from dist_prep.formats.ragged import edges
from dist_prep.inputs.batch import REASONS
from dist_prep.jobs import outputs
from dist_prep.jobs.assemble import Run, assemble
from dist_prep.jobs.parts import Parts
from dist_prep.jobs.reorder import Bucket, reorder
from dist_prep.jobs.selection import Selection
from dist_prep.jobs.settings import EncodeSettings
from dist_prep.jobs.tokenize import (
    RECORDS,
    REPAIRED,
    SKIP_BYTES,
    SKIPPED,
    SKIPS,
    STREAMS,
    extent_columns,
)
from dist_prep.jobs.workspace import Workspace

log = logging.getLogger(__name__)
Stored = tuple[Extent, Counts, list[Shard], str]


@dataclass(frozen=True)
class Collect:
    work: Workspace
    settings: EncodeSettings
    parts: Parts
    selection: Selection
    dtype: DType

    def key(self, number: int, key: str, tally: Array) -> dict[int, Stored]:
        """Stage one key's files. `tally` has a row per chunk; the result, per split. Collective."""
        work, sums, stored = self.work, tally.sum(axis=0).tolist(), {}
        skipped = {reason: n for reason, n in zip(REASONS, sums[SKIPPED:], strict=True) if n}
        for split, prefix in enumerate(self.settings.splits(key)):
            total = Extent(*sums[extent_columns(split)])
            if not total.tokens:  # Megatron cannot open an empty pair
                if work.comm.rank == 0:
                    log.warning("--holdout took no document, so %s is not written", prefix)
                continue
            stream, buckets = STREAMS * number + split, list[Bucket]()
            runs: Callable[[], Iterable[Run]]
            if self.selection.order is None:
                runs = partial(self._chunk_runs, stream, tally[:, extent_columns(split)])
            else:
                buckets = self._shuffle(stream, total)
                runs = self._bucket_runs(buckets).copy
            files = assemble(work, prefix, runs, total, self.dtype, self.settings.shard_size)
            with Phase(work.comm, "merge"):
                for bucket in buckets:
                    bucket.discard()
            elsewhere = sums[RECORDS] - total.documents - sum(skipped.values())
            stored[split] = total, Counts(sums[RECORDS], elsewhere, skipped, sums[REPAIRED]), *files
        if sums[SKIP_BYTES]:
            path = work.staged(self.settings.prefixes[key] + outputs.SKIPPED)
            on_root(work.comm, "merge", partial(write_file, path))
            pieces = self._skip_list(STREAMS * number + SKIPS, tally[:, SKIP_BYTES], path)
            write_shared(Phase(work.comm, "merge"), pieces, serial=work.serial)
        return stored

    def _read(self, chunk: int, stream: int) -> Iterator[Documents]:
        return (part.unpack(payload, self.dtype) for payload in self.parts.read(chunk, stream))

    def _chunk_runs(self, stream: int, extents: Array) -> Iterator[Run]:
        starts = edges(extents)
        for chunk in self.parts.held.tolist():
            start, size = Extent(*starts[chunk].tolist()), Extent(*extents[chunk].tolist())
            yield Run(start, size, partial(self._read, chunk, stream))

    def _shuffle(self, stream: int, total: Extent) -> list[Bucket]:
        phase = Phase(self.work.comm, "shuffle", total.tokens * self.dtype.itemsize)

        def source() -> Iterator[items.Items]:
            for chunk in self.parts.held.tolist():
                for batch in self._read(chunk, stream):
                    yield items.from_documents(batch)
                    phase.tick(batch.tokens.nbytes)

        per_document = items.ITEM_COST + FACTS.itemsize
        return reorder(
            phase,
            source(),
            positions=self.selection.taken,
            cost=phase.total + 4 * total.sequences + per_document * total.documents,
            memory=self.settings.memory,
            folder=self.work.spill_folder(),
            measure=lambda some: int(items.document_facts(some)["sequences"].sum()),
        )

    def _bucket_runs(self, buckets: list[Bucket]) -> list[Run]:
        def read(bucket: Bucket) -> Iterator[Documents]:
            return (items.to_documents(some, self.dtype) for some in bucket.read())

        runs, at = [], Extent()
        for bucket in buckets:
            size = bucket.size - FACTS.itemsize * bucket.count - 4 * bucket.measured
            extent = Extent(bucket.count, bucket.measured, size // self.dtype.itemsize)
            runs.append(Run(at, extent, partial(read, bucket)))
            at = at.plus(extent)
        before = Extent(*self.work.comm.exclusive_sum(at).tolist())
        return [Run(run.start.plus(before), run.size, run.read) for run in runs]

    def _skip_list(self, stream: int, sizes: Array, path: str) -> Iterator[Piece]:
        starts, held = edges(sizes), self.parts.held
        for chunk in held[sizes[held] > 0].tolist():
            at = int(starts[chunk])
            for payload in self.parts.read(chunk, stream):
                yield path, at, payload
                at += len(payload)
