"""Publishing shards that have their final names already: writing one manifest is the commit.

The job's main manifest is written only if it still holds what the job found at its start, so of
two racing jobs one wins. Every other file that has a fixed name follows from that write: the side
files, and the manifests of a holdout and of further keys. These wait in the work folder under a
*journal*, which names the main manifest's hash. The winner moves them into place; or, if it is
killed first, the next job on this output does. A loser never touches them.
"""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

import xxhash

from dist_prep.datasets.dataset import Dataset
from dist_prep.datasets.manifest import RUN, SKIPPED, Manifest, shard_suffix
from dist_prep.datasets.run import RunRecord
from dist_prep.errors import ConflictError, DistPrepError, conflict
from dist_prep.inputs.readers.unpacking import InOrder, blocks_of
from dist_prep.output.notes import read_checked, write_checked
from dist_prep.output.records import dataset_paths, manifests_of, sizes_of
from dist_prep.output.staging import Listing, stage_records
from dist_prep.output.work_folder import Workspace
from dist_prep.storage import store, writing
from dist_prep.storage.files import write_stream
from dist_prep.storage.signed import signed, signed_paths


@dataclass(frozen=True)
class _Journal:
    """What must follow the write of a main manifest. Its paths start at the output's folder."""

    manifest: str
    hash: str  # of that manifest's bytes
    moves: list[tuple[str, str]]  # a waiting file, and its final name
    obsolete: list[str]
    overtaken: Sequence[str] = ()  # the journals and waiting files of jobs that now cannot commit


def _hash(data: bytes | None) -> str:
    return xxhash.xxh3_128_hexdigest(data or b"")


def _follow(work: Workspace, path: str, journal: _Journal) -> None:
    """Carry a journal out if its manifest has been written. Safe to repeat, also side by side."""
    folder = os.path.dirname(work.output)

    def is_committed() -> bool:
        return _hash(writing.current(os.path.join(folder, journal.manifest))) == journal.hash

    if not is_committed():
        return
    writing.delete(os.path.join(work.shared, name) for name in journal.overtaken)
    work.ownership.look()
    for waiting, name in journal.moves:
        try:
            source = store.open_file(os.path.join(work.shared, waiting), ahead=True)
            write_stream(
                staged := work.staged(os.path.join(folder, name)), blocks_of(InOrder(source))
            )
        except FileNotFoundError:
            _discard(work, path, journal)  # another job has done all but this
            return
        if not is_committed():
            return
        work.place({os.path.join(folder, name): staged})
    work.delete(os.path.join(folder, name) for name in journal.obsolete)
    _discard(work, path, journal)


def _discard(work: Workspace, path: str, journal: _Journal) -> None:
    writing.delete(os.path.join(work.shared, waiting) for waiting, _ in journal.moves)
    writing.delete([path])


def finish_interrupted_commits(work: Workspace) -> None:
    """Every job that writes datasets calls this before it looks at its output. Rank 0 only."""
    for path in signed_paths(work.shared, "journal"):
        if note := read_checked(path):
            _follow(work, path, _Journal(**note))


def first_shard_names(prefix: str, manifest: Manifest) -> dict[str, str]:
    """For the files of a single pair, the names that they get when an append makes it a shard."""
    first = manifest.shards[0]
    endings = () if first.suffix else first.endings
    return {prefix + ending: prefix + shard_suffix(0) + ending for ending in endings}


