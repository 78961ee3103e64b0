"""The stages of `encode`, in order. Each takes and returns a named value."""

import json
import logging
import os
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, cast

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.encoders.encoder import EngineDiffers
from dist_prep.errors import InputError
from dist_prep.formats.documents import Extent
from dist_prep.formats.manifest import Manifest
from dist_prep.inputs.hub import copy_dataset
from dist_prep.inputs.indexing import with_sound_indexes
from dist_prep.inputs.stdin import copy_stdin
from dist_prep.jobs.encode.appending import for_append, joined
from dist_prep.jobs.encode.budget import encode_up_to
from dist_prep.jobs.encode.changes import changes_since
from dist_prep.jobs.encode.direct import DirectShards
from dist_prep.jobs.encode.duplicates import without_duplicates
from dist_prep.jobs.encode.finished import Finished, place_chunks
from dist_prep.jobs.encode.indexes import write_indexes
from dist_prep.jobs.encode.note import expect_new_input
from dist_prep.jobs.encode.output import store_datasets
from dist_prep.jobs.encode.parts import Parts, discard_parts
from dist_prep.jobs.encode.plan import Plan, make_plan
from dist_prep.jobs.encode.settings import EncodeSettings
from dist_prep.jobs.encode.setup import Setup, set_up
from dist_prep.jobs.encode.tally import SPLITS, counts_of, dropped
from dist_prep.jobs.encode.tokenize import tokenize
from dist_prep.jobs.output import publishing
from dist_prep.jobs.output.committing import Commit
from dist_prep.jobs.output.parallel_merge import Stored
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
    # For a dry run, in which the counts are estimates: the files, the first document and more.
    preview: dict[str, Any] | None = None


def run_encode(comm: Communicator, settings: EncodeSettings) -> Summary:
    """Collective."""
    started = time.monotonic()
    comm.seconds.clear()
    setup = None if settings.from_stdin else set_up(comm, settings)
    with Workspace(comm, settings.output, settings.scratch, settings.merge) as work:
        commit = None
        with Phase(comm, "prepare"):
            if comm.rank == 0 and (settings.shard_input or settings.append):
                commit = Commit(work, settings.datasets)
        setup = setup or _set_up_on_stdin(work, settings)
        setup = for_append(comm, setup) if settings.append else setup
        found = on_root(comm, "prepare", partial(_written_already, setup))
        manifests = found or with_sound_indexes(comm, partial(_write, work, setup, commit))
        seconds = {**comm.seconds, "total": time.monotonic() - started}
        discard_parts(work)
    summary = _summary(setup, manifests, seconds, bool(found)) if comm.rank == 0 else None
    return cast(Summary, comm.broadcast(summary))


def _set_up_on_stdin(work: Workspace, s: EncodeSettings) -> Setup:
    name = "stdin" if s.dataset is None else "dataset"
    copy = os.path.join(work.folder, f"tmp-{work.token}-input", name)
    with Phase(work.comm, "read") as phase:
        if work.comm.rank == 0:
            if not s.overwrite and not s.append:
                publishing.refuse_existing(s.datasets, sharded=bool(s.shard_size))
            log.info("reading %s; if this run stops, it cannot resume", name)
            os.mkdir(os.path.dirname(copy))
            (copy_stdin if s.dataset is None else partial(copy_dataset, s.dataset))(
                copy, phase.tick
            )
    discard_parts(work)
    return set_up(work.comm, s, copy)


def _write(work: Workspace, setup: Setup, commit: Commit | None) -> dict[str, Manifest]:
    """Only rank 0 gets the manifests."""
    plan = make_plan(work.comm, setup)
    try:
        total, stored = (_directly if setup.settings.direct else _by_parts)(work, setup, plan)
    except EngineDiffers as reason:
        setup.recipe.encoder.use_reference(str(reason))
        return _write(work, setup, commit)
    except InputError:
        expect_new_input(work)
        raise
    manifests = {}
    with Phase(work.comm, "publish"):
        if work.comm.rank == 0:
            manifests = _publish(work, setup, _manifests(setup, total, stored), commit)
    return manifests


def _directly(work: Workspace, setup: Setup, plan: Plan) -> tuple[Any, dict[str, Stored]]:
    shards = DirectShards(work, setup, plan)
    missing = shards.recover()
    counts = len(missing), shards.units, "shards"
    on_root(work.comm, "prepare", partial(_announce, work, setup, plan, *counts))
    tokenize(work, setup, plan, shards, missing)
    total, found = shards.collect()
    _check(work.comm, setup, plan, total)
    return total, {prefix: Stored(some, "") for prefix, some in found.items()}


def _by_parts(work: Workspace, setup: Setup, plan: Plan) -> tuple[Any, dict[str, Stored]]:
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
    _check(work.comm, setup, plan, finished.total)
    write_indexes(work, plan, finished)
    return finished.total, store_datasets(work, setup, finished)


