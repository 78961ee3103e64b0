"""The check under every removal and rename: a job replaces only what our records say we wrote.

A finished output is listed by its own record (see `records`). A file that no record lists yet, or
any more, is listed by a *claim* in the work folder. The claim is written before the file appears
or its record goes, so a kill never leaves a file that the next run cannot account for.
"""

import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cache

from dist_prep.errors import DistPrepError
from dist_prep.output.notes import digest, read_checked, write_checked
from dist_prep.output.records import Sizes, listed_by, sizes_of, still_there
from dist_prep.storage import store
from dist_prep.storage.signed import signed, signed_paths


def not_ours(path: str) -> DistPrepError:
    return DistPrepError(
        f"{path}: exists, and dist_prep has no record of writing it as it stands, so "
        "not even --overwrite replaces it. Move or remove it, or choose another -o."
    )


@dataclass(frozen=True)
class Claim:
    """Its paths are relative to the output's folder, which may be moved or copied."""

    files: Sizes
    records: list[str]  # those of the job that made the claim
    retired: bool  # whether these are an old output's files, and not a new one's


class Ownership:
    def __init__(self, work_folder: str, records: Sequence[str]) -> None:
        self._work_folder, self._records = work_folder, records
        self._parent = os.path.dirname(work_folder) + "/"
        self.known: set[str] = set()  # the files that were ours at the last `look`
        self.own_claims: dict[str, Claim | None] = {}  # those that this rank has made

    def listed(self) -> Sizes:
        """The files of the finished output that this job would replace."""
        return listed_by(self._records)

    def claims(self) -> dict[str, Claim | None]:
        """The claims of all runs, by their paths. A torn one is None."""
        paths = signed_paths(self._work_folder, "claim")
        notes = store.each(read_checked, paths, remote=store.is_far(self._work_folder))
        return {
            path: Claim(**note) if note else None for path, note in zip(paths, notes, strict=True)
        }

    def _claimed(self, claim: Claim) -> Sizes:
        return still_there({self._parent + name: size for name, size in claim.files.items()})

    def look(self) -> set[str]:
        """Find all the files that this job may replace or remove."""
        self.known = set(self.listed())
        with store.listed_once():
            for claim in filter(None, self.claims().values()):
                store.expect_many_in(self._parent)
                self.known.update(self._claimed(claim))
        return self.known

    def check(self, paths: Iterable[str]) -> None:
        """Refuse if someone else's file has one of these names."""
        unknown = sizes_of(path for path in paths if path not in self.known)
        if unknown and (foreign := unknown.keys() - self.look()):
            raise not_ours(min(foreign))

    def _claim(self, files: Sizes, *, retired: bool) -> None:
        claim = Claim(
            {path.removeprefix(self._parent): size for path, size in files.items()},
            [record.removeprefix(self._parent) for record in self._records],
            retired,
        )
        name = signed("claim-" + digest(asdict(claim)).hex())
        write_checked(path := os.path.join(self._work_folder, name), asdict(claim))
        self.own_claims[path] = claim
        self.known.update(files)

    def sizes_claimed(self, claims: Iterable[Claim | None]) -> Sizes:
        """The new files that these claims announce, whether they have arrived or not."""
        new = (claim for claim in claims if claim and not claim.retired)
        return {self._parent + name: size for claim in new for name, size in claim.files.items()}

    def claim_new(self, files: Sizes) -> None:
        """Call this before writing files that no record lists yet."""
        self.check(files)
        self._claim(files, retired=False)

    def retire(self) -> Sizes:
        """Call this before the old output's record is replaced. Returns that output's files."""
        if old := self.listed():
            self._claim(old, retired=True)
        return old

    def leftovers(self, claims: Iterable[Claim | None]) -> list[str]:
        """The files of these claims that belong to no finished output."""
        listed = cache(lambda records: listed_by(self._parent + name for name in records))
        found: list[str] = []
        for claim in filter(None, claims):
            live = listed(tuple(claim.records))
            loose = {n: size for n, size in claim.files.items() if self._parent + n not in live}
            found += self._claimed(Claim(loose, claim.records, claim.retired))
        return list(dict.fromkeys(found))
