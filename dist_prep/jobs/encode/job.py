"""The stages of `encode`, in order. Each takes and returns a named value."""

import logging
import os
import time
from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.encoders.encoder import EngineDiffers
from dist_prep.errors import InputError, UsageError
from dist_prep.formats.input_records import read_input_records
from dist_prep.formats.manifest import Manifest, read_run
from dist_prep.inputs.hub import copy_dataset
from dist_prep.inputs.indexing import with_sound_indexes
from dist_prep.inputs.stdin import copy_stdin
from dist_prep.jobs.encode.appending import for_append
from dist_prep.jobs.encode.budget import encode_up_to
from dist_prep.jobs.encode.changes import changes_since
from dist_prep.jobs.encode.checks import check_outcome
from dist_prep.jobs.encode.direct import DirectShards
from dist_prep.jobs.encode.duplicates import without_duplicates
from dist_prep.jobs.encode.finished import Finished, place_chunks
from dist_prep.jobs.encode.indexes import write_indexes
from dist_prep.jobs.encode.map_files import with_epoch
from dist_prep.jobs.encode.note import expect_new_input
from dist_prep.jobs.encode.output import store_datasets
from dist_prep.jobs.encode.parts import Parts, discard_parts
from dist_prep.jobs.encode.plan import Plan, make_plan
from dist_prep.jobs.encode.publish import make_manifests, publish_datasets
from dist_prep.jobs.encode.same_inputs import (
    Contents,
    changed_inputs,
    from_all_ranks,
    input_records,
)
from dist_prep.jobs.encode.settings import EncodeSettings
from dist_prep.jobs.encode.setup import Setup, set_up
from dist_prep.jobs.encode.tokenize import tokenize
from dist_prep.jobs.output import publishing
from dist_prep.jobs.output.committing import Commit, first_shard_names
from dist_prep.jobs.output.parallel_merge import Stored
from dist_prep.jobs.output.records import manifests_of
from dist_prep.jobs.output.workspace import Workspace
from dist_prep.recipe.opened_files import changed_files
from dist_prep.storage.signed import signed

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Summary:
    """What `encode` did, summed over its keys: records = documents + held_out + all skipped."""

    records: int
    documents: int
    tokens: int  # not counting those held out
    held_out: int
    skipped: dict[str, int]  # by reason
    repaired: int  # texts in which a lone surrogate became U+FFFD
    datasets: list[str]  # the prefixes written
    engine: str
    seconds: dict[str, float]  # by phase, and the "total"
    already_complete: bool
    # For a dry run, in which the counts are estimates: the files, the first document and more.
    preview: dict[str, Any] | None = None


class _Encoded(NamedTuple):
    total: Any  # the tally of all chunks
    stored: dict[str, Stored]  # by prefix
    contents: dict[int, Contents]  # by input, on rank 0


def run_encode(comm: Communicator, settings: EncodeSettings) -> Summary:
    """Collective."""
    started = time.monotonic()
    comm.seconds.clear()
    setup = None if settings.from_stdin else set_up(comm, settings)
    records = manifests_of(settings.datasets)
    with Workspace(comm, settings.output, records, settings.scratch, settings.merge) as work:
        commit = None
        with Phase(comm, "prepare"):
            if comm.rank == 0 and (settings.shard_input or settings.append):
                commit = Commit(work, settings.datasets)
        setup = setup or _set_up_on_stdin(work, settings)
        setup = for_append(comm, setup) if settings.append else setup
        found = _written_already(work, setup)
        if not found:
            on_root(comm, "prepare", partial(_check_room, work, setup))
            setup = with_epoch(work, setup)
        manifests = found or with_sound_indexes(comm, partial(_write, work, setup, commit))
        seconds = {**comm.seconds, "total": time.monotonic() - started}
        if found:
            on_root(comm, "clean", work.settle_unchanged)
        discard_parts(work)
    summary = _summary(setup, manifests, seconds, bool(found)) if comm.rank == 0 else None
    return cast(Summary, comm.broadcast(summary))


def _set_up_on_stdin(work: Workspace, s: EncodeSettings) -> Setup:
    name = "stdin" if s.dataset is None else "dataset"
    copy = os.path.join(work.folder, signed(f"tmp-{work.token}-input"), name)
    with Phase(work.comm, "read") as phase:
        if work.comm.rank == 0:
            if not s.overwrite and not s.append:
                publishing.refuse_existing(work)
            log.info("reading %s; if this run stops, it cannot resume", name)
            os.mkdir(os.path.dirname(copy))
            if s.dataset is None:
                copy_stdin(copy, phase.tick)
            else:
                copy_dataset(s.dataset, copy, phase.tick)
    discard_parts(work)
    return set_up(work.comm, s, copy)


def _write(work: Workspace, setup: Setup, commit: Commit | None) -> dict[str, Manifest]:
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
            inputs = input_records(setup, encoded.contents if plan.reads_all else {})
            manifests = make_manifests(setup, encoded.total, encoded.stored)
            manifests = publish_datasets(work, setup, manifests, inputs, commit)
    return manifests


