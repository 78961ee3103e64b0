"""`--append`: the new inputs are encoded as a dataset of their own, whose shards join the old."""

import logging
import shlex
from dataclasses import replace
from functools import partial

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import on_root
from dist_prep.errors import DistPrepError
from dist_prep.formats.dataset import Dataset
from dist_prep.formats.input_records import InputRecord, read_input_records
from dist_prep.formats.manifest import SKIPPED, Manifest, read_manifest, read_run
from dist_prep.formats.skip_list_check import check_skip_list
from dist_prep.jobs.encode import identity
from dist_prep.jobs.encode.destinations import Target
from dist_prep.jobs.encode.new_inputs import sort_inputs
from dist_prep.jobs.encode.resume.explain_changes import other_rules, settings_changes
from dist_prep.jobs.encode.resume.map_versions import change_since
from dist_prep.jobs.encode.setup import Setup
from dist_prep.jobs.paths import SHARD_BYTES
from dist_prep.output.commit_by_manifest import CommitByManifest, first_shard_names
from dist_prep.output.join_manifests import appended, empty_holdout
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


def _checked(setup: Setup, target: Target, found: Manifest | None) -> Manifest:
    """A target's manifest, if this run may add to it."""
    if not (found and found.tokenizer and found.options and Dataset(target.prefix).origins()):
        raise DistPrepError(
            f"{target.prefix}: is not a whole dataset that `encode` wrote, so --append cannot add "
            "to it. Encode the new input apart, and use `dist-prep merge`."
        )
    facts = setup.recipe.encoder.facts
    if facts.is_same_tokenizer(found.tokenizer):
        facts = replace(facts, sha256=found.tokenizer.sha256)
    now = identity.for_append(setup, target, facts)
    was = identity.describe(found.tokenizer, found.options, found.dtype)
    was |= identity.rules_of(setup.settings.record_of(target))  # these are compared below
    edited = {name: now[name] for name in identity.OF_THE_USERS_FILES if was[name] and now[name]}
    other_options = settings_changes(was | edited, now)
    changes = other_options or settings_changes(was, now)
    if other_options or (changes and setup.settings.options.assume != "unchanged"):
        advice = _repeat_them(target.prefix) if other_options else _ALL_THE_SAME
        raise DistPrepError(
            f"{target.prefix}: --append needs the options that made it, but "
            f"{'; '.join(changes)}. {advice}"
        )
    if changes := other_rules(setup, target.prefix, found):
        raise DistPrepError(
            f"{target.prefix}: --append would mix documents that were made by different rules: "
            f"{'; '.join(changes)}. Encode everything again with --overwrite."
        )
    return found


def _old_datasets(setup: Setup) -> dict[str, Manifest]:
    """Empty if there is no dataset yet."""
    s, old = setup.settings, dict[str, Manifest]()
    if not read_manifest(s.main):
        return old
    for target in s.targets:
        found = read_manifest(target.prefix)
        if found or target.side == "train":  # a holdout may have been empty so far
            old[target.prefix] = _checked(setup, target, found)
    return old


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
    names = [each + ending for each in setup.settings.datasets for ending in (".json", ".run.json")]
    work.ownership.look()
    work.ownership.check(names + [each + SKIPPED for each in setup.settings.prefixes.values()])


def for_append(comm: Communicator, setup: Setup) -> Setup:
    """The same, with only the new inputs; unchanged if there is no dataset yet. Collective."""
    s = setup.settings
    if not (old := on_root(comm, "prepare", partial(_old_datasets, setup))):
        return setup
    records = on_root(comm, "prepare", partial(read_input_records, s.main, old[s.main]))
    setup = setup.with_hive_types(each.recorded_path for each in records)
    inputs = sort_inputs(comm, setup, records)
    on_root(comm, "prepare", partial(_refuse_another_map, setup, inputs.old))
    catalog = setup.catalog.only(inputs.new)
    if not s.from_stdin:
        catalog = catalog.named_apart_from({each.facts.name for each in records})
    return replace(
        setup,
        settings=s.having(shard_input=s.options.shard_input or SHARD_BYTES),
        catalog=catalog,
        old=old,
        old_inputs=inputs.old,
    )


def joined(
    work: Workspace, setup: Setup, commit: CommitByManifest, new: dict[str, Manifest]
) -> dict[str, Manifest]:
    """The manifests for old and new together. Rank 0 only."""
    s, manifests = setup.settings, {}
    check_room_to_append(work, setup)  # a file may have appeared since the start
    for target in s.targets:
        more = new[target.prefix]
        if old := setup.old.get(target.prefix):
            if not old.shards[0].suffix:
                log.warning(
                    "%s.bin is now the shard %s-00000.bin, so Megatron's --data-path has "
                    "changed: `dist-prep blend %s --format megatron` prints the new one",
                    target.prefix,
                    target.prefix,
                    shlex.quote(f"data={target.prefix}:1"),
                )
            old = commit.as_shards(target.prefix, old)
        else:
            old = empty_holdout(setup.old[s.targets_of(target.key)[0].prefix], more)
        if old.shards or more.shards:
            manifests[target.prefix] = appended(old, more)
    added = new[s.main]
    log.info("appending %d document(s) from %d new input(s)", added.documents, len(added.inputs))
    return manifests
