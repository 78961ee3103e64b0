"""The folders that an export fills: checking them, staging their files, and publishing them.

On a disk a staged folder is renamed into place whole. A bucket cannot do that, so there the old
files go first, each new file is sent when it is finished, and the receipt comes last. Meanwhile
the folder holds a marker that says that it is unfinished.
"""

import os
from dataclasses import replace

from dist_prep.errors import DistPrepError, UsageError
from dist_prep.output.work_folder import Workspace
from dist_prep.storage import receipt, store
from dist_prep.storage.files import sync_folder, write_file
from dist_prep.storage.paths import common_folder
from dist_prep.storage.receipt import Receipt


class Folder:
    def __init__(self, work: Workspace, path: str) -> None:
        self._work, self.path = work, path
        # Ranks on one host share a stage, and each sends all that it finds in its folder.
        self.staged = work.staged(path) + (f"-{work.comm.rank}" if work.remote else "")
        self.sent: dict[str, int] = {}  # the sizes of the files that this rank sent to a bucket

    def check(self, dataset: str) -> None:
        """An export replaces the whole folder, so that must hold nothing else."""
        if os.path.lexists(self.path) and not os.path.isdir(self.path):
            raise DistPrepError(f"{self.path}: is not a folder. Choose another -o.")
        if common_folder([self.path, os.getcwd()]) == self.path:
            raise UsageError(f"{self.path}: holds the working directory. Give -o a new folder.")
        old = receipt.read_receipt(receipt.of_folder(self.path))
        if old and old.dataset != dataset:
            raise DistPrepError(f"{self.path}: holds an export of {old.dataset}. Use a new folder.")
        for name in store.files_under(self.path):
            if os.path.join(self.path, name) not in self._work.ownership.known:
                raise DistPrepError(
                    f"{self.path}: holds {name}, which dist_prep has no record of exporting. Use a "
                    "new folder, or remove this one yourself."
                )

    def mark_unfinished(self) -> None:
        staged = self._work.staged(receipt.UNFINISHED)
        write_file(staged, b"dist-prep export has not finished this folder. Run it again.\n")
        self._work.place({f"{self.path}/{receipt.UNFINISHED}": staged})

    def _staged_sizes(self) -> dict[str, int]:
        names = store.files_under(self.staged)
        return {name: os.path.getsize(os.path.join(self.staged, name)) for name in names}

    def send(self) -> None:
        """In a bucket, give what this rank has staged so far its final name."""
        if self._work.remote and (sizes := self._staged_sizes()):
            self._work.place({f"{self.path}/{name}": f"{self.staged}/{name}" for name in sizes})
            self.sent |= sizes

    def gather_sent(self) -> None:
        """Collective."""
        self.sent = {
            name: size for some in self._work.comm.gather(self.sent) for name, size in some.items()
        }

    def finish(self, facts: Receipt) -> None:
        """Add the receipt. `facts` lists what all ranks have sent. Rank 0 only."""
        files = facts.files | self._staged_sizes()
        self.send()
        self._work.delete([f"{self.path}/{receipt.UNFINISHED}"])
        listing = replace(facts, files=dict(sorted(files.items())))
        write_file(receipt.of_folder(self.staged), listing.to_bytes())
        self.send()
        for parent, _, _ in os.walk(self.staged):
            sync_folder(parent)


def make_room(
    work: Workspace,
    folders: list[Folder],
    dataset: str,
    listing: str | None = None,
    *,
    overwrite: bool,
) -> None:
    """`listing` is the file that a reader opens first, if there is one. Rank 0 only."""
    for folder in folders:
        folder.check(dataset)
    # A killed run of this job may have finished one folder of two.
    is_resumed = bool(work.ownership.claims()) and not store.is_file(
        receipt.of_folder(folders[0].path)
    )
    if not overwrite and not is_resumed and (old := work.ownership.listed()):
        folder_with_export = os.path.dirname(min(old, key=len))
        raise DistPrepError(
            f"{folder_with_export}: holds an export. Pass --overwrite to replace it."
        )
    if work.remote:
        old, claims = work.ownership.retire(), work.ownership.claims()
        for folder in folders:
            folder.mark_unfinished()
        work.delete(path for path in old if path.endswith(receipt.ENDING))
        work.delete(f"{folder.path}/{listing}" for folder in folders if listing)
        work.delete(
            path
            for path in work.ownership.leftovers(claims.values())
            if not path.endswith(receipt.UNFINISHED)
        )


def publish(work: Workspace, *, overwrite: bool) -> None:
    """Rank 0 only."""
    if work.remote:
        work.settle(work.ownership.claims())
    else:
        work.publish(overwrite=overwrite)
