"""`--append` to a dataset that was made from another: new raw files go through each stage's job.

Each earlier stage writes a small dataset of the new files into the work folder, and the last one
is appended to the child. So the result is what running all the jobs again would give.
"""

import logging
import os
import shlex
from contextlib import suppress
from dataclasses import replace
from functools import partial

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import on_root
from dist_prep.datasets.group.opening import Group, open_group
from dist_prep.datasets.job import Ancestor, TokenizerSource, line_of_descent
from dist_prep.datasets.job_file import for_storing, keywords_of
from dist_prep.datasets.shard_files import HASHES
from dist_prep.errors import DistPrepError
from dist_prep.jobs.encode.prepare.appending import only_new_inputs
from dist_prep.jobs.encode.prepare.parents import groups_among, identity_of
from dist_prep.jobs.encode.prepare.settings import EncodeSettings
from dist_prep.jobs.encode.prepare.setup import set_up
from dist_prep.jobs.encode.request import settings_for
from dist_prep.jobs.encode.run import run_encode
from dist_prep.jobs.encode.summary import Summary, summary_of
from dist_prep.options import Options
from dist_prep.options.kinds import Effect, flag_of
from dist_prep.options.parsing import parse_options
from dist_prep.options.values import names_a_function
from dist_prep.output.records import manifests_of
from dist_prep.output.work_folder import Workspace
from dist_prep.storage.paths import StrPath
from dist_prep.storage.signed import signed

log = logging.getLogger(__name__)
_OF_THE_WHOLE = ("count", "max_tokens", "keep_empty")  # these depend on all the other records
_FOR_THE_FIRST_STAGE = (
    "split",
    "include",
    "exclude",
    "data_root",
    "rare_field",
    "on_error",
    "max_record_size",
)


def child_at(output: StrPath) -> Group | None:
    with suppress(DistPrepError):
        if (group := open_group(output)).members[0].dataset.run.parents:
            return group
    return None


def _cannot(child: Group, why: str) -> DistPrepError:
    parent = shlex.quote(child.members[0].dataset.parents[0].output)
    return DistPrepError(
        f"{child.path}: was made from another dataset, and --append cannot add to it, since {why}. "
        f"Append the new files to {parent}. Then `dist-prep info {shlex.quote(child.path)} "
        "--config > job.toml` and `dist-prep encode --config job.toml --overwrite` make this one "
        "again."
    )


def _is_as_it_was(ancestor: Ancestor) -> bool:
    with suppress(DistPrepError):
        return identity_of(open_group(ancestor.output)) == ancestor.identity
    return False


def _to_compare_with(child: Group, ancestor: Ancestor, given: Options) -> list[str]:
    """For a stage that dropped copies: all that it kept, even if the child has not."""
    if HASHES not in child.members[0].dataset.files:
        raise _cannot(child, f"it lacks the hashes by which {ancestor.output} dropped copies")
    if _is_as_it_was(ancestor):
        return [ancestor.output, child.path, *given.dedup_against]
    if not given.dedup_against:
        raise DistPrepError(
            f"{child.path}: was made from {ancestor.output}, which is gone or has changed, so "
            "copies of the documents that were removed from it would come back. Name a dataset of "
            "those in --dedup-against."
        )
    return [child.path, *given.dedup_against]


def _stages(
    child: Group, inputs: tuple[str, ...], given: Options
) -> list[tuple[Options, TokenizerSource]]:
    """The job of each stage, from the first to the child's own."""
    dataset = child.members[0].dataset
    ancestors = line_of_descent(dataset.parents)
    jobs = [job for job in (*(each.job for each in ancestors), dataset.job) if job]
    if groups_among(inputs) or "-" in inputs or given.dry_run:
        raise _cannot(child, "that takes only raw files, and no --dry-run")
    if (
        not ancestors
        or len(jobs) <= len(ancestors)
        or any(job.options.is_set(name) for job in jobs for name in _OF_THE_WHOLE)
    ):
        raise _cannot(
            child, "it has several parents, or one of its stages had a budget or was not `encode`"
        )
    stages = [keywords_of(job.options) for job in jobs]
    if sum("map" in each for each in stages) != given.is_set("map"):
        raise _cannot(
            child, "that needs the --map of its one stage that had a function, and no other"
        )
    models = {each for stage in stages for each in stage.get("score", ())}
    if any(
        names_a_function(each.partition("=")[2])
        for each in models - {*keywords_of(for_storing(given)).get("score", ())}
    ):
        raise _cannot(child, "that needs the --score of each stage that had a function")
    stored = keywords_of(for_storing(given))
    for name in stored.keys() - {
        *_FOR_THE_FIRST_STAGE,
        "map",
        "dedup",
        "dedup_against",
        "lines_dir",
    }:
        if not any(each.get(name) == stored[name] for each in stages):
            raise _cannot(child, f"none of its stages had this {flag_of(name)}")
    deduplicating = [n for n, job in enumerate(jobs[:-1]) if job.options.dedup]
    if given.dedup_against and not deduplicating:
        raise _cannot(child, "no earlier stage dropped copies, as --dedup-against would")
    for number in deduplicating:
        others = _to_compare_with(child, ancestors[number], given)
        stages[number]["dedup_against"] = [*stages[number].get("dedup_against", ()), *others]
    stages[0] |= {name: getattr(given, name) for name in _FOR_THE_FIRST_STAGE if given.is_set(name)}
    for each in stages:
        each |= {
            name: value
            for name, value in given.unrecorded(Effect.NOTHING).items()
            if given.is_set(name)
        }
        each |= {"map": vars(given)["map"] if "map" in each else None, "shard_size": None}
        each |= {"append": each is stages[-1], "overwrite": each is not stages[-1]}
    return [(parse_options(**each), job.tokenizer) for each, job in zip(stages, jobs, strict=True)]


def _remove(comm: Communicator, settings: EncodeSettings) -> None:
    with Workspace(comm, settings.output, manifests_of(settings.recorded_at)) as work:
        on_root(comm, "clean", lambda: work.delete(work.ownership.listed()))


def append_to_child(
    comm: Communicator,
    child: Group,
    inputs: tuple[str, ...],
    tokenizer: TokenizerSource | None,
    given: Options,
) -> Summary:
    """A `tokenizer` stands in for the child's own, if that has moved. Collective."""
    stages = on_root(comm, "prepare", partial(_stages, child, inputs, given))
    dataset, temporaries = child.members[0].dataset, []
    for number, (options, source) in enumerate(stages):
        source = tokenizer if tokenizer and source == stages[-1][1] else source
        output = child.path if options.append else f"{child.path}.work/{signed(f'stage-{number}')}"
        settings, setup = settings_for(comm, inputs, output, source, options), None
        if not number:
            settings = replace(settings, for_child=dataset.prefix)
            held = on_root(comm, "prepare", dataset.input_records)
            setup, _ = only_new_inputs(comm, set_up(comm, settings), held)
            if not len(setup.catalog):
                manifests = {
                    each.prefix: each.manifest for each in child.with_holdouts if each.manifest
                }
                return summary_of(setup, manifests, {}, already_complete=True)
        summary, inputs = run_encode(comm, settings, setup), (settings.output,)
        temporaries.append(settings)
        if summary.skipped and not options.append and comm.rank == 0:
            log.info("stage %d dropped these of the new records: %s", number + 1, summary.skipped)
    for settings in temporaries[:-1]:
        _remove(comm, settings)
    if comm.rank == 0:
        with suppress(OSError):
            os.rmdir(child.path + ".work")
    return summary
