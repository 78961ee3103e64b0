"""`OUTPUT.work/`: a job's lock and temporaries, and the way its files get their final names.

Files are written and synced in a stage folder. Renaming that folder to `ready` commits the job:
from then on, this run or the next moves them into place, every `.idx` last. So whoever finds an
`.idx` finds a complete set.

Locks only spare a second job its work, since they do not hold on every file system. What keeps two
jobs apart is this: a job that starts renames the folders of any other, and every change to the
output is a rename into or out of the job's own folder. So the earlier job can change nothing more.
"""

import errno
import json
import logging
import os
import shutil
import socket
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Self

import xxhash

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.cluster.shared import on_nfs
from dist_prep.errors import DistPrepError
from dist_prep.storage import store, writing
from dist_prep.storage.files import File, claim, remove, sync_folder
from dist_prep.storage.paths import is_url, real

log = logging.getLogger(__name__)
VISIBLE_SECONDS = 5.0  # NFS clients may take a moment to see a new folder
_OBSOLETE = ".obsolete"


def already_there(path: str, changes: Sequence[str] = ()) -> DistPrepError:
    since = f", and since it was written {'; '.join(changes)}" if changes else ""
    grown = " If only new inputs were added, pass --append." * bool(changes)
    return DistPrepError(
        f"{path}: exists{since}. Pass --overwrite to replace it, or choose another -o.{grown}"
    )


def same_folder(path: str, other: str) -> bool:
    return real(os.path.dirname(path)) == real(os.path.dirname(other))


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
    trial, step = os.path.join(folder, "tmp-" + os.urandom(6).hex()), "write a file out of order"
    try:
        os.mkdir(trial)
        with File(os.path.join(trial, "file"), "create") as file:
            file.write(1, b"b")
            file.write(0, b"a")
        step = "rename a folder"
        os.rename(trial, trial + "-renamed")
    except OSError as error:
        refused = errno.EPERM, errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EXDEV, errno.EMFILE
        if error.errno in refused and (error.errno != errno.EMFILE or "rename" in step):
            return step  # gcsfuse says EMFILE for a folder with too many files to rename
        if error.errno != errno.ENOENT:  # a job that is starting has swept it away
            raise
    finally:
        for each in (trial, trial + "-renamed"):
            shutil.rmtree(each, ignore_errors=True)
    return None


