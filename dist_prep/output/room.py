"""What stands at a job's output before it starts: its finished work, or something else."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from dist_prep.errors import DistPrepError
from dist_prep.formats.dataset import Dataset
from dist_prep.formats.manifest import SKIPPED, Manifest, read_run, shard_suffix
from dist_prep.formats.shard_files import ShardFile
from dist_prep.output.ownership import not_ours
from dist_prep.output.records import listed_by, manifests_of
from dist_prep.output.trainer_caches import refuse_stale_caches
from dist_prep.output.work_folder import Workspace, already_there
from dist_prep.storage import store
from dist_prep.storage.paths import real

_ENDINGS = (".idx", ".bin", ".json", ".src", ".run.json", SKIPPED)


def replacement_test(records: Sequence[str], names: Iterable[str]) -> Callable[[str], bool]:
    """A test for whether a job would replace a file: one of its old output, or one of `names`."""

    @cache
    def replaced() -> set[str]:
        return set(map(real, [*listed_by(records), *names]))

    real_folder = cache(real)  # a job may have a million inputs

    def test(path: str) -> bool:
        folder, name = os.path.split(path)
        direct = os.path.join(real_folder(folder), name)
        return (real(path) if os.path.islink(path) else direct) in replaced()

    return test


def output_test(prefixes: Sequence[str]) -> Callable[[str], bool]:
    """The same test, for a job that writes datasets."""
    names = [prefix + ending for prefix in prefixes for ending in _ENDINGS]
    return replacement_test(manifests_of(prefixes), names)


def finished(prefixes: Sequence[str], job: str) -> dict[str, Manifest] | None:
    """The manifests, if the job with this identity has written all its datasets."""
    run, manifests = read_run(prefixes[0]), {}
    if run.get("job") != job:
        return None
    for prefix in prefixes:
        if os.path.basename(prefix) not in run.get("datasets", ()):
            continue  # a holdout that came out empty
        try:
            dataset = Dataset(prefix)
            dataset.stamps()
            if not dataset.manifest or not dataset.origins() or read_run(prefix).get("job") != job:
                return None
        except (DistPrepError, OSError):
            return None
        manifests[prefix] = dataset.manifest
    return manifests or None


def check_room(
    work: Workspace, prefixes: Sequence[str], files: Sequence[ShardFile], *, sharded: bool
) -> None:
    """Refuse at the start what publishing would refuse at the end, as far as that is known."""
    shards = [prefix + (shard_suffix(0) if sharded else "") for prefix in prefixes]
    names = [prefix + ending for prefix in prefixes for ending in _ENDINGS]
    work.ownership.check(names + [file.path(shard) for shard in shards for file in files])
    refuse_stale_caches(shards)


def check_folder(work: Workspace) -> None:
    """For an output that is a whole folder, which must hold nothing of anyone else's."""
    if store.is_file(work.output):
        raise not_ours(work.output)
    if store.is_folder(work.output):
        names = store.files_under(work.output)
        work.ownership.check(os.path.join(work.output, name) for name in names)


def refuse_existing(work: Workspace, changes: Sequence[str] = ()) -> None:
    if old := work.ownership.listed():
        raise already_there(min(old, key=lambda path: not path.endswith(".idx")), changes)
