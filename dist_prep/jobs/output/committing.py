"""Publishing shards that have their final names already: writing the manifest is the commit."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dist_prep.errors import DistPrepError, conflict
from dist_prep.formats.dataset import Dataset
from dist_prep.formats.manifest import (
    SHARD_ENDING,
    TAGGED_SUFFIX,
    Manifest,
    run_bytes,
    shard_suffix,
)
from dist_prep.jobs.output.publishing import SKIPPED, existing_files, manifest_hash, run_facts
from dist_prep.jobs.output.workspace import Workspace
from dist_prep.storage import store, writing
from dist_prep.storage.files import write_file


def _files(prefix: str, manifest: Manifest) -> set[str]:
    own = {prefix + shard.suffix + ending for shard in manifest.shards for ending in shard.endings}
    shared = [".json", ".run.json"] + [".src"] * (not manifest.shards[0].origins_checksum)
    return own | {prefix + ending for ending in shared}


class Commit:
    """Made on rank 0 before the work starts, so that it notices a job that finishes meanwhile."""

    def __init__(self, work: Workspace, prefixes: Sequence[str]) -> None:
        self._work, self._prefixes = work, prefixes
        self._found = {prefix: writing.current(prefix + ".json") for prefix in prefixes}

    def _write(self, prefix: str, manifest: Manifest) -> None:
        path, data = prefix + ".json", manifest.to_bytes()
        writing.commit(path, data, self._found[prefix], self._work.staged(path))
        self._found[prefix] = data

    def as_shards(self, prefix: str, manifest: Manifest) -> Manifest:
        """Make a single pair the first shard: PREFIX.bin must never hold just a part."""
        first = manifest.shards[0]
        if not first.suffix:
            for ending in reversed(first.endings):
                name = prefix + shard_suffix(0) + ending
                writing.duplicate(prefix + ending, name, self._work.staged(name))
            manifest = manifest.holding([replace(first, suffix=shard_suffix(0))])
            self._write(prefix, manifest)
        self._work.delete(prefix + ending for ending in first.endings if ending != ".src")
        return manifest

    def _strays(self) -> list[str]:
        """Shards under these prefixes, of any run."""
        folder = os.path.dirname(self._prefixes[0])
        names = "|".join(re.escape(os.path.basename(prefix)) for prefix in self._prefixes)
        ours = re.compile(f"({names}){TAGGED_SUFFIX}{SHARD_ENDING}").fullmatch
        return [os.path.join(folder, name) for name in store.children(folder) if ours(name)]

    def publish(self, manifests: dict[str, Manifest], run: dict[str, Any]) -> None:
        """The first prefix is committed last. Until then, the same command does it all again."""
        work, strays = self._work, self._strays()
        old = [path for prefix in self._prefixes for path in existing_files(prefix)] + strays
        keep = {path for prefix, each in manifests.items() for path in _files(prefix, each)}
        there = set(strays)
        for prefix, manifest in manifests.items():
            if writing.current(prefix + ".json") != self._found[prefix]:
                raise conflict(prefix + ".json")  # before anything else is touched
            for shard in manifest.shards:
                for path in (prefix + shard.suffix + ending for ending in shard.endings):
                    if shard.origins_checksum and path not in there:
                        raise DistPrepError(f"{path}: has gone. Run the same command again.")
            Dataset(prefix, manifest).check_counts()
        hashes = {os.path.basename(each): manifest_hash(manifests[each]) for each in manifests}
        facts = run_bytes(run_facts(work, manifests, run) | {"merge": "none", "manifests": hashes})
        for prefix in manifests:
            write_file(staged := work.staged(prefix + ".run.json"), facts)
            writing.place(staged, prefix + ".run.json")
        for prefix in manifests:
            if os.path.exists(staged := work.staged(prefix + SKIPPED)):
                writing.place(staged, prefix + SKIPPED)
                keep.add(prefix + SKIPPED)
        self._work.delete(path for prefix in manifests if (path := prefix + ".idx") in old)
        for prefix in reversed(manifests):
            self._write(prefix, manifests[prefix])
        self._work.delete(path for path in dict.fromkeys(old) if path not in keep)
