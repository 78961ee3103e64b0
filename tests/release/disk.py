"""Disks that misbehave or keep watch, made by replacing functions of `os`.

To run `dist-prep` on one: python -m tests.release.disk DISK ARGUMENTS...
"""

import errno
import os
import runpy
import signal
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from tests.helpers import sh


def _path(fd):
    return Path(os.readlink(f"/proc/self/fd/{fd}"))


@contextmanager
def full():
    """Fills up at the first `.bin`, when all the text has been encoded."""
    pwrite = os.pwrite

    def refusing(fd, data, offset):
        if _path(fd).suffix == ".bin":
            raise OSError(errno.ENOSPC, "the disk is full")
        return pwrite(fd, data, offset)

    with patch("os.pwrite", refusing):
        yield


@contextmanager
def lossy():
    """Reports success, but drops the first token of each write to a `.bin`."""
    pwrite = os.pwrite

    def losing(fd, data, offset):
        if _path(fd).suffix == ".bin":
            return 2 + pwrite(fd, bytes(data)[2:], offset + 2)
        return pwrite(fd, data, offset)

    with patch("os.pwrite", losing):
        yield


@contextmanager
def signalled():
    """This process gets a SIGTERM at each write."""
    pwrite = os.pwrite

    def stopping(fd, data, offset):
        signal.raise_signal(signal.SIGTERM)
        return pwrite(fd, data, offset)

    with patch("os.pwrite", stopping):
        yield


def _contents(path):
    if path.is_dir():
        return {each.name: each.stat().st_ino for each in path.iterdir()}
    return path.read_bytes()


class _Durable:
    """What a power cut would leave: each file's bytes and each folder's names, as last synced.

    Comparing contents, rather than counting calls, also sees writes that bypass `os.pwrite`.
    """

    def __init__(self, folder):
        self.folder, self.faults, self.arrived = folder, [], set()
        self.before = _contents(folder)
        self.synced = {folder.stat().st_ino: self.before}

    def sync(self, path):
        self.synced[path.stat().st_ino] = _contents(path)

    def names(self, folder):
        return self.synced.get(folder.stat().st_ino, {})

    def check_named(self, paths, when):
        for path in paths:
            if self.names(path.parent).get(path.name) != path.stat().st_ino:
                self.faults.append(f"the folder of {path} is not synced {when}")

    def rename(self, source, target):
        if self.folder not in target.parents or target.name.startswith(("tmp-", ".obsolete-")):
            return  # those are on their way to being removed
        for path in [source, *source.rglob("*")]:
            if self.synced.get(path.stat().st_ino) != _contents(path):
                self.faults.append(f"{path} is not synced before it becomes {target}")
        self.check_named(self.arrived & {source.parent}, f"before {source.name} leaves it")
        if target.parent == self.folder and target.suffix == ".idx":
            others = [path for path in self.published() if path.suffix != ".idx"]
            self.check_named(others, f"before {target.name} vouches for it")
        stale = target.suffix == ".bin" and f"{target.stem}.idx" in self.names(target.parent)
        if target.parent == self.folder and stale:
            self.faults.append(f"the old index of {target} could outlive a power cut")
        self.arrived.add(target)

    def published(self):
        return sorted(path for path in self.arrived if path.parent == self.folder)

    def finish(self):
        self.check_named(self.published(), "at the end")
        for name, inode in _contents(self.folder).items():
            if self.before.get(name) != inode and self.folder / name not in self.arrived:
                self.faults.append(f"{name} was written under its final name")
        assert self.published(), f"nothing was published in {self.folder}"
        assert not self.faults, "\n".join(self.faults)


@contextmanager
def watched(folder):
    """Fails unless something is published in `folder`, in a way that survives a power cut."""
    durable, fsync = _Durable(Path(folder).resolve()), os.fsync

    def syncing(fd):
        fsync(fd)
        durable.sync(_path(fd))

    def checked(rename):
        def renaming(source, target):
            durable.rename(Path(source).resolve(), Path(target).resolve())
            rename(source, target)

        return renaming

    moves = {"rename": checked(os.rename), "replace": checked(os.replace)}
    with patch.multiple(os, fsync=syncing, **moves):
        yield
    durable.finish()


def tool_on(disk, *args, folder=None, **options):
    """Run `dist-prep` as one process on `disk`; `folder` is the one that `watched` takes."""
    command = sys.executable, "-m", "tests.release.disk", disk.__name__, folder or "", *args
    return sh(*command, "-j", 1, timeout=60, **options)


if __name__ == "__main__":
    name, folder, code = sys.argv.pop(1), sys.argv.pop(1), 0
    with globals()[name](*filter(None, [folder])):
        try:
            runpy.run_module("dist_prep", run_name="__main__")
        except SystemExit as stop:
            code = stop.code
    sys.exit(code)
