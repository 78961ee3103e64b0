"""The datasets that `--dedup-against` names, and whether they can be compared with."""

import os
import shlex
from typing import NamedTuple

from dist_prep.errors import DistPrepError, UsageError
from dist_prep.formats.dataset import Dataset
from dist_prep.formats.manifest import Manifest, holdout_of
from dist_prep.formats.partitioned import prefixes_at
from dist_prep.formats.shard_files import HASHES, SKETCHES
from dist_prep.jobs.encode.settings import EncodeSettings
from dist_prep.options import Options
from dist_prep.output.notes import digest
from dist_prep.storage.paths import common_folder, real


class Other(NamedTuple):
    name: str  # relative to the common folder of them all
    prefix: str
    manifest: Manifest


def _rendering(options: Options) -> tuple[str | None, str | None]:
    return options.chat_hash, options.chat_arg


def _manifest(dataset: Dataset, settings: EncodeSettings) -> Manifest:
    options, prefix, manifest = settings.options, dataset.prefix, dataset.manifest
    is_inside = settings.partitioned and real(prefix).startswith(settings.output + "/")
    if is_inside or real(prefix) in map(real, settings.datasets):
        raise UsageError(
            f"{prefix}: is this job's own output, so --dedup-against cannot name it. To add to "
            "it, pass --append, which compares with what it holds."
        )
    needed, flag = (
        (SKETCHES, f"--near-dedup {options.near_dedup}")
        if options.near_dedup
        else (HASHES, "--dedup")
    )
    if not manifest or needed not in dataset.files:
        config = f"dist-prep info {shlex.quote(prefix)} --config > job.toml"
        raise DistPrepError(
            f"{prefix}: has no .{needed.name} file, which --dedup-against needs. Encode it again "
            f"with {flag}: `{config}` saves its job, which `dist-prep encode --config job.toml "
            f"{flag} --overwrite` runs."
        )
    if manifest.options and bool(manifest.options.get("aligned_with")) != options.align_keys:
        raise DistPrepError(
            f"{prefix}: cannot be compared with, since only one of the two jobs has pairs or "
            "--align-keys, whose texts are hashed together. Encode both alike."
        )
    theirs = manifest.made_with
    if theirs and not options.near_dedup and _rendering(theirs) != _rendering(options):
        raise DistPrepError(
            f"{prefix}: was made with another chat template or --chat-arg, or only one of the two "
            "jobs has chats. --dedup compares the rendered texts, so it would miss the copies. "
            "Encode both with the same template; or both with --near-dedup, which ignores it."
        )
    return manifest


def open_others(settings: EncodeSettings) -> list[Other]:
    """A dataset's holdout counts as part of it."""
    datasets = {}
    for named in (
        Dataset(prefix) for path in settings.options.dedup_against for prefix in prefixes_at(path)
    ):
        datasets[named.prefix] = named
        if valid := holdout_of(named.prefix):
            datasets[valid] = Dataset(valid)
    root = os.path.join(common_folder(map(os.path.dirname, datasets)), "")
    return [
        Other(prefix.removeprefix(root), prefix, _manifest(dataset, settings))
        for prefix, dataset in datasets.items()
    ]


def others_hash(others: list[Other]) -> str | None:
    facts = [(each.name, each.manifest.to_bytes().decode()) for each in others]
    return digest(facts).hex()[:16] if others else None
