"""Finding the datasets that a name stands for, and checking that they belong together."""

import glob
import hashlib
import os
import re
from collections import Counter
from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Self

from dist_prep.datasets.dataset import Dataset, as_prefix
from dist_prep.datasets.group import names
from dist_prep.datasets.group.record import Entry, read_partitions
from dist_prep.datasets.manifest import RUN, Manifest, parse_manifest, read_manifest
from dist_prep.errors import DistPrepError
from dist_prep.options import Options
from dist_prep.storage import store
from dist_prep.storage.paths import StrPath, absolute, real, without_secrets

_LOOKED_AT = 4  # entries of a folder that has no record


@dataclass(frozen=True)
class Member:
    prefix: str
    manifest: Manifest | None  # another tool's pair has none

    @cached_property
    def dataset(self) -> Dataset:
        return Dataset(self.prefix, self.manifest)

    @property
    def key(self) -> str | None:
        return ((self.manifest and self.manifest.options) or {}).get("key")

    @property
    def side(self) -> str:
        return "valid" if self.manifest and self.manifest.is_held_out else "train"

    @property
    def partition(self) -> str | None:
        return self.manifest.partition if self.manifest else None

    @property
    def folder(self) -> str:
        """The name of a partition's folder."""
        return os.path.basename(os.path.dirname(self.prefix))

    @property
    def training_set(self) -> str:
        return names.training_set(self.prefix) if self.side == "valid" else self.prefix

    @property
    def skip_list_prefix(self) -> str:
        """All the partitions of a key have the same skip list."""
        return names.shared_by_partition(self.training_set) if self.partition else self.prefix

    @property
    def output(self) -> str:
        """What -o was."""
        if self.partition:
            return names.folder_of_partition(self.prefix)
        options = self.dataset.job.options if self.dataset.job else Options()
        return self.training_set.removesuffix(names.of_keys("", options).get(self.key or "", ""))

    @property
    def main_prefix(self) -> str:
        """Of the run record that speaks for the whole job."""
        if self.partition:
            return names.record_path(self.output).removesuffix(".json")
        options = self.dataset.job.options if self.dataset.job else Options()
        return next(iter(names.of_keys(self.output, options).values()))

    def holdout(self) -> "Member | None":
        """The documents that were held out from this dataset, if they stand beside it."""
        train, prefix = self.manifest, names.held_out(self.prefix)
        valid = read_manifest(prefix) if train else None
        if not (train and valid and valid.is_held_out):
            return None
        return Member(prefix, valid) if train.was_split or train.inputs == valid.inputs else None


def member_at(path: StrPath) -> Member:
    prefix = absolute(as_prefix(path))
    return Member(prefix, read_manifest(prefix))


def member_of(dataset: Dataset) -> Member:
    return Member(dataset.prefix, dataset.manifest)


@dataclass(frozen=True)
class Group:
    path: str
    members: list[Member]
    is_one: bool = False  # the path names one dataset, so its holdout is not among the members

    @property
    def with_holdouts(self) -> list[Member]:
        holdout = self.members[0].holdout() if self.is_one else None
        return [*self.members, holdout] if holdout else self.members

    @property
    def is_pairs(self) -> bool:
        options = self.members[0].manifest and self.members[0].manifest.options
        return not self.is_one and bool(options and options.get("chosen"))

    def without(self, partitions: Container[str]) -> Self:
        """Less some partitions, given as `single_partitions` gives them."""
        left = [each for each in self.members if real(each.training_set) not in partitions]
        return self if self.is_one else replace(self, members=left)

    def of_one_key(self, side: str | None = "train") -> list[Member]:
        """Those on one side of the holdout; or with None, on both. One that is named counts."""
        if len(keys := sorted({each.key or "" for each in self.members})) > 1:
            raise DistPrepError(
                f"{self.path}: has datasets for the keys {', '.join(keys)}, which must not be "
                f"mixed. Name them, as in {self.members[0].prefix}."
            )
        return [each for each in self.members if self.is_one or side in (None, each.side)]

    def pairs(self, side: str) -> list[tuple[Member, Member]]:
        """The chosen and the rejected answers of each partition."""
        options = (self.members[0].manifest and self.members[0].manifest.options) or {}
        sides = (
            [e for e in self.members if (e.key, e.side) == (options[name], side)]
            for name in ("chosen", "rejected")
        )
        return list(zip(*sides, strict=True))


