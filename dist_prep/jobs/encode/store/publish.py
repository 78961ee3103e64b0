"""The manifests and the facts of the run, which make the stored shards datasets. Rank 0 only."""

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from dist_prep.datasets.funnel import KEPT, Funnel, funnel_from, joined_funnels
from dist_prep.datasets.group import names
from dist_prep.datasets.group.record import Entry, Partitions
from dist_prep.datasets.input_records import with_inputs
from dist_prep.datasets.job import Ancestor
from dist_prep.datasets.manifest import RUN, SKIPPED, Counts, Manifest, SkipList
from dist_prep.datasets.members import DIFFERING, differing_fields, is_grouped
from dist_prep.datasets.run import RunRecord, read_run
from dist_prep.jobs.encode.chunks.checks import findings
from dist_prep.jobs.encode.chunks.counts import Totals
from dist_prep.jobs.encode.prepare import identity
from dist_prep.jobs.encode.prepare.appending import joined
from dist_prep.jobs.encode.prepare.same_inputs import Contents, input_records
from dist_prep.jobs.encode.prepare.setup import Setup
from dist_prep.jobs.encode.resume.map_versions import with_map_facts
from dist_prep.output.commit_by_manifest import CommitByManifest
from dist_prep.output.commit_by_rename import commit_by_rename
from dist_prep.output.join_manifests import total_counts
from dist_prep.output.notes import digest
from dist_prep.output.shared_files import Stored
from dist_prep.output.staging import Listing
from dist_prep.output.work_folder import Workspace
from dist_prep.recipe.steps.map import DECLINED

log = logging.getLogger(__name__)


class Encoded(NamedTuple):
    """What a run has stored."""

    setup: Setup  # with the partitions that it found
    totals: Totals
    stored: Mapping[int, Stored]  # by target
    contents: Mapping[int, Contents]  # by input, on rank 0
    findings: dict[str, Any]  # besides those of the steps
    skip_lists: Mapping[int, SkipList | None]  # by key
    funnel: Funnel


def _counts(encoded: Encoded, key: int, documents: int) -> Counts:
    """The tallies count all of --map's own reasons as one, and the funnel tells them apart."""
    counts, setup = encoded.totals.tally.key(key).for_manifest(documents), encoded.setup
    known = {KEPT, *(each.label for each in setup.tally_shape.reasons)}
    skipped = Counter(counts.skipped)
    for reason in (each for each in encoded.funnel if each not in known):
        skipped[reason] = encoded.funnel[reason].records // len(setup.settings.options.counted_keys)
        skipped[DECLINED.label] -= skipped[reason]
    return replace(counts, skipped=dict(+skipped))


def _manifests(setup: Setup, encoded: Encoded) -> dict[str, Manifest]:
    """One for each target, even if it has no shard."""
    parents, manifests = setup.settings.parents, {}
    inputs = [each.facts for each in parents.inputs] if parents else setup.catalog.facts()
    for target in setup.settings.targets:
        size = encoded.totals.sizes[target.number]
        stored = encoded.stored.get(target.number, Stored([]))
        partition = {"partition": target.partition.decode()} if target.partition else {}
        manifests[target.prefix] = Manifest(
            setup.recipe.dtype.name,
            **size._asdict(),
            tokenizer=setup.recipe.encoder.facts,
            options=setup.settings.record_of(target) | partition,
            counts=_counts(encoded, target.key, size.documents),
            shards=stored.shards,
            origins_checksum=stored.origins_checksum,
            inputs=inputs,
            compared_by=setup.settings.compared_by,
            sketches=setup.settings.sketches,
            skip_list=encoded.skip_lists.get(target.key) if target.side == "train" else None,
        )
    return manifests


def _with_counts_added(old: Sequence[Ancestor], new: tuple[Ancestor, ...]) -> tuple[Ancestor, ...]:
    """An append's new files have gone through the same stages as the old ones."""
    if not old:
        return new
    counts = total_counts([old[0].counts, new[0].counts])
    parents = _with_counts_added(old[0].parents, new[0].parents)
    return (replace(old[0], counts=counts, parents=parents),)


