"""Beginning the merge before the encoding ends, so that the disk is not left idle until then.

The chunks are encoded in two waves. Once the first is done, the places of its tokens are known.
The ranks copy those into `.bin` between the batches of the second wave.
"""

from dataclasses import dataclass, field

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.shared import SharedWriter
from dist_prep.columns.ragged import edges
from dist_prep.inputs.chunks import Chunks, split_runs
from dist_prep.jobs.encode.chunks.encode_chunks import ChunkEncoding
from dist_prep.jobs.encode.chunks.finished import place_chunks
from dist_prep.jobs.encode.chunks.partition_values import with_partitions
from dist_prep.jobs.encode.prepare.plan import Plan
from dist_prep.jobs.encode.prepare.setup import Setup
from dist_prep.jobs.encode.resume.parts import Parts
from dist_prep.output.shared_files import EarlyTokens
from dist_prep.output.work_folder import Workspace

_PACE = 2  # the first wave is so many times the second; at more, a disk would fall behind
_LEAST_CHUNKS = 4  # for each rank in the second wave


@dataclass(frozen=True)
class EarlyMerge:
    """How far the merge has come when the encoding ends."""

    writer: SharedWriter
    chunks: int = 0  # in the first wave
    tokens_by_target: dict[int, EarlyTokens] = field(
        default_factory=dict
    )  # by their targets' codes


def _first_wave(chunks: Chunks, ranks: int) -> int:
    """Its count of chunks, or 0 if two waves are not worth it."""
    weights = edges(chunks.weights)
    second = weights[-1] / (_PACE + 1)
    edge = int(np.interp(weights[-1] - second, weights, chunks.firsts))
    # More ranks would share each compressed file, and each of them decompresses it.
    splits_files = chunks.weights[chunks.streamed].max(initial=0) > second / ranks
    return 0 if splits_files or len(chunks) - edge < _LEAST_CHUNKS * ranks else edge


def _places_are_known_early(work: Workspace, setup: Setup) -> bool:
    settings, options = setup.settings, setup.settings.options
    moves_documents = settings.exchanges or options.shard_size
    return not (moves_documents or options.dedup or options.max_tokens or work.serial)


def encode_while_merging(
    work: Workspace, setup: Setup, plan: Plan, parts: Parts, missing: Array, writer: SharedWriter
) -> EarlyMerge:
    """Finish the chunks in the runs `missing`; in two waves, if the job allows it. Collective."""
    comm, dtype = work.comm, setup.recipe.dtype
    encoding = ChunkEncoding(work, setup, plan, parts, missing)
    edge = _first_wave(plan.chunks, comm.size) if _places_are_known_early(work, setup) else 0
    if not edge:
        encoding.encode(missing)
        return EarlyMerge(writer)
    first, second = split_runs(missing, edge)
    parts.disk_is_idle = False
    encoding.encode(first)
    with parts.only_before(edge):
        setup = with_partitions(comm, setup, parts)
        done = place_chunks(comm, setup, plan, parts)
    tokens_by_target = {
        target.code: EarlyTokens(work, writer, target.prefix, done.runs(comm, target), size, dtype)
        for target in setup.settings.targets
        if (size := done.totals.sizes[target.number]).tokens
    }
    due = 0  # bytes

    def keep_pace(tokens: int) -> None:
        """One dataset after another, so that few files are open."""
        nonlocal due
        due += _PACE * tokens * dtype.itemsize
        for early_tokens in tokens_by_target.values():
            due -= early_tokens.write_more(due)

    encoding.encode(second, after_batch=keep_pace)
    return EarlyMerge(writer, edge, tokens_by_target)
