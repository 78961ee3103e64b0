"""What a run does about a dataset that stands at its output: keep it, replace it, or stop."""

from contextlib import suppress
from functools import partial
from itertools import islice

from dist_prep.cluster.phase import on_root
from dist_prep.datasets.dataset import Dataset
from dist_prep.datasets.group.opening import open_group
from dist_prep.datasets.manifest import Manifest
from dist_prep.datasets.run import read_run
from dist_prep.errors import DistPrepError
from dist_prep.jobs.encode.prepare.appending import check_room_to_append
from dist_prep.jobs.encode.prepare.same_inputs import changed_inputs, changes_by_name, input_records
from dist_prep.jobs.encode.prepare.setup import Setup
from dist_prep.jobs.encode.resume.explain_changes import changes_since, job_changes
from dist_prep.jobs.encode.resume.map_versions import change_since
from dist_prep.output.life_cycle import (
    check_folder,
    check_room,
    finished_job,
    refuse_existing,
    written_datasets,
)
from dist_prep.output.records import manifests_of
from dist_prep.output.work_folder import Workspace

_SHOWN = 3  # changes of each kind in a message


def _made_by_this_job(work: Workspace, setup: Setup) -> list[Dataset]:
    """The datasets of a run that differed from this one only in its inputs' places and mtimes."""
    main = setup.settings.main
    if not finished_job(work, manifests_of([main])):
        return []
    datasets = written_datasets(main)
    first, manifest = datasets[0], datasets[0].manifest
    if not manifest or not first.job or not first.run.engine or manifest.generations:
        return []
    known = [(each.name, each.size, each.sample) for each in manifest.inputs]
    has_our_inputs = known == [
        (each.name, each.size, each.sample) for each in setup.catalog.facts()
    ]
    has_our_inputs = has_our_inputs or bool(setup.settings.parents)  # its job has their hash
    return datasets if has_our_inputs and not job_changes(setup, first) else []


def written_already(work: Workspace, setup: Setup) -> dict[str, Manifest] | None:
    """The manifests, if there is nothing to do. Collective."""
    comm, options = work.comm, setup.settings.options
    if setup.old:
        return None if len(setup.catalog) else setup.old
    if options.overwrite or not (
        found := on_root(comm, "prepare", partial(_made_by_this_job, work, setup))
    ):
        return None
    records = [] if setup.settings.parents else on_root(comm, "prepare", found[0].input_records)
    changed = changed_inputs(comm, setup, dict(enumerate(records)))

    def refuse_changes() -> None:
        changes = [f"{setup.catalog[n].path} has other contents" for n in changed[:_SHOWN]]
        paths = (item.path for item in setup.catalog)
        changes += islice(changes_by_name(setup, zip(records, paths, strict=False)), _SHOWN)
        if not changes and options.assume != "unchanged":
            run = read_run(setup.settings.main)
            changes += filter(None, [change_since(setup, run, input_records(setup, {}))])
        if changes:
            refuse_existing(work, changes)

    on_root(comm, "prepare", refuse_changes)
    return {each.prefix: each.manifest for each in found if each.manifest}


def _explained(setup: Setup) -> tuple[list[str], str]:
    s = setup.settings
    with suppress(DistPrepError):
        return changes_since(
            setup, open_group(s.output if s.partitioned else s.main).members[0].dataset
        )
    return [], ""


def refuse_what_is_in_the_way(work: Workspace, setup: Setup) -> None:
    """Rank 0 only."""
    s = setup.settings
    if setup.old:
        check_room_to_append(work, setup)
        return
    if not s.options.overwrite and work.ownership.listed():
        refuse_existing(work, *_explained(setup))
    if s.partitioned:
        check_folder(work)
    else:
        check_room(work, s.datasets, s.files, sharded=bool(s.options.shard_size))
