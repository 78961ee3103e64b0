"""Runs the stages of `encode` in order.

    set up > is it done already? > plan > encode chunks > verdicts > store > publish

Chunks go one of two ways. If a document's shard and fate are known as soon as it is encoded, it is
written straight to that shard. Otherwise it waits in a rank's part until all chunks are done.
"""

import logging
import os
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, cast

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.datasets.funnel import Funnel
from dist_prep.datasets.manifest import Manifest, SkipList
from dist_prep.datasets.members import DIFFERING
from dist_prep.encoders.encoder import EngineDiffers
from dist_prep.errors import InputError, UsageError
from dist_prep.inputs.hub import copy_dataset
from dist_prep.inputs.indexing import with_sound_indexes
from dist_prep.inputs.stdin import copy_stdin
from dist_prep.jobs.encode.chunks.checks import check_earlier_datasets, check_outcome
from dist_prep.jobs.encode.chunks.counts import Totals
from dist_prep.jobs.encode.chunks.encode_chunks import ChunkEncoding
from dist_prep.jobs.encode.chunks.finished import Finished, place_chunks
from dist_prep.jobs.encode.chunks.funnel import FunnelCounter, PlacedNote
from dist_prep.jobs.encode.chunks.indexes import write_indexes
from dist_prep.jobs.encode.chunks.partition_values import with_partitions
from dist_prep.jobs.encode.chunks.token_budget import encode_up_to
from dist_prep.jobs.encode.prepare.appending import for_append
from dist_prep.jobs.encode.prepare.disk_space import disk_needed
from dist_prep.jobs.encode.prepare.plan import Plan, make_plan
from dist_prep.jobs.encode.prepare.same_inputs import from_all_ranks
from dist_prep.jobs.encode.prepare.settings import EncodeSettings
from dist_prep.jobs.encode.prepare.setup import Setup, set_up
from dist_prep.jobs.encode.resume.finished_job import refuse_what_is_in_the_way, written_already
from dist_prep.jobs.encode.resume.finished_shards import DirectShards
from dist_prep.jobs.encode.resume.map_versions import with_map_version
from dist_prep.jobs.encode.resume.note import expect_new_input
from dist_prep.jobs.encode.resume.parts import Parts, discard_parts
from dist_prep.jobs.encode.store.early_merge import EarlyMerge, encode_while_merging
from dist_prep.jobs.encode.store.publish import Encoded, publish_datasets
from dist_prep.jobs.encode.store.store_datasets import store_datasets
from dist_prep.jobs.encode.summary import Summary, summary_of
from dist_prep.jobs.encode.verdicts.copies import without_copies
from dist_prep.output.commit_by_manifest import CommitByManifest, finish_interrupted_commits
from dist_prep.output.life_cycle import records_at, refuse_existing
from dist_prep.output.shared_files import Stored, merging
from dist_prep.output.skip_list import Entries, carried_over, stage_skip_list
from dist_prep.output.work_folder import Workspace
from dist_prep.storage.signed import signed

log = logging.getLogger(__name__)


def run_encode(comm: Communicator, settings: EncodeSettings, setup: Setup | None = None) -> Summary:
    """`setup` is that of the settings, if the caller has made it already. Collective."""
    started, options = time.monotonic(), settings.options
    comm.seconds.clear()
    setup = setup or (None if settings.from_stdin else set_up(comm, settings))
    records = records_at(settings.name, settings.recorded_at)
    with Workspace(comm, settings.output, records, options.scratch, options.merge) as work:
        commit = None
        with Phase(comm, "prepare"):
            if comm.rank == 0:
                finish_interrupted_commits(work)
                if options.shard_input or options.append:
                    commit = CommitByManifest(work, settings.recorded_at)
        setup = setup or _set_up_on_stdin(work, settings)
        if options.append:
            setup = for_append(comm, setup)
        if found := written_already(work, setup):
            on_root(comm, "clean", work.settle_unchanged)
        else:
            on_root(comm, "prepare", partial(refuse_what_is_in_the_way, work, setup))
            check_earlier_datasets(comm, setup)
            setup = with_map_version(work, setup)
        manifests = found or with_sound_indexes(comm, partial(_write, work, setup, commit))
        seconds = {**comm.seconds, "total": time.monotonic() - started}
        discard_parts(work)
    summary = summary_of(setup, manifests, seconds, bool(found)) if comm.rank == 0 else None
    return cast(Summary, comm.broadcast(summary))


def _set_up_on_stdin(work: Workspace, s: EncodeSettings) -> Setup:
    name = "stdin" if s.dataset is None else "dataset"
    copy = os.path.join(work.folder, signed(f"tmp-{work.token}-input"), name)
    with Phase(work.comm, "read") as phase:
        if work.comm.rank == 0:
            if not s.options.overwrite and not s.options.append:
                refuse_existing(work)
            log.info("reading %s; if this run stops, it cannot resume", name)
            os.mkdir(os.path.dirname(copy))
            if s.dataset is None:
                copy_stdin(copy, phase.tick)
            else:
                copy_dataset(s.dataset, copy, phase.tick)
    discard_parts(work)
    return set_up(work.comm, s, copy)