def _incomplete(path: str, why: str) -> DistPrepError:
    return DistPrepError(
        f"{path}: {why}, so datasets may be missing. Finish the job or the copy that makes it; or "
        f"name single datasets, as in {names.of_partition(path, 'VALUE')}."
    )


def _checked(path: str, members: list[Member]) -> Group:
    """Each dataset counts all the job's records, and together they must hold those."""
    held, jobs = Counter[str | None](), set()
    for each in members:
        assert each.manifest
        held[each.key] += each.manifest.documents
        jobs.add(tuple(each.manifest.inputs))
    for each in members:
        assert each.manifest
        if held[each.key] != each.manifest.documents + each.manifest.counts.elsewhere:
            raise _incomplete(path, "its datasets do not hold all the documents that they count")
    group = Group(path, members)
    if len(jobs) > 1 or (group.is_pairs and (len(held) != 2 or len(set(held.values())) > 1)):
        raise _incomplete(path, "its datasets are not all those of one job")
    return group


def _holds_a_partition(folder: str) -> bool:
    others = (
        name for name in store.children(folder) if not names.is_shared(name) and name[0] not in "._"
    )
    for child in (os.path.join(folder, name) for name in islice(others, _LOOKED_AT)):
        start = os.path.basename(names.of_partition("", ""))
        inside = store.children(child) if store.is_folder(child) else []
        stems = (
            name.removesuffix(".json") for name in inside if re.fullmatch(rf"{start}.*\.json", name)
        )
        if any(
            member_at(os.path.join(child, stem)).partition for stem in islice(stems, _LOOKED_AT)
        ):
            return True
    return False


def _partitions(folder: str) -> Group | None:
    """They count only if the folder's record vouches for all of them."""
    if not (record := read_partitions(folder)):
        if _holds_a_partition(folder):
            raise _incomplete(folder, f"lacks {os.path.basename(names.record_path(folder))}")
        return None

    def opened(entry: Entry) -> Member:
        prefix = os.path.join(folder, entry.prefix)
        stored = store.read(prefix + ".json") if store.is_file(prefix + ".json") else b""
        if hashlib.sha256(stored).hexdigest() != entry.manifest_sha256:
            raise _incomplete(folder, f"{entry.prefix}.json is not the one that its record lists")
        return Member(prefix, parse_manifest(prefix + ".json", stored))

    if not (members := list(store.each(opened, record.datasets, remote=store.is_far(folder)))):
        raise _incomplete(folder, "its record lists no dataset")
    return _checked(folder, members)


def _keys(output: str) -> Group | None:
    """The datasets of a job that has several keys, or pairs."""
    folder, start = os.path.split(names.of_key(output, ""))
    beside = [os.path.basename(each) + ".json" for each in names.pair(output)]
    with suppress(OSError, DistPrepError):  # a web server may give no listing
        beside = store.children(folder)
    paths = (os.path.join(folder, name) for name in beside if name.startswith(start))
    found = (
        member_at(path[:-5]) for path in paths if path.endswith(".json") and not path.endswith(RUN)
    )
    members = [
        each for each in found if each.manifest and each.output == output != each.training_set
    ]
    return _checked(output, members) if members else None


def several_at(path: StrPath) -> Group | None:
    """The group whose -o this was, unless the path names a single dataset or something else."""
    output = absolute(without_secrets(path))
    status = store.find(output)
    is_folder = status is not None and status.kind == "folder"
    if read_manifest(output) or store.is_file(output + ".idx"):
        if is_folder and read_partitions(output):
            raise DistPrepError(
                f"{output}: names both a dataset and a folder of partitions, and one may be left "
                "from an older job. Run the newer job again with --overwrite, or move one away."
            )
        return None
    return (_partitions(output) if is_folder else None) or (None if status else _keys(output))


def open_group(path: StrPath) -> Group:
    if group := several_at(path):
        return group
    dataset = Dataset(path)
    return Group(dataset.prefix, [member_of(dataset)], is_one=True)


def paths_in(text: str) -> list[str]:
    """Commas part several paths, unless the whole names something. A secret may hold a comma."""
    is_one = re.match(r"https?://[^,]*[?@]", text) or any(
        os.path.exists(text + e) for e in ("", ".idx", ".json")
    )
    return [text] if is_one else [part.strip() for part in text.split(",") if part.strip()]


def single_partitions(paths: Iterable[str]) -> set[str]:
    """Those of some paths that name one partition each. Its folder must not count it again."""
    members = (member_at(path) for path in paths if not glob.has_magic(path))
    return {real(each.training_set) for each in members if each.partition}