def _earlier_funnel(setup: Setup, earlier: RunRecord) -> Funnel:
    """An earlier release has left only the counts of the records."""
    if earlier.funnel or not setup.old:
        return earlier.funnel
    counts = {each.key: each.manifest.counts for each in setup.old_members if each.manifest}
    return funnel_from(total_counts(counts[key] for key in setup.settings.options.counted_keys))


def _run_record(work: Workspace, setup: Setup, encoded: Encoded) -> RunRecord:
    job, encoder, parents = setup.job, setup.recipe.encoder, setup.settings.parents
    earlier = read_run(setup.settings.main) if setup.old else RunRecord()
    inherited = {}
    if parents and is_grouped(parents.first):
        inherited[DIFFERING] = sorted(differing_fields(e.datasets[0] for e in parents.each))
    run = RunRecord(
        job=digest(identity.for_job(job), setup.catalog.digest()).hex(),
        encode=earlier.encode if earlier.parents else job,
        parents=_with_counts_added(earlier.parents, parents.ancestors) if parents else (),
        named_folders=tuple(
            sorted({*earlier.named_folders, *(parents or setup.reading).named_folders})
        ),
        chat=setup.recipe.chat,
        engine=encoder.engine,
        library=encoder.tokenizer.library,
        hive_texts=parents.first.run.hive_texts if parents else setup.reading.hive_texts,
        left_out=setup.catalog.left_out,
        findings=findings(setup, encoded.totals.tally.of_steps) | encoded.findings | inherited,
        funnel=joined_funnels([_earlier_funnel(setup, earlier), encoded.funnel]),
        against=earlier.against | {each.name: each.prefix for each in setup.against},
    ).with_tokenizer(job.tokenizer)
    inputs = parents.inputs if parents else input_records(setup, encoded.contents)
    run = with_inputs(run, [*setup.old_inputs, *inputs])
    return with_map_facts(run, work, earlier) if setup.map else run


def _listing(work: Workspace, setup: Setup, manifests: Mapping[str, Manifest]) -> Listing:
    """The record of all the partitions."""
    s, entries = setup.settings, []
    for target in (each for each in s.targets if each.prefix in manifests):
        entries.append(
            Entry(
                value=(target.partition or b"").decode(),
                prefix=target.prefix.removeprefix(s.output + "/"),
                key=s.options.keys[target.key],
                split=target.side,
                manifest_sha256=hashlib.sha256(manifests[target.prefix].to_bytes()).hexdigest(),
            )
        )
    lists = [prefix + SKIPPED for prefix in s.prefixes.values()]
    lists = [path for path in lists if os.path.exists(work.staged(path))]
    own = [names.record_path(s.output), s.main + RUN, *lists]
    expression = s.record_of(s.targets[0])["partition_by"]
    record = Partitions(expression, entries, list(map(os.path.basename, own)))
    return Listing(s.main, record.to_bytes(), own[1:])


def publish_datasets(
    work: Workspace, encoded: Encoded, commit: CommitByManifest | None
) -> dict[str, Manifest]:
    """`commit` must be given if the shards were written whole."""
    setup, s = encoded.setup, encoded.setup.settings
    manifests, run = _manifests(setup, encoded), _run_record(work, setup, encoded)
    if commit and setup.old:
        manifests = joined(work, setup, commit, manifests)
    for prefix in [prefix for prefix, each in manifests.items() if not each.shards]:
        if not s.partitioned:
            log.warning("--holdout took no document, so %s is not written", prefix)
        del manifests[prefix]
    listing = _listing(work, setup, manifests) if s.partitioned else None
    if commit and s.options.shard_input:
        commit.publish(manifests, run, listing, extends=bool(setup.old))
    else:
        commit_by_rename(work, manifests, run, listing, overwrite=s.options.overwrite)
    return manifests
