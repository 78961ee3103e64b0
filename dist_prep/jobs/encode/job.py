"""The stages of `encode`, in order. Each takes and returns a named value."""

import json
import logging
import time
from collections import Counter
from dataclasses import dataclass
from functools import partial

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import on_root
from dist_prep.encoders.encoder import EngineDiffers
from dist_prep.errors import InputError
from dist_prep.formats.documents import Extent
from dist_prep.formats.manifest import Manifest
from dist_prep.inputs.indexing import with_sound_indexes
from dist_prep.jobs.encode.changes import changes_since
from dist_prep.jobs.encode.indexes import write_indexes
from dist_prep.jobs.encode.output import Finished, place_chunks, stage_datasets
from dist_prep.jobs.encode.parts import Parts, discard_parts, expect_new_input
from dist_prep.jobs.encode.plan import Plan, make_plan
from dist_prep.jobs.encode.settings import EncodeSettings
from dist_prep.jobs.encode.setup import Setup, set_up
from dist_prep.jobs.encode.tally import dropped
from dist_prep.jobs.encode.tokenize import tokenize
from dist_prep.jobs.output import publishing
from dist_prep.jobs.output.workspace import Workspace
from dist_prep.storage.paths import absolute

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


def run_encode(comm: Communicator, settings: EncodeSettings) -> Summary:
    """Collective."""
    started = time.monotonic()
    comm.seconds.clear()
    setup = set_up(comm, settings)
    with Workspace(comm, settings.output, settings.scratch, settings.merge) as work:
        found = on_root(comm, "prepare", partial(_written_already, setup))
        manifests = found or with_sound_indexes(comm, partial(_write, work, setup))
        seconds = {**comm.seconds, "total": time.monotonic() - started}
        discard_parts(work)
    return comm.broadcast(_summary(setup, manifests, seconds, already_complete=bool(found)))


def _write(work: Workspace, setup: Setup) -> dict[str, Manifest]:
    comm = work.comm
    plan = make_plan(comm, setup)
    parts = Parts(work, setup, plan)
    missing = parts.recover()
    on_root(comm, "prepare", partial(_announce, work, setup, plan, missing))
    try:
        tokenize(work, setup, plan, parts, missing)
        finished = place_chunks(comm, plan, parts)
        on_root(comm, "encode", partial(_judge, setup, finished))
    except EngineDiffers as reason:
        setup.recipe.encoder.use_reference(str(reason))
        return _write(work, setup)
    except InputError:
        expect_new_input(work)
        raise
    write_indexes(work, plan, finished)
    manifests = stage_datasets(work, setup, finished)
    on_root(comm, "publish", partial(_publish, work, setup, manifests))
    return manifests


def _written_already(setup: Setup) -> dict[str, Manifest] | None:
    s = setup.settings
    if s.overwrite:
        return None
    found = publishing.finished(s.datasets, setup.identity)
    if not found:
        changes = changes_since(s.datasets[0], setup.described(), setup.described_inputs())
        publishing.refuse_existing(s.datasets, sharded=bool(s.shard_size), changes=changes)
    return found


def _announce(work: Workspace, setup: Setup, plan: Plan, missing: Array) -> None:
    setup.announce()
    count, left = len(plan.chunks), int(np.diff(missing).sum())
    if kept := count - left:
        log.info("resuming: kept %d of %d chunks (%.0f%%)", kept, count, 100 * kept / count)
    # Text makes about 0.3 tokens a byte. Parts hold them once more, and a shuffle again.
    size = int(plan.chunks.weights.sum() * 0.3 * setup.recipe.dtype.itemsize)
    work.warn_if_short(size, size * left // count + size * plan.options.reorders)


def _judge(setup: Setup, finished: Finished) -> None:
    if count := int(finished.total["unaligned"]):
        log.warning(
            "the keys' datasets do not match document for document: %d record(s) are skipped or "
            "held out under one key but not under another. --align-keys keeps them together",
            count,
        )
    for key, tally in zip(setup.recipe.keys, finished.total["keys"], strict=True):
        if not Extent(*tally["train"]).tokens:
            counts = dropped(tally) | {"held out": Extent(*tally["valid"]).documents}
            fates = "".join(f", {count:,} {fate}" for fate, count in counts.items() if count)
            skipping = setup.settings.on_error == "skip" and tally["listed"]
            hint = "; without --on-error skip, the first bad record is explained" * bool(skipping)
            raise InputError(
                f"no usable record: the input gave no text under the key {json.dumps(key)} "
                f"({tally['records']:,} records{fates}). Check the input and --key{hint}."
            )


def _publish(work: Workspace, setup: Setup, manifests: dict[str, Manifest]) -> None:
    s, encoder, catalog = setup.settings, setup.recipe.encoder, setup.catalog
    run = {
        "job": setup.identity,
        "tokenizer": encoder.files.source,
        "preset": encoder.files.preset,
        "merges": s.tokenizer.merges and absolute(s.tokenizer.merges),
        "lowercase": s.tokenizer.lowercase,
        "engine": encoder.engine,
        "library": encoder.tokenizer.library,
        "roots": [[catalog.root, len(catalog)]],
        "mtimes_ns": catalog.mtimes.tolist(),
        "settings": setup.described(),
        "left_out": catalog.left_out,
    }
    publishing.publish(work, s.datasets, manifests, run, overwrite=s.overwrite)


def _summary(
    setup: Setup,
    manifests: dict[str, Manifest],
    seconds: dict[str, float],
    *,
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
