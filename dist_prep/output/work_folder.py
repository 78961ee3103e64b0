"""`OUTPUT.work/`: a job's lock and temporaries, and the way its files get their final names.

Files are written and synced in a stage folder. Renaming that folder to `ready` commits the job:
from then on, this run or the next moves them into place, every `.idx` last. So whoever finds an
`.idx` finds a complete set.

Locks only spare a second job its work, since they do not hold on every file system. What keeps two
jobs apart is this: a job that starts renames the folders of any other, and every change to the
output is a rename into or out of the job's own folder. So the earlier job can change nothing more.

The user may have a folder of this name too. All that we put there has a signed name, and nothing
else in it is touched. Outside it, `Ownership` says what may be replaced.
"""

import errno
import json
import logging
import os
import shutil
import socket
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Self

import xxhash

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.host_memory import host_leaders
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.cluster.shared import on_nfs
from dist_prep.errors import DistPrepError
from dist_prep.output.ownership import Claim, Ownership
from dist_prep.storage import store, writing
from dist_prep.storage.files import File, claim, remove, sync_folder
from dist_prep.storage.signed import signed, signed_paths

log = logging.getLogger(__name__)
VISIBLE_SECONDS = 5.0  # NFS clients may take a moment to see a new folder
_OBSOLETE = ".obsolete"


def already_there(path: str, changes: Sequence[str] = (), advice: str = "") -> DistPrepError:
    differences = "; ".join(changes)
    why = f", and this job differs from the one that wrote it: {differences}" if changes else ""
    remedy = f"Pass --overwrite to replace it, or choose another -o. {advice}".strip()
    return DistPrepError(f"{path}: exists{why}. {remedy}")


def _files_at(path: str) -> list[str]:
    """The files that would be lost with this name."""
    if os.path.isdir(path) and not os.path.islink(path):
        return [os.path.join(path, name) for name in store.files_under(path)]
    return [path]


def _temporary(folder: str) -> str:
    return os.path.join(folder, signed("tmp-" + os.urandom(6).hex()))


def _take_away(path: str, own: str) -> None:
    """Move a file, if it is there, into a folder of this job, which must still be."""
    try:
        os.rename(path, os.path.join(own, f"{_OBSOLETE}-{os.urandom(6).hex()}"))
    except FileNotFoundError:
        os.stat(own)


def comes_into_view(folder: str) -> bool:
    """Wait for a folder that another host has just made."""
    deadline = time.monotonic() + VISIBLE_SECONDS
    while not os.path.isdir(folder):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.2)
        with suppress(OSError):
            os.listdir(os.path.dirname(folder))  # makes an NFS client look again
    return True


def what_it_cannot_do(folder: str) -> str | None:
    """Try the two things that staging needs and that a mounted bucket may refuse."""
    trial, renamed, step = _temporary(folder), _temporary(folder), "write a file out of order"
    try:
        os.mkdir(trial)
        with File(os.path.join(trial, "file"), "create") as file:
            file.write(1, b"b")
            file.write(0, b"a")
        step = "rename a folder"
        os.rename(trial, renamed)
    except OSError as error:
        refused = errno.EPERM, errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EXDEV, errno.EMFILE
        if error.errno in refused and (error.errno != errno.EMFILE or "rename" in step):
            return step  # gcsfuse says EMFILE for a folder with too many files to rename
        if error.errno != errno.ENOENT:  # a job that is starting has swept it away
            raise
    finally:
        for each in (trial, renamed):
            shutil.rmtree(each, ignore_errors=True)
    return None