class CommitByManifest:
    """Made on rank 0 before the work starts, so that it notices a job that finishes meanwhile."""

    def __init__(self, work: Workspace, prefixes: Sequence[str]) -> None:
        """The first prefix is that of the main manifest."""
        self._work, self._main = work, prefixes[0]
        self._found = {prefix: writing.current(prefix + ".json") for prefix in prefixes}
        unused = os.path.join(work.shared, signed(f"waiting-{work.token}"))
        store.store_of(unused).check_commits(unused)

    def _write(self, prefix: str, data: bytes) -> None:
        self._work.make_folder_for(path := prefix + ".json")
        writing.commit(path, data, self._found[prefix], self._work.staged(path))
        self._found[prefix] = data

    def as_shards(self, prefix: str, manifest: Manifest) -> Manifest:
        """Make a single pair the first shard: PREFIX.bin must never hold just a part."""
        work, first = self._work, manifest.shards[0]
        if first.suffix:
            return manifest
        renamed = first_shard_names(prefix, manifest)
        sizes = sizes_of(renamed)
        if len(sizes) < len(renamed):
            raise conflict(prefix + ".json")
        work.ownership.claim_new({new: sizes[old] for old, new in renamed.items()})
        work.ownership.retire()
        for old, new in reversed(renamed.items()):
            writing.duplicate(old, new, work.staged(new))
        manifest = manifest.holding([replace(first, suffix=shard_suffix(0))])
        if not manifest.partition:  # the folder's record vouches for that manifest as it stands
            self._write(prefix, manifest.to_bytes())
            work.delete(renamed)
        return manifest

    def _check(self, manifests: Mapping[str, Manifest]) -> None:
        ours = self._work.ownership.look()
        if writing.current(self._main + ".json") != self._found[self._main]:
            raise conflict(self._main + ".json")
        for prefix, manifest in manifests.items():
            for shard in manifest.shards:
                for path in (prefix + shard.suffix + ending for ending in shard.endings):
                    if shard.origins_checksum and path not in ours:
                        raise DistPrepError(f"{path}: has gone. Run the same command again.")
            Dataset(prefix, manifest).check_counts()

    def _write_journal(
        self, manifests: Mapping[str, Manifest], old: Sequence[str], listing: Listing
    ) -> tuple[str, _Journal]:
        work, main = self._work, self._main + ".json"
        side_files = [prefix + ending for ending in (SKIPPED, RUN) for prefix in manifests]
        following = [path for path in side_files if os.path.exists(work.staged(path))]
        following += listing.side_files
        parent = os.path.join(os.path.dirname(work.output), "")
        following += [path for path in manifests_of(manifests) if path != main]
        work.ownership.check([main, *following])
        kept = {path for prefix, each in manifests.items() for path in dataset_paths(prefix, each)}
        kept |= {main, *following}
        # What is in the work folder by now cannot be committed after this job. Later files can.
        overtaken = list(map(os.path.basename, signed_paths(work.shared, "journal", "waiting")))
        moves = []
        for number, path in enumerate(following):
            waiting = signed(f"waiting-{work.token}-{number}")
            writing.place(work.staged(path), os.path.join(work.shared, waiting))
            moves.append((waiting, path.removeprefix(parent)))
        obsolete = [path.removeprefix(parent) for path in old if path not in kept]
        journal = _Journal(
            main.removeprefix(parent), _hash(listing.data), moves, obsolete, overtaken
        )
        write_checked(
            path := os.path.join(work.shared, signed(f"journal-{work.token}")), asdict(journal)
        )
        return path, journal

    def publish(
        self,
        manifests: Mapping[str, Manifest],
        run: RunRecord,
        listing: Listing | None = None,
        *,
        extends: bool = False,
    ) -> None:
        """`extends` says that each new dataset holds all that its old one did."""
        work = self._work
        self._check(manifests)
        stage_records(work, manifests, replace(run, merge="none"), listing)
        listing = listing or Listing(self._main, manifests[self._main].to_bytes(), [])
        old = list(work.ownership.retire())
        path, journal = self._write_journal(manifests, old, listing)
        claims = work.ownership.claims()  # as with journals, only those that are there by now
        try:
            if not extends:
                self._withdraw_others(old)
            self._write(self._main, listing.data)
        except ConflictError:
            with suppress(DistPrepError):
                _discard(work, path, journal)
            raise
        _follow(work, path, journal)
        work.settle(claims | work.ownership.own_claims)

    def _withdraw_others(self, old: Sequence[str]) -> None:
        """No reader may get an old holdout, or an old pair, beside the new main dataset."""
        if writing.current(self._main + ".json") != self._found[self._main]:
            raise conflict(self._main + ".json")
        prefixes = [path.removesuffix(".json") for path in old if path.endswith(".json")]
        datasets = [
            prefix for prefix in prefixes if not prefix.endswith(".run") or prefix in self._found
        ]
        self._work.delete(prefix + ".idx" for prefix in datasets)
        self._work.delete(prefix + ".json" for prefix in datasets if prefix != self._main)
