"""The datasets that `--dedup-against` names, and whether they can be compared with."""

import os
import shlex
from typing import NamedTuple

from dist_prep.datasets.dataset import Dataset
from dist_prep.datasets.group.opening import open_group
from dist_prep.datasets.manifest import Manifest
from dist_prep.datasets.shard_files import HASHES, SKETCHES, SKETCHES_V1
from dist_prep.errors import DistPrepError, UsageError
from dist_prep.jobs.encode.prepare.settings import EncodeSettings
from dist_prep.options import Options
from dist_prep.output.notes import digest
from dist_prep.storage.paths import common_folder, real


class Other(NamedTuple):
    name: str  # relative to the common folder of them all
    prefix: str
    manifest: Manifest


def _rendering(options: Options) -> tuple[str | None, str | None]:
    return options.chat_hash, options.chat_arg


def _why_unlike(dataset: Dataset, manifest: Manifest, settings: EncodeSettings) -> str | None:
    """Why its hashes or its sketches do not say the same as this job's."""
    options, theirs = settings.options, manifest.made_with
    if SKETCHES_V1 in dataset.files and options.near_dedup:
        return "its sketches are of version 1, which an earlier release made by other rules"
    if (needed := SKETCHES if options.near_dedup else HASHES) not in dataset.files:
        return f"it has no .{needed.name} file"
    if manifest.compared_by != settings.compared_by:
        by = [each or "their text" for each in (manifest.compared_by, settings.compared_by)]
        return f"its records were compared by {by[0]}, and this job's --dedup-by is {by[1]}"
    if manifest.sketches and settings.sketches and manifest.sketches != settings.sketches:
        return f"it holds {manifest.sketches.layout}, and this job has {settings.sketches.layout}"
    if not manifest.options or not theirs or settings.compared_by:
        return None
    if bool(manifest.options.get("aligned_with")) != options.align_keys:
        return "only one of the two has pairs or --align-keys, whose texts are hashed together"
    if not options.near_dedup and _rendering(theirs) != _rendering(options):
        return (
            "it has another chat template or --chat-arg, or only one of the two has chats; and "
            "without --near-dedup, the rendered texts are compared"
        )
    return None


def _cannot_compare(prefix: str, why: str, settings: EncodeSettings) -> DistPrepError:
    similarity = settings.options.near_dedup
    flags = f"--near-dedup {similarity}" if similarity else "--dedup"
    flags += f" --dedup-by {shlex.quote(settings.compared_by)}" if settings.compared_by else ""
    return DistPrepError(
        f"{prefix}: --dedup-against cannot compare with it, since {why}. Encode both alike: "
        f"`dist-prep info {shlex.quote(prefix)} --config > job.toml` saves its job, and "
        f"`dist-prep encode --config job.toml {flags} --overwrite` runs that again."
    )


def _manifest(dataset: Dataset, settings: EncodeSettings) -> Manifest:
    prefix, manifest = dataset.prefix, dataset.manifest
    is_inside = settings.partitioned and real(prefix).startswith(settings.output + "/")
    if is_inside or real(prefix) in map(real, settings.datasets):
        raise UsageError(
            f"{prefix}: is this job's own output, so --dedup-against cannot name it. To add to "
            "it, pass --append, which compares with what it holds."
        )
    if not manifest:
        raise _cannot_compare(prefix, "it has no manifest", settings)
    if why := _why_unlike(dataset, manifest, settings):
        raise _cannot_compare(prefix, why, settings)
    return manifest


def open_others(settings: EncodeSettings) -> list[Other]:
    """A dataset's holdout counts as part of it."""
    groups = map(open_group, settings.options.dedup_against)
    datasets = {each.prefix: each.dataset for group in groups for each in group.with_holdouts}
    root = os.path.join(common_folder(map(os.path.dirname, datasets)), "")
    return [
        Other(prefix.removeprefix(root), prefix, _manifest(dataset, settings))
        for prefix, dataset in datasets.items()
    ]


def others_hash(others: list[Other]) -> str | None:
    facts = [(each.name, each.manifest.to_bytes().decode()) for each in others]
    return digest(facts).hex()[:16] if others else None
