"""`--append`: the new inputs are encoded as a dataset of their own, whose shards join the old."""

import logging
import shlex
from dataclasses import replace
from functools import partial

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import on_root
from dist_prep.datasets.group.opening import Member, member_at, several_at
from dist_prep.datasets.group.record import read_partitions
from dist_prep.datasets.input_records import InputRecord, input_records_of
from dist_prep.datasets.manifest import RUN, SKIPPED, Manifest, read_manifest
from dist_prep.datasets.run import read_run
from dist_prep.datasets.skip_list_check import check_skip_list
from dist_prep.datasets.stored_options import record_of
from dist_prep.errors import DistPrepError
from dist_prep.jobs.encode.prepare import identity
from dist_prep.jobs.encode.prepare.new_inputs import sort_inputs
from dist_prep.jobs.encode.prepare.setup import Setup
from dist_prep.jobs.encode.resume.explain_changes import other_rules, settings_changes
from dist_prep.jobs.encode.resume.map_versions import change_since
from dist_prep.jobs.paths import SHARD_BYTES
from dist_prep.output.commit_by_manifest import CommitByManifest, first_shard_names
from dist_prep.output.join_manifests import appended, without_documents
from dist_prep.output.work_folder import Workspace

log = logging.getLogger(__name__)
_ALL_THE_SAME = (
    "To append all the same, pass --assume unchanged; or encode everything with --overwrite."
)


def _repeat_them(prefix: str) -> str:
    return (
        f"`dist-prep info {shlex.quote(prefix)} --config` prints the first run's. To change them, "
        "encode everything with --overwrite."
    )


def _checked(setup: Setup, old: Member) -> Manifest:
    """Its manifest, if this run may add to it."""
    job, then = setup.job, old.dataset.job
    if not (then and old.manifest and old.dataset.origins()):
        raise DistPrepError(
            f"{old.prefix}: is not a whole dataset that `encode` wrote, so --append cannot add "
            "to it. Encode the new input apart, and use `dist-prep merge`."
        )
    if job.tokenizer_facts.is_same_tokenizer(then.tokenizer_facts):
        facts = replace(job.tokenizer_facts, sha256=then.tokenizer_facts.sha256)
        job = replace(job, tokenizer_facts=facts)
    key = old.key if old.key in job.options.keys else job.options.keys[0]
    now = identity.for_append(job, record_of(job.options, key or "", old.side))
    was = identity.for_append(then, old.manifest.options)
    edited = {name: now[name] for name in identity.OF_THE_USERS_FILES if was[name] and now[name]}
    other_options = settings_changes(was | edited, now)
    changes = other_options or settings_changes(was, now)
    if other_options or (changes and setup.settings.options.assume != "unchanged"):
        advice = _repeat_them(old.prefix) if other_options else _ALL_THE_SAME
        raise DistPrepError(
            f"{old.prefix}: --append needs the options that made it, but "
            f"{'; '.join(changes)}. {advice}"
        )
    if changes := other_rules(then, job):
        raise DistPrepError(
            f"{old.prefix}: --append would mix documents that were made by different rules: "
            f"{'; '.join(changes)}. Encode everything again with --overwrite."
        )
    return old.manifest


def _old_datasets(setup: Setup) -> dict[str, Manifest]:
    """Empty if there is no dataset yet."""
    s = setup.settings
    if s.partitioned:
        members = (
            group.members if read_partitions(s.output) and (group := several_at(s.output)) else []
        )
        if members and {each.key for each in members} != set(s.options.keys):
            raise DistPrepError(
                f"{s.output}: --append needs the keys that made it. {_repeat_them(s.output)}"
            )
    else:  # a holdout may have been empty so far
        found = ((each.side, member_at(each.prefix)) for each in s.targets if read_manifest(s.main))
        members = [each for side, each in found if each.manifest or side == "train"]
    return {each.prefix: _checked(setup, each) for each in members}


def _refuse_another_map(setup: Setup, inputs: list[InputRecord]) -> None:
    s = setup.settings
    if s.options.assume != "unchanged" and (
        change := change_since(setup, read_run(s.main), inputs)
    ):
        raise DistPrepError(
            f"{s.main}: --append needs the function that made it, but {change}. {_ALL_THE_SAME}"
        )


def check_room_to_append(work: Workspace, setup: Setup) -> None:
    """Refuse all that could stop the commit, while the old pair still has its name. Rank 0 only."""
    for prefix, manifest in setup.old.items():
        check_skip_list(prefix, manifest)
        work.ownership.check(first_shard_names(prefix, manifest).values())
    paths = [each + ending for each in setup.settings.datasets for ending in (".json", RUN)]
    work.ownership.look()
    work.ownership.check(paths + [each + SKIPPED for each in setup.settings.prefixes.values()])


def for_append(comm: Communicator, setup: Setup) -> Setup:
    """The same, with only the new inputs; unchanged if there is no dataset yet. Collective."""
    s = setup.settings
    if not (old := on_root(comm, "prepare", partial(_old_datasets, setup))):
        return setup
    records = on_root(
        comm, "prepare", lambda: input_records_of(next(iter(old.values())), read_run(s.main))
    )
    if not s.parents:
        setup, records = only_new_inputs(comm, setup, records)
    settings = s.having(shard_input=s.options.shard_input or SHARD_BYTES)
    return replace(setup, settings=settings, old=old, old_inputs=records)


def only_new_inputs(
    comm: Communicator, setup: Setup, held: list[InputRecord]
) -> tuple[Setup, list[InputRecord]]:
    """Also gives the inputs that are `held`, with their places of today. Collective."""
    setup = setup.with_hive_types(each.recorded_path for each in held)
    inputs = sort_inputs(comm, setup, held)
    on_root(comm, "prepare", partial(_refuse_another_map, setup, inputs.old))
    catalog = setup.catalog.only(inputs.new)
    if not setup.settings.from_stdin:
        catalog = catalog.named_apart_from({each.facts.name for each in held})
    return replace(setup, catalog=catalog), inputs.old


def joined(
    work: Workspace, setup: Setup, commit: CommitByManifest, new: dict[str, Manifest]
) -> dict[str, Manifest]:
    """The manifests for old and new together. Rank 0 only."""
    s, manifests = setup.settings, dict[str, Manifest]()
    check_room_to_append(work, setup)  # a file may have appeared since the start
    for target in s.targets:
        more = new[target.prefix]
        if old := setup.old.get(target.prefix):
            if not old.shards[0].suffix and (not s.partitioned or not manifests):
                log.warning(
                    "%s.bin is now the shard %s-00000.bin, so Megatron's --data-path has "
                    "changed: `dist-prep blend %s --format megatron` prints the new one",
                    target.prefix,
                    target.prefix,
                    shlex.quote(f"data={s.output if s.partitioned else target.prefix}:1"),
                )
            old = commit.as_shards(target.prefix, old)
        else:
            others = (setup.old.get(each.prefix) for each in s.targets_of(target.key))
            old = without_documents(next(filter(None, others)), more)
        if old.shards or more.shards:
            manifests[target.prefix] = appended(old, more)
    added = sum(new[each.prefix].documents for each in s.targets_of(0) if each.side == "train")
    log.info("appending %d document(s) from %d new input(s)", added, len(setup.catalog))
    return manifests