def _directly(work: Workspace, setup: Setup, plan: Plan) -> _Encoded:
    shards = DirectShards(work, setup, plan)
    missing = shards.recover()
    counts = len(missing), shards.units, "shards"
    on_root(work.comm, "prepare", partial(_announce, work, setup, plan, *counts))
    tokenize(work, setup, plan, shards, missing)
    total, found = shards.collect()
    check_outcome(work.comm, setup, plan, total)
    stored = {prefix: Stored(some, "") for prefix, some in found.items()}
    return _Encoded(total, stored, from_all_ranks(work.comm, shards.contents()))


def _by_parts(work: Workspace, setup: Setup, plan: Plan) -> _Encoded:
    parts = Parts(work, setup, plan)
    missing = parts.recover()
    counts = int(np.diff(missing).sum()), len(plan.chunks), "chunks"
    on_root(work.comm, "prepare", partial(_announce, work, setup, plan, *counts))

    def finish(runs: Array, lines: int | None) -> Finished:
        tokenize(work, setup, plan, parts, runs, lines)
        done = place_chunks(work.comm, plan, parts)
        return without_duplicates(work, setup, done) if plan.options.dedup else done

    if plan.options.max_tokens and not plan.options.reorders:
        finished = encode_up_to(work.comm, plan, parts, missing, finish)
    else:
        finished = finish(missing, None)
    check_outcome(work.comm, setup, plan, finished.total)
    write_indexes(work, plan, finished)
    stored = store_datasets(work, setup, finished)
    return _Encoded(finished.total, stored, from_all_ranks(work.comm, finished.contents()))


def _finished_job(setup: Setup) -> dict[str, Manifest] | None:
    """The datasets of a run that differed from this one only in its inputs' places and mtimes."""
    s = setup.settings
    mtimes = read_run(s.datasets[0]).get("mtimes_ns")
    if not isinstance(mtimes, list) or not all(isinstance(each, int) for each in mtimes):
        return None
    return publishing.finished(s.datasets, setup.identity_at(mtimes))


def _written_already(work: Workspace, setup: Setup) -> dict[str, Manifest] | None:
    """The manifests, if there is nothing to do. Collective."""
    comm, s, main = work.comm, setup.settings, setup.settings.datasets[0]
    if setup.old:
        return None if len(setup.catalog) else setup.old
    if s.overwrite or not (found := on_root(comm, "prepare", partial(_finished_job, setup))):
        return None
    records = on_root(comm, "prepare", partial(read_input_records, main, found[main]))
    changed = changed_inputs(comm, setup, dict(enumerate(records)))

    def refuse_changes() -> None:
        changes = [f"{setup.catalog[number].path} has other contents" for number in changed[:3]]
        if s.assume != "unchanged":
            changes += changed_files(read_run(main).get("map_files", {}))[:3]
        if changes:
            publishing.refuse_existing(work, changes)

    on_root(comm, "prepare", refuse_changes)
    return found


def _check_room(work: Workspace, setup: Setup) -> None:
    """Refuse to start if something stands where the output is to go."""
    s = setup.settings
    for prefix, manifest in setup.old.items():
        work.ownership.check(first_shard_names(prefix, manifest).values())
    if setup.old:
        return
    if not s.overwrite and not publishing.was_committing(s.datasets[0], setup.identity):
        changes = changes_since(s.datasets[0], setup.described(), setup.described_inputs())
        publishing.refuse_existing(work, changes)
    publishing.check_room(work, s.datasets, s.files, sharded=bool(s.shard_size))


def _announce(work: Workspace, setup: Setup, plan: Plan, left: int, count: int, noun: str) -> None:
    setup.announce()
    if kept := count - left:
        log.info("resuming: kept %d of %d %s (%.0f%%)", kept, count, noun, 100 * kept / count)
    # Text makes about 0.3 tokens a byte. Parts hold them once more, and an exchange again.
    s, tokens = setup.settings, plan.chunks.weights.sum() * 0.3
    size = int(min(tokens, s.options.max_tokens or tokens) * setup.recipe.dtype.itemsize)
    work.warn_if_short(size, (size * left // count + size * s.exchanges) * (not s.direct))


def _summary(
    setup: Setup,
    manifests: dict[str, Manifest],
    seconds: dict[str, float],
    already_complete: bool,
) -> Summary:
    main = [manifests[prefix] for prefix in setup.settings.prefixes.values()]
    return Summary(
        records=sum(each.counts.records for each in main),
        documents=sum(each.documents for each in main),
        tokens=sum(each.tokens for each in main),
        held_out=sum(each.counts.elsewhere for each in main),
        skipped=dict(sum((Counter(each.counts.skipped) for each in main), Counter[str]())),
        repaired=sum(each.counts.repaired for each in main),
        datasets=list(manifests),
        engine=setup.recipe.encoder.engine,
        seconds=seconds,
        already_complete=already_complete,
    )
