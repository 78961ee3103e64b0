"""What a run does about a dataset that stands at its output: keep it, replace it, or stop."""

from functools import partial
from itertools import islice

from dist_prep.cluster.phase import on_root
from dist_prep.formats.input_records import read_input_records
from dist_prep.formats.manifest import Manifest, read_run
from dist_prep.jobs.encode import identity
from dist_prep.jobs.encode.appending import check_room_to_append
from dist_prep.jobs.encode.resume.explain_changes import changes_since, other_rules, stored_prefixes
from dist_prep.jobs.encode.resume.map_versions import change_since
from dist_prep.jobs.encode.same_inputs import changed_inputs, changes_by_name, input_records
from dist_prep.jobs.encode.setup import Setup
from dist_prep.output.room import check_folder, check_room, finished, refuse_existing
from dist_prep.output.work_folder import Workspace

_SHOWN = 3  # changes of each kind in a message


def _finished_job(setup: Setup) -> dict[str, Manifest] | None:
    """The datasets of a run that differed from this one only in its inputs' places and mtimes."""
    mtimes = read_run(setup.settings.main).get("mtimes_ns")
    if not isinstance(mtimes, list) or not all(isinstance(each, int) for each in mtimes):
        return None
    found = finished(stored_prefixes(setup.settings), identity.job_key(setup, mtimes))
    return found if found and not other_rules(setup, *next(iter(found.items()))) else None


def written_already(work: Workspace, setup: Setup) -> dict[str, Manifest] | None:
    """The manifests, if there is nothing to do. Collective."""
    comm, options, main = work.comm, setup.settings.options, setup.settings.main
    if setup.old:
        return None if len(setup.catalog) else setup.old
    if options.overwrite or not (found := on_root(comm, "prepare", partial(_finished_job, setup))):
        return None
    records = on_root(comm, "prepare", partial(read_input_records, *next(iter(found.items()))))
    changed = changed_inputs(comm, setup, dict(enumerate(records)))

    def refuse_changes() -> None:
        changes = [f"{setup.catalog[n].path} has other contents" for n in changed[:_SHOWN]]
        paths = (item.path for item in setup.catalog)
        changes += islice(changes_by_name(setup, zip(records, paths, strict=True)), _SHOWN)
        if not changes and options.assume != "unchanged":
            changes += filter(None, [change_since(setup, read_run(main), input_records(setup, {}))])
        if changes:
            refuse_existing(work, changes)

    on_root(comm, "prepare", refuse_changes)
    return found


def refuse_what_is_in_the_way(work: Workspace, setup: Setup) -> None:
    """Rank 0 only."""
    s = setup.settings
    if setup.old:
        check_room_to_append(work, setup)
        return
    if not s.options.overwrite:
        refuse_existing(work, changes_since(setup))
    if s.partitioned:
        check_folder(work)
    else:
        check_room(work, s.datasets, s.files, sharded=bool(s.options.shard_size))