class Workspace:
    """A collective context manager. Names that start with `tmp-` do not outlive a run.

    For an output in a bucket, `folder` is on each host's own disk, and only `shared` is beside it.
    """

    def __init__(
        self, comm: Communicator, output: str, scratch: str | None = None, merge: str = "auto"
    ) -> None:
        self.comm, self.output, self._merge = comm, output, merge
        self.folder = self.scratch = self.shared = output + ".work"
        self.remote = is_url(output)
        if scratch or self.remote:
            name = "dist-prep-" + xxhash.xxh3_64_hexdigest(os.fsencode(output))
            name += f"-{os.getuid()}" * self.remote
            self.scratch = os.path.join(os.path.abspath(scratch or tempfile.gettempdir()), name)
            self.folder = self.scratch if self.remote else self.folder
        self._locks: list[File] = []
        # New names, because ranks of a killed job may still be writing under the old ones.
        self.token, self._staging = os.urandom(6).hex(), False

    def __enter__(self) -> Self:
        comm = self.comm
        try:
            self.token, self.serial = on_root(comm, "prepare", self._open)
            hosts = comm.gather(socket.gethostname())
            leaders = {host: rank for rank, host in reversed(list(enumerate(hosts)))}
            self.host_leaders: list[int] = comm.broadcast([leaders[host] for host in hosts])
            with Phase(comm, "prepare"):
                if self.remote:
                    os.makedirs(self.stage, exist_ok=True)
                self._check_visible()
                os.makedirs(self.scratch, exist_ok=True)
                if (
                    self.leads_host
                    and self.scratch != self.shared
                    and not (self.remote and self._locks)
                ):
                    self._sweep(self.scratch, lambda name: self.token not in name)
        except BaseException as error:
            self.__exit__(None, error, None)
            raise
        return self

    @property
    def stage(self) -> str:
        return os.path.join(self.folder, "tmp-" + self.token)

    @property
    def leads_host(self) -> bool:
        """Whether this rank looks after its host's scratch folder."""
        return self.host_leaders[self.comm.rank] == self.comm.rank

    def _lock(self, name: str) -> bool:
        while True:
            os.makedirs(self.folder, exist_ok=True)
            with suppress(FileNotFoundError):  # a job that was just ending removed the folder
                claimed = claim(os.path.join(self.folder, name), posix=name != "lock")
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
        while left := [name for name in os.listdir(self.folder) if name.startswith("ready")]:
            with suppress(FileNotFoundError):
                self._finish_publishing(os.path.join(self.folder, left[0]))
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
        with suppress(FileNotFoundError):
            for name in os.listdir(folder):
                if name.startswith("tmp-") and chosen(name):
                    with suppress(FileNotFoundError):  # first all at once, then file by file
                        doomed = os.path.join(folder, "tmp-" + os.urandom(6).hex())
                        os.rename(os.path.join(folder, name), doomed)
                        shutil.rmtree(doomed, ignore_errors=True)

    def warn_if_short(self, output: int, temporaries: int) -> None:
        """Compare the bytes that the job may need with what is free, as rank 0 sees it."""
        needs = {self.folder: output * (not self.remote) + temporaries}
        if os.stat(self.scratch).st_dev != os.stat(self.folder).st_dev:
            on_this_host = temporaries * self.host_leaders.count(0) // self.comm.size
            needs = {self.folder: output, self.scratch: on_this_host}
        for folder, need in needs.items():
            if (free := shutil.disk_usage(folder).free) < need:
                message = "%s has %.1f MB free, but this job may need about %.1f MB"
                log.warning(message, os.path.dirname(folder), free / 1e6, need / 1e6)

    def staged(self, final: str) -> str:
        return os.path.join(self.stage, os.path.basename(final))

    def spill_folder(self) -> str:
        """A folder for this rank's temporaries. Its user makes it."""
        return os.path.join(self.scratch, f"tmp-{self.token}-{self.comm.rank}")

    def publish(self, obsolete: Sequence[str], *, overwrite: bool) -> None:
        """Give the staged files their final names, and remove `obsolete` ones. Rank 0 only."""
        parent, names = os.path.dirname(self.output), set(os.listdir(self.stage)) - {_OBSOLETE}
        for name in sorted(names):
            target = os.path.join(parent, name)
            if os.path.isfile(target) and not overwrite:
                raise already_there(target)
            if os.path.isdir(target) and not os.path.isdir(self.staged(name)):
                raise DistPrepError(f"{target}: is a folder. Move it, or choose another -o.")
        gone = [
            name
            for name in map(os.path.basename, filter(os.path.isfile, obsolete))
            if name not in names
        ]
        with File(os.path.join(self.stage, _OBSOLETE), "write") as listing:
            listing.write(0, json.dumps(gone).encode())
            listing.sync()
        sync_folder(self.stage)
        self._finish_publishing(self.stage)
        self._staging = False

    def _finish_publishing(self, committed: str) -> None:
        """Safe to repeat after a kill at any step."""
        ready, parent = (
            os.path.join(self.folder, "ready-" + self.token),
            os.path.dirname(self.output),
        )
        os.rename(committed, ready)
        sync_folder(self.folder)
        names = sorted((n for n in os.listdir(ready) if not n.startswith(_OBSOLETE)), reverse=True)
        if names:
            gone = []
            with suppress(FileNotFoundError, ValueError, TypeError):  # at worst, old files stay
                gone = list(
                    map(os.path.basename, json.loads(store.read(os.path.join(ready, _OBSOLETE))))
                )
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
        """Remove files of the output."""
        if self.remote:
            writing.delete(paths)
        for path in () if self.remote else paths:
            _take_away(path, self.stage)

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        # No collectives: a guard has just brought all ranks here, or the job is being aborted.
        if (
            isinstance(error, DistPrepError)
            and self._taken_over()
            and not os.path.isdir(self.folder + "/ready-" + self.token)
        ):
            error.args = (
                f"{self.output}: another job has started on this output, and locks do not hold "
                "here, so this one stops. Wait for that one to end, or choose another -o.",
            )
        if hasattr(self, "host_leaders"):
            shutil.rmtree(self.spill_folder(), ignore_errors=True)
            if (
                self.leads_host
                and self.scratch != self.shared
                and not (self.remote and self._locks)
            ):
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
