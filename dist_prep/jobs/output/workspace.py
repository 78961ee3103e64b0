"""`OUTPUT.work/`: a job's lock and temporaries, and the way its files get their final names.

Files are written and synced in a stage folder. Renaming that folder to `ready` commits the job:
from then on, this run or the next moves them into place, every `.idx` last. So whoever finds an
`.idx` finds a complete set.
"""

import json
import logging
import os
import shutil
import socket
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Self

import xxhash

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.cluster.shared import on_nfs
from dist_prep.errors import DistPrepError
from dist_prep.storage import store
from dist_prep.storage.files import File, claim, remove, sync_folder, write_file
from dist_prep.storage.paths import is_url, real

log = logging.getLogger(__name__)
VISIBLE_SECONDS = 5.0  # NFS clients may take a moment to see a new folder
_OBSOLETE = ".obsolete"


def already_there(path: str, changes: Sequence[str] = ()) -> DistPrepError:
    since = f", and since it was written {'; '.join(changes)}" if changes else ""
    return DistPrepError(
        f"{path}: exists{since}. Pass --overwrite to replace it, or choose another -o."
    )


def same_folder(path: str, other: str) -> bool:
    return real(os.path.dirname(path)) == real(os.path.dirname(other))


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
        self._lock: File | None = None

    def __enter__(self) -> Self:
        comm = self.comm
        try:
            self.token, self.serial = on_root(comm, "prepare", self._open)
            self.stage = os.path.join(self.folder, "tmp-" + self.token)
            hosts = comm.gather(socket.gethostname())
            leaders = {host: rank for rank, host in reversed(list(enumerate(hosts)))}
            self.host_leaders: list[int] = comm.broadcast([leaders[host] for host in hosts])
            with Phase(comm, "prepare"):
                if self.remote:
                    os.makedirs(self.stage, exist_ok=True)
                self._check_visible()
                os.makedirs(self.scratch, exist_ok=True)
                if self.leads_host:
                    self._sweep(self.scratch, lambda name: self.token not in name)
        except BaseException:
            self.__exit__()
            raise
        return self

    @property
    def leads_host(self) -> bool:
        """Whether this rank looks after its host's scratch folder."""
        return self.host_leaders[self.comm.rank] == self.comm.rank

    def _open(self) -> tuple[str, bool]:
        while self._lock is None:
            os.makedirs(self.folder, exist_ok=True)
            with suppress(FileNotFoundError):  # a job that was just ending removed the folder
                claimed = claim(os.path.join(self.folder, "lock"))
                if claimed is None:
                    raise DistPrepError(
                        f"{self.output}: another job is writing this output. "
                        "Wait for it to end, or choose another -o."
                    )
                self._lock, locked = claimed
                if not locked:
                    log.warning("%s has no file locks: run one job at a time here", self.folder)
        self._finish_publishing()
        self._sweep(self.folder)
        # New names, because ranks of a killed job may still be writing under the old ones.
        token = os.urandom(6).hex()
        os.mkdir(os.path.join(self.folder, "tmp-" + token))
        return token, self._merge == "serial" or (self._merge == "auto" and on_nfs(self.folder))

    def _check_visible(self) -> None:
        deadline = time.monotonic() + VISIBLE_SECONDS
        while not os.path.isdir(self.stage):
            if time.monotonic() > deadline:
                raise DistPrepError(
                    f"{self.folder}: rank {self.comm.rank} on {socket.gethostname()} does not see "
                    "the folder that rank 0 made. Put -o on a file system that all nodes share; "
                    "node-local disks are for --scratch."
                )
            time.sleep(0.2)
            with suppress(OSError):
                os.listdir(self.folder)  # makes an NFS client look again

    @staticmethod
    def _sweep(folder: str, chosen: Callable[[str], bool] = lambda name: True) -> None:
        with suppress(FileNotFoundError):
            for name in os.listdir(folder):
                if name.startswith("tmp-") and chosen(name):
                    shutil.rmtree(os.path.join(folder, name), ignore_errors=True)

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
        parent, names = os.path.dirname(self.output), set(os.listdir(self.stage))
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
        write_file(os.path.join(self.stage, _OBSOLETE), json.dumps(gone).encode())
        sync_folder(self.stage)
        os.rename(self.stage, os.path.join(self.folder, "ready"))
        sync_folder(self.folder)
        self._finish_publishing()

    def _finish_publishing(self) -> None:
        """Safe to repeat after a kill at any step."""
        ready, parent = os.path.join(self.folder, "ready"), os.path.dirname(self.output)
        if not os.path.isdir(ready):
            return
        names = sorted(set(os.listdir(ready)) - {_OBSOLETE}, reverse=True)
        if names:
            gone = []
            with suppress(FileNotFoundError, ValueError, TypeError):  # at worst, old files stay
                gone = list(
                    map(os.path.basename, json.loads(store.read(os.path.join(ready, _OBSOLETE))))
                )
            indexes = [name for name in names if name.endswith(".idx")]
            for name in indexes + sorted(gone, key=lambda name: not name.endswith(".idx")):
                remove(os.path.join(parent, name))
            for group in (sorted(set(names) - set(indexes)), indexes):
                sync_folder(parent)
                for name in group:
                    source, target = os.path.join(ready, name), os.path.join(parent, name)
                    if os.path.isdir(source) and os.path.isdir(target):
                        os.rename(target, os.path.join(self.folder, f"tmp-{os.urandom(6).hex()}"))
                    os.rename(source, target)
            sync_folder(parent)
        shutil.rmtree(ready)

    def __exit__(self, *_: object) -> None:
        # No collectives: a guard has just brought all ranks here, or the job is being aborted.
        if hasattr(self, "host_leaders"):
            shutil.rmtree(self.spill_folder(), ignore_errors=True)
            if self.leads_host and self.scratch != self.shared and not (self.remote and self._lock):
                self._sweep(self.scratch)
                with suppress(OSError):
                    os.rmdir(self.scratch)
        if self._lock:
            self._sweep(self.folder)
            remove(self._lock.path)
            self._lock.close()
            with suppress(OSError):
                os.rmdir(self.folder)
