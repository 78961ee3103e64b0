"""Publishing shards that have their final names already: writing the manifest is the commit."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dist_prep.errors import DistPrepError, conflict
from dist_prep.formats.dataset import Dataset
from dist_prep.formats.manifest import (
    Manifest,
    run_bytes,
    shard_suffix,
)
from dist_prep.jobs.output.publishing import manifest_hash, run_facts
from dist_prep.jobs.output.records import SKIPPED, dataset_paths, manifests_of, sizes_of
from dist_prep.jobs.output.workspace import Workspace
from dist_prep.storage import writing
from dist_prep.storage.files import write_file


def first_shard_names(prefix: str, manifest: Manifest) -> dict[str, str]:
    """For the files of a single pair, the names that they get when an append makes it a shard."""
    first = manifest.shards[0]
    endings = () if first.suffix else first.endings
    return {prefix + ending: prefix + shard_suffix(0) + ending for ending in endings}


class Commit:
    """Made on rank 0 before the work starts, so that it notices a job that finishes meanwhile."""

    def __init__(self, work: Workspace, prefixes: Sequence[str]) -> None:
        self._work = work
        self._found = {prefix: writing.current(prefix + ".json") for prefix in prefixes}

    def _write(self, prefix: str, manifest: Manifest) -> None:
        path, data = prefix + ".json", manifest.to_bytes()
        writing.commit(path, data, self._found[prefix], self._work.staged(path))
        self._found[prefix] = data

    def as_shards(self, prefix: str, manifest: Manifest) -> Manifest:
        """Make a single pair the first shard: PREFIX.bin must never hold just a part."""
        work, first = self._work, manifest.shards[0]
        if first.suffix:
            return manifest
        renamed = first_shard_names(prefix, manifest)
        sizes = sizes_of(renamed)
        work.ownership.claim_new({new: sizes[old] for old, new in renamed.items()})
        work.ownership.retire()
        for old, new in reversed(renamed.items()):
            writing.duplicate(old, new, work.staged(new))
        manifest = manifest.holding([replace(first, suffix=shard_suffix(0))])
        self._write(prefix, manifest)
        work.delete(renamed)
        return manifest

    def publish(self, manifests: dict[str, Manifest], run: dict[str, Any]) -> None:
        """The first prefix is committed last. Until then, the same command does it all again."""
        work = self._work
        ours = work.ownership.look()
        for prefix, manifest in manifests.items():
            if writing.current(prefix + ".json") != self._found[prefix]:
                raise conflict(prefix + ".json")  # before anything else is touched
            for shard in manifest.shards:
                for path in (prefix + shard.suffix + ending for ending in shard.endings):
                    if shard.origins_checksum and path not in ours:
                        raise DistPrepError(f"{path}: has gone. Run the same command again.")
            Dataset(prefix, manifest).check_counts()
        work.ownership.check(manifests_of(manifests))
        old = work.ownership.retire()
        hashes = {os.path.basename(each): manifest_hash(manifests[each]) for each in manifests}
        facts = run_bytes(run_facts(work, manifests, run) | {"merge": "none", "manifests": hashes})
        for prefix in manifests:
            write_file(work.staged(prefix + ".run.json"), facts)
        side_files = [prefix + ending for ending in (".run.json", SKIPPED) for prefix in manifests]
        work.place(
            {path: work.staged(path) for path in side_files if os.path.exists(work.staged(path))}
        )
        claims = work.ownership.claims()  # any later ones are those of the next job
        kept = {path for prefix, each in manifests.items() for path in dataset_paths(prefix, each)}
        work.delete(prefix + ".idx" for prefix in manifests)
        for prefix in reversed(manifests):
            self._write(prefix, manifests[prefix])
        work.delete(path for path in old if path not in kept)
        work.settle(claims)
