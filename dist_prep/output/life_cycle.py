"""The life of any output, whichever job writes it.

    open the work folder > is it done? > what is in the way? > stage > commit > clean up

`Workspace` opens, stages and cleans up, and each of the two commits has a module. The questions in
between are answered here, on rank 0.
"""

import os
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import cache

from dist_prep.datasets.dataset import Dataset
from dist_prep.datasets.group import names
from dist_prep.datasets.group.opening import open_group
from dist_prep.datasets.group.record import read_partitions
from dist_prep.datasets.manifest import RUN, SKIPPED, shard_suffix
from dist_prep.datasets.run import read_run
from dist_prep.datasets.shard_files import ShardFile
from dist_prep.datasets.skip_list_check import check_skip_list
from dist_prep.errors import DistPrepError
from dist_prep.output.ownership import not_ours
from dist_prep.output.records import dataset_paths, listed_by, manifests_of
from dist_prep.output.trainer_caches import refuse_stale_caches
from dist_prep.output.work_folder import Workspace, already_there
from dist_prep.storage import receipt, store
from dist_prep.storage.paths import real

_ENDINGS = (".idx", ".bin", ".json", ".src", RUN, SKIPPED)


def replacement_test(records: Sequence[str], paths: Iterable[str]) -> Callable[[str], bool]:
    """A test for whether a job would replace a file: one of its old output, or one of `paths`."""

    @cache
    def replaced() -> set[str]:
        return set(map(real, [*listed_by(records), *paths]))

    real_folder = cache(real)  # a job may have a million inputs

    def test(path: str) -> bool:
        folder, name = os.path.split(path)
        direct = os.path.join(real_folder(folder), name)
        return (real(path) if os.path.islink(path) else direct) in replaced()

    return test


def output_test(output: str, prefixes: Sequence[str]) -> Callable[[str], bool]:
    """The same test, for a job that writes datasets."""
    paths = [prefix + ending for prefix in prefixes for ending in _ENDINGS]
    return replacement_test(records_at(output, prefixes), paths)


def records_at(output: str, prefixes: Sequence[str]) -> list[str]:
    """The records of a job's datasets, and of any older ones that its name would open instead."""
    return list(dict.fromkeys([*manifests_of([*prefixes, output]), names.record_path(output)]))


def written_datasets(main: str) -> list[Dataset]:
    """Those of the run whose main record, a manifest or that of partitions, has this prefix."""
    folder = os.path.dirname(main)
    if main == names.shared(folder) and read_partitions(folder):
        return [each.dataset for each in open_group(folder).members]
    return [Dataset(os.path.join(folder, name)) for name in read_run(main).datasets]


def _jobs_of_whole(record: str, listed: Container[str]) -> Iterator[str | None]:
    """For each part of an output, the job that wrote it; or None if one of its files is gone."""
    if record.endswith(receipt.ENDING):
        found, folder = receipt.read_receipt(record), os.path.dirname(record)
        is_whole = found and all(os.path.join(folder, name) in listed for name in found.files)
        yield found.job if found and is_whole else None
        return
    for dataset in written_datasets(record.removesuffix(".json")):
        dataset.stamps()
        check_skip_list(dataset.prefix, dataset.manifest)
        paths = dataset_paths(dataset.prefix, dataset.manifest) if dataset.manifest else [""]
        yield dataset.run.job if dataset.origins() and all(e in listed for e in paths) else None


def finished_job(work: Workspace, records: Sequence[str]) -> str | None:
    """The hash of the job that wrote the output with these records, if all of it is there."""
    try:
        listed = work.ownership.listed()
        jobs = {job for record in records for job in _jobs_of_whole(record, listed)}
    except (DistPrepError, OSError):
        return None
    return jobs.pop() if len(jobs) == 1 else None


def is_done(work: Workspace, records: Sequence[str], job: str, *, overwrite: bool) -> bool:
    """If so, it also clears away what a killed run has left."""
    if done := not overwrite and finished_job(work, records) == job:
        work.settle_unchanged()
    return done


def check_room(
    work: Workspace, prefixes: Sequence[str], files: Sequence[ShardFile], *, sharded: bool
) -> None:
    """Refuse at the start what publishing would refuse at the end, as far as that is known."""
    shards = [prefix + (shard_suffix(0) if sharded else "") for prefix in prefixes]
    paths = [prefix + ending for prefix in prefixes for ending in _ENDINGS]
    work.ownership.check(paths + [file.path(shard) for shard in shards for file in files])
    refuse_stale_caches(shards)


def check_folder(work: Workspace) -> None:
    """For an output that is a whole folder, which must hold nothing of anyone else's."""
    if store.is_file(work.output):
        raise not_ours(work.output)
    if store.is_folder(work.output):
        inside = store.files_under(work.output)
        work.ownership.check(os.path.join(work.output, name) for name in inside)


def refuse_existing(work: Workspace, changes: Sequence[str] = (), advice: str = "") -> None:
    if old := work.ownership.listed():
        raise already_there(min(old, key=lambda path: not path.endswith(".idx")), changes, advice)