class Workspace:
    """A collective context manager. Names that start with `tmp-` do not outlive a run.

    For an output in a bucket, `folder` is on each host's own disk, and only `shared` is beside it.
    `records` are the paths of the manifests or receipts of what the job writes.
    """

    def __init__(
        self,
        comm: Communicator,
        output: str,
        records: Sequence[str],
        scratch: str | None = None,
        merge: str = "auto",
    ) -> None:
        self.comm, self.output, self._merge = comm, output, merge
        self.folder = self.scratch = self.shared = output + ".work"
        self.remote = not store.store_of(output).shares_files
        self.ownership = Ownership(self.shared, records)
        if scratch or self.remote:
            name = "dist-prep-" + xxhash.xxh3_64_hexdigest(os.fsencode(output))
            if self.remote:  # the temporary folder is shared with other users
                name += f"-{os.getuid()}"
            self.scratch = os.path.join(os.path.abspath(scratch or tempfile.gettempdir()), name)
            self.folder = self.scratch if self.remote else self.folder
        self.own_parts: list[str] = []  # those that this rank has made in this run
        self._locks: list[File] = []
        self._inherited: dict[str, Claim | None] = {}  # the claims of runs that did not finish
        # New names, because ranks of a killed job may still be writing under the old ones.
        self.token, self._staging = os.urandom(6).hex(), False

    def __enter__(self) -> Self:
        comm = self.comm
        try:
            self.token, self.serial = on_root(comm, "prepare", self._open)
            self.ownership.known = on_root(comm, "prepare", self.ownership.look)
            self.host_leaders = host_leaders(comm)
            with Phase(comm, "prepare"):
                if self.remote:
                    os.makedirs(self.stage, exist_ok=True)
                self._check_visible()
                os.makedirs(self.scratch, exist_ok=True)
                if self._keeps_scratch:
                    self._sweep(self.scratch, lambda name: self.token not in name)
        except BaseException as error:
            self.__exit__(None, error, None)
            raise
        return self

    @property
    def stage(self) -> str:
        return os.path.join(self.folder, signed("tmp-" + self.token))

    @property
    def _ready(self) -> str:
        return os.path.join(self.folder, signed("ready-" + self.token))

    @property
    def leads_host(self) -> bool:
        """Whether this rank looks after its host's scratch folder."""
        return self.host_leaders[self.comm.rank] == self.comm.rank

    @property
    def _keeps_scratch(self) -> bool:
        """Whether this rank has a scratch folder to look after, besides the one it locks."""
        is_the_locked_folder = self.scratch == self.shared or (self.remote and self._locks)
        return self.leads_host and not is_the_locked_folder

    def _lock(self, name: str) -> bool:
        while True:
            os.makedirs(self.folder, exist_ok=True)
            with suppress(FileNotFoundError):  # a job that was just ending removed the folder
                claimed = claim(os.path.join(self.folder, signed(name)), posix=name != "lock")
                if claimed is None:
                    raise DistPrepError(
                        f"{self.output}: another job is writing this output. "
                        "Wait for it to end, or choose another -o."
                    )
                self._locks.append(claimed[0])
                return claimed[1]

    def _open(self) -> tuple[str, bool]:
        os.makedirs(self.folder, exist_ok=True)
        if lacks := what_it_cannot_do(self.folder):
            with suppress(OSError):
                os.rmdir(self.folder)
            raise DistPrepError(
                f"{os.path.dirname(self.output)}: this folder cannot {lacks}, as is usual for a "
                "mounted bucket. Give -o the bucket's own URL, such as s3://BUCKET/PATH or "
                "gs://BUCKET/PATH, or a folder on a disk."
            )
        if not self._lock("lock") | self._lock("lock-posix"):
            log.warning("%s has no file locks: a second job here would stop this one", self.folder)
        os.mkdir(self.stage)
        self._staging = True
        File(os.path.join(self.stage, _OBSOLETE), "create").close()
        self._sweep(self.folder, lambda name: self.token not in name)
        while left := signed_paths(self.folder, "ready"):
            with suppress(FileNotFoundError):
                self._finish_publishing(left[0])
        self._inherited = self.ownership.claims()
        return self.token, self._merge == "serial" or (
            self._merge == "auto" and on_nfs(self.folder)
        )

    def _taken_over(self) -> bool:
        """A stage that was made again, by a rank that wrote into it, lacks this file."""
        return self._staging and not os.path.exists(os.path.join(self.stage, _OBSOLETE))

    def _check_visible(self) -> None:
        if not comes_into_view(self.stage):
            raise DistPrepError(
                f"{self.folder}: rank {self.comm.rank} on {socket.gethostname()} does not see "
                "the folder that rank 0 made. Put -o on a file system that all nodes share; "
                "node-local disks are for --scratch."
            )

    @staticmethod
    def _sweep(folder: str, chosen: Callable[[str], bool]) -> None:
        for path in signed_paths(folder, "tmp"):
            if chosen(os.path.basename(path)):
                with suppress(FileNotFoundError):  # first all at once, then file by file
                    os.rename(path, doomed := _temporary(folder))
                    shutil.rmtree(doomed, ignore_errors=True)

    def warn_if_short(self, output: int, temporaries: int) -> None:
        """Compare the bytes that the job may need with what is free, as rank 0 sees it."""
        needs = {self.folder: temporaries if self.remote else output + temporaries}
        if os.stat(self.scratch).st_dev != os.stat(self.folder).st_dev:
            on_this_host = temporaries * self.host_leaders.count(0) // self.comm.size
            needs = {self.folder: output, self.scratch: on_this_host}
        for folder, need in needs.items():
            if (free := shutil.disk_usage(folder).free) < need:
                message = "%s has %.1f MB free, but this job may need about %.1f MB"
                log.warning(message, os.path.dirname(folder), free / 1e6, need / 1e6)

    def staged(self, final: str) -> str:
        """A file inside the output, which is then a folder, keeps its place there."""
        if not final.startswith(self.output + "/"):
            return os.path.join(self.stage, os.path.basename(final))
        path = os.path.join(self.stage, os.path.basename(self.output) + final[len(self.output) :])
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return path

    def spill_folder(self) -> str:
        """A folder for this rank's temporaries. Its user makes it."""
        return os.path.join(self.scratch, signed(f"tmp-{self.token}-{self.comm.rank}"))

    def place(self, staged: Mapping[str, str]) -> None:
        """Give files their final names ahead of the commit. `staged` has each by that name."""
        self.ownership.claim_new({path: os.path.getsize(file) for path, file in staged.items()})
        for path, file in staged.items():
            self.make_folder_for(path)
            writing.place(file, path)

    def make_folder_for(self, path: str) -> None:
        if not self.remote and path.startswith(self.output + "/"):
            os.makedirs(os.path.dirname(path), exist_ok=True)

    def publish(self, *, overwrite: bool) -> None:
        """Replace the old output by the staged files. Rank 0 only."""
        parent, names = os.path.dirname(self.output), set(os.listdir(self.stage)) - {_OBSOLETE}
        old = {os.path.relpath(path, parent).split("/")[0] for path in self.ownership.listed()}
        self.ownership.look()
        for name in sorted(names | old):
            target = os.path.join(parent, name)
            if name in names and os.path.isdir(target) and not os.path.isdir(self.staged(name)):
                raise DistPrepError(f"{target}: is a folder. Move it, or choose another -o.")
            self.ownership.check(_files_at(target))
        if not overwrite and names & old:
            raise already_there(os.path.join(parent, min(names & old)))
        self.ownership.retire()
        with File(os.path.join(self.stage, _OBSOLETE), "write") as listing:
            listing.write(0, json.dumps(sorted(old - names)).encode())
            listing.sync()
        sync_folder(self.stage)
        self._finish_publishing(self.stage)
        self._staging = False
        self.settle(self.ownership.claims())

    def _finish_publishing(self, committed: str) -> None:
        """Safe to repeat after a kill at any step."""
        ready, parent = self._ready, os.path.dirname(self.output)
        os.rename(committed, ready)
        sync_folder(self.folder)
        names = sorted((n for n in os.listdir(ready) if not n.startswith(_OBSOLETE)), reverse=True)
        if names:
            gone = []
            with suppress(FileNotFoundError, ValueError, TypeError):  # at worst, old files stay
                listed = json.loads(store.read(os.path.join(ready, _OBSOLETE)))
                gone = list(map(os.path.basename, listed))
            # Since a kill, the user may have put files of their own under these names.
            ours = self.ownership.look()
            gone = [n for n in gone if ours.issuperset(_files_at(os.path.join(parent, n)))]
            for name in names:
                self.ownership.check(_files_at(os.path.join(parent, name)))
            indexes = [name for name in names if name.endswith(".idx")]
            for name in indexes + sorted(gone, key=lambda name: not name.endswith(".idx")):
                _take_away(os.path.join(parent, name), ready)
            for group in (sorted(set(names) - set(indexes)), indexes):
                sync_folder(parent)
                for name in group:
                    source, target = os.path.join(ready, name), os.path.join(parent, name)
                    if os.path.isdir(source) and os.path.isdir(target):
                        _take_away(target, ready)
                    os.rename(source, target)
            sync_folder(parent)
        shutil.rmtree(ready)

    def delete(self, paths: Iterable[str]) -> None:
        """Remove those of some files that are ours."""
        ours = [path for path in paths if path in self.ownership.known]
        if self.remote:
            writing.delete(ours)
        elif ours:
            own = self.stage
            if not self._staging:  # the stage has been published, and is gone
                own = os.path.join(self.folder, signed(f"tmp-{self.token}-old"))
                os.makedirs(own, exist_ok=True)
            for path in ours:
                _take_away(path, own)
            for folder in sorted({os.path.dirname(path) for path in ours}, reverse=True):
                if f"{folder}/".startswith(self.output + "/"):
                    with suppress(OSError):  # unless it is empty now
                        os.rmdir(folder)
        self.ownership.known.difference_update(ours)

    def settle(self, claims: Mapping[str, Claim | None]) -> None:
        """Remove these claims, and those of their files that no output needs. Rank 0 only."""
        leftovers = self.ownership.leftovers(claims.values())
        self.ownership.known.update(leftovers)
        self.delete(leftovers)
        claimed = self.ownership.sizes_claimed(self._inherited.values())
        store.store_of(self.output).abandon_uploads(claimed)
        self._inherited = {}
        writing.delete(claims)

    def settle_unchanged(self) -> None:
        """For a job that found its output complete: finish what a killed run left to clear."""
        claims = self.ownership.claims()
        if self.remote:  # with no lock, new files that no record lists may be a running job's
            claims = {
                path: claim
                for path, claim in claims.items()
                if not claim or claim.retired or not self.ownership.leftovers([claim])
            }
            self._inherited = {
                path: each for path, each in self._inherited.items() if path in claims
            }
        self.settle(claims)

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        # No collectives: a guard has just brought all ranks here, or the job is being aborted.
        if (
            isinstance(error, DistPrepError)
            and self._taken_over()
            and not os.path.isdir(self._ready)
        ):
            error.args = (
                f"{self.output}: another job has started on this output, and locks do not hold "
                "here, so this one stops. Wait for that one to end, or choose another -o.",
            )
        if hasattr(self, "host_leaders"):
            shutil.rmtree(self.spill_folder(), ignore_errors=True)
            if self._keeps_scratch:
                self._sweep(self.scratch, lambda name: self.token in name)
                with suppress(OSError):
                    os.rmdir(self.scratch)
        if self._locks:
            self._sweep(self.folder, lambda name: self.token in name)
            while self._locks:
                remove((lock := self._locks.pop()).path)
                lock.close()
            with suppress(OSError):
                os.rmdir(self.folder)