def _write(work: Workspace, setup: Setup, commit: CommitByManifest | None) -> dict[str, Manifest]:
    """Only rank 0 gets the manifests."""
    plan = make_plan(work.comm, setup)
    try:
        encoded = (_directly if setup.settings.direct else _by_parts)(work, setup, plan)
    except EngineDiffers as reason:
        setup.recipe.encoder.use_reference(str(reason))
        return _write(work, setup, commit)
    except (InputError, UsageError):
        expect_new_input(work)
        raise
    manifests = {}
    with Phase(work.comm, "publish"):
        if work.comm.rank == 0:
            manifests = publish_datasets(work, encoded, commit)
    return manifests


def _directly(work: Workspace, setup: Setup, plan: Plan) -> Encoded:
    shards = DirectShards(work, setup, plan)
    missing = shards.recover()
    _announce(work, setup, plan, len(missing), shards.units, "shards")
    ChunkEncoding(work, setup, plan, shards, missing).encode(missing)
    totals, found = shards.collect()
    check_outcome(work.comm, setup, plan, totals)
    dropped = _account_for_drops(work, setup, totals, shards.skips, shards.notes)
    stored = {target: Stored(some) for target, some in found.items()}
    contents = from_all_ranks(work.comm, shards.contents())
    return Encoded(setup, totals, stored, contents, *dropped)


def _finished(work: Workspace, setup: Setup, plan: Plan, parts: Parts) -> Finished:
    """The chunks that are done, less the documents that the verdicts drop."""
    done = place_chunks(work.comm, setup, plan, parts)
    for key in range(len(setup.settings.prefixes) if setup.settings.options.dedup else 0):
        done = without_copies(work, setup, done, key)
    return done


def _by_parts(work: Workspace, setup: Setup, plan: Plan) -> Encoded:
    options, parts = setup.settings.options, Parts(work, setup, plan)
    missing = parts.recover()
    _announce(work, setup, plan, int(np.diff(missing).sum()), len(plan.chunks), "chunks")

    def finish(runs: Array, lines: int | None) -> Finished:
        ChunkEncoding(work, setup, plan, parts, runs).encode(runs, lines)
        return _finished(work, setup, plan, parts)

    with merging(work) as writer:
        if options.max_tokens and not options.reorders and not setup.settings.partitioned:
            early = EarlyMerge(writer)
            done = encode_up_to(work.comm, setup, plan, parts, missing, finish)
        else:
            early = encode_while_merging(work, setup, plan, parts, missing, writer)
            setup = with_partitions(work.comm, setup, parts)
            done = _finished(work, setup, plan, parts)
        check_outcome(work.comm, setup, plan, done.totals)
        write_indexes(work, plan, done)
        stored = store_datasets(work, setup, done, early)
        skips = partial(done.skips, setup)  # these are listed while the disk catches up
        dropped = _account_for_drops(work, setup, done.totals, skips, done.notes)
    parts.close()
    if options.is_set("group_by"):
        dropped[0][DIFFERING] = sorted(set().union(*work.comm.gather(done.differing_fields)))
    contents = from_all_ranks(work.comm, done.contents()) if plan.reads_all else {}
    return Encoded(setup, done.totals, stored, contents, *dropped)


def _account_for_drops(
    work: Workspace,
    setup: Setup,
    totals: Totals,
    entries_of: Callable[[int], Entries],
    notes: Callable[[], Iterable[PlacedNote]],
) -> tuple[dict[str, Any], dict[int, SkipList | None], Funnel]:
    """Stages a skip list for each key, which after an append starts with the old one. Collective.

    Returns what the lists tell of leaks, what the manifests are to say of them, and the funnel.
    """
    counter, lists = FunnelCounter(setup), {}
    with Phase(work.comm, "merge"):
        counter.add(notes())
    for key, prefix in enumerate(setup.settings.prefixes.values()):
        if setup.old or totals.tally.key(key).listed:
            earlier = carried_over(prefix) if setup.old else ()
            lists[key] = stage_skip_list(work, prefix, earlier, counter.watching(entries_of(key)))
    return counter.most_matched(work.comm), lists, counter.funnel(work.comm, totals)


def _announce(work: Workspace, setup: Setup, plan: Plan, left: int, count: int, noun: str) -> None:
    """Say what the run will do, now that `left` of its `count` pieces remain. Collective."""
    with Phase(work.comm, "prepare"):
        if work.comm.rank:
            return
        setup.announce()
        if kept := count - left:
            log.info("resuming: kept %d of %d %s (%.0f%%)", kept, count, noun, 100 * kept / count)
        work.warn_if_short(*disk_needed(setup, plan, left / count))