def _written_already(setup: Setup) -> dict[str, Manifest] | None:
    s = setup.settings
    if setup.old:
        return None if len(setup.catalog) else setup.old
    if s.overwrite:
        return None
    found = publishing.finished(s.datasets, setup.identity)
    if not found and not publishing.was_committing(s.datasets[0], setup.identity):
        changes = changes_since(s.datasets[0], setup.described(), setup.described_inputs())
        publishing.refuse_existing(s.datasets, sharded=bool(s.shard_size), changes=changes)
    return found


def _announce(work: Workspace, setup: Setup, plan: Plan, left: int, count: int, noun: str) -> None:
    setup.announce()
    if kept := count - left:
        log.info("resuming: kept %d of %d %s (%.0f%%)", kept, count, noun, 100 * kept / count)
    # Text makes about 0.3 tokens a byte. Parts hold them once more, and an exchange again.
    s, tokens = setup.settings, plan.chunks.weights.sum() * 0.3
    size = int(min(tokens, s.options.max_tokens or tokens) * setup.recipe.dtype.itemsize)
    work.warn_if_short(size, (size * left // count + size * s.exchanges) * (not s.direct))


def _check(comm: Communicator, setup: Setup, plan: Plan, total: Any) -> None:
    plan.catalog.check_unchanged(Phase(comm, "encode"), len(plan.chunks.sizes))
    on_root(comm, "encode", partial(_judge, setup, total))


def _fields_found(setup: Setup) -> str:
    """Those of the first records."""

    def names(value: Any, path: str) -> Iterator[str]:
        for name, inner in value.items() if isinstance(value, dict) else ():
            yield from names(inner, f"{path}{name}.") if isinstance(inner, dict) else [path + name]

    reading = replace(setup.settings.reading, whole=True)
    batches = (
        b for item in setup.catalog for b in reading.open(item).piece(0, 1, 0, lambda _: None)
    )
    records = islice((record for batch in batches for record in batch.values()), 100)
    return ", ".join(list(dict.fromkeys(name for each in records for name in names(each, "")))[:40])


def _judge(setup: Setup, total: Any) -> None:
    for notice in setup.recipe.encoder.notices():
        log.warning("%s", notice)
    if (where := setup.recipe.where) and not total["seen"].all() and total["records"]:
        raise InputError(
            f"--where names the field {where.fields[total['seen'].argmin()]}, which no record has "
            f"(found {_fields_found(setup) or 'none'}). Mend it; a text needs quotation marks."
        )
    if count := int(total["unaligned"]):
        log.warning(
            "the keys' datasets do not match document for document: %d record(s) are skipped or "
            "held out under one key but not under another. --align-keys keeps them together",
            count,
        )
    for key, tally in zip(setup.recipe.keys, total["keys"], strict=True):
        if not Extent(*tally["train"]).tokens and not setup.old:
            counts = dropped(tally) | {"held out": Extent(*tally["valid"]).documents}
            fates = "".join(f", {count:,} {fate}" for fate, count in counts.items() if count)
            skipping = setup.settings.on_error == "skip" and tally["listed"]
            hint = "; without --on-error skip, the first bad record is explained" * bool(skipping)
            raise InputError(
                f"no usable record: the input gave no text under the key {json.dumps(key)} "
                f"({tally['records']:,} records{fates}). Check the input and --key{hint}."
            )


def _manifests(setup: Setup, total: Any, stored: dict[str, Stored]) -> dict[str, Manifest]:
    """One for each dataset, even if it has no shard."""
    s, recipe, inputs, manifests = setup.settings, setup.recipe, setup.catalog.facts(), {}
    for key, tally in zip(recipe.keys, total["keys"], strict=True):
        for split, prefix in zip(SPLITS, s.splits(key), strict=False):
            size, files = Extent(*tally[split].tolist()), stored.get(prefix, Stored([], ""))
            facts = recipe.encoder.facts, s.options_of(key, split), counts_of(tally, size.documents)
            manifests[prefix] = Manifest(recipe.dtype.name, *size, *facts, *files, inputs)
    return manifests


def _publish(
    work: Workspace, setup: Setup, manifests: dict[str, Manifest], commit: Commit | None
) -> dict[str, Manifest]:
    s, encoder, catalog = setup.settings, setup.recipe.encoder, setup.catalog
    run = {
        "job": setup.identity,
        "tokenizer": encoder.files.source,
        "preset": encoder.files.preset,
        "merges": s.tokenizer.merges and absolute(s.tokenizer.merges),
        "lowercase": s.tokenizer.lowercase,
        "engine": encoder.engine,
        "library": encoder.tokenizer.library,
        "roots": [[None if s.from_stdin else catalog.root, len(catalog)]],
        "mtimes_ns": catalog.mtimes.tolist(),
        "settings": setup.described(),
        "left_out": catalog.left_out,
    } | ({"chat": setup.recipe.chat} if setup.recipe.chat else {})
    if commit and setup.old:
        manifests, run = joined(work, setup, commit, manifests, run)
    for prefix in [prefix for prefix, each in manifests.items() if not each.shards]:
        log.warning("--holdout took no document, so %s is not written", prefix)
        del manifests[prefix]
    if commit and s.shard_input:
        commit.publish(manifests, run)
    else:
        publishing.publish(work, s.datasets, manifests, run, overwrite=s.overwrite)
    return manifests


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
