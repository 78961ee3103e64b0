"""Unbuffered positioned I/O that finishes short reads and writes, and names the file on failure.

There is no file position and no buffer, so forked workers can share a `File`. Writes never go
through mmap, where a full disk is a SIGBUS.
"""

import ctypes
import errno
import fcntl
import mmap
import os
import sys
import weakref
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any

from dist_prep.arrays import Bytes, as_bytes
from dist_prep.storage.paths import StrPath, absolute
from dist_prep.storage.readable import Readable
from dist_prep.storage.status import Status, status_of

_WRITE_BEHIND = 4 << 20
_FLAGS = {"read": os.O_RDONLY, "write": os.O_RDWR, "create": os.O_RDWR | os.O_CREAT}

Write = tuple[str, int, Bytes]  # a path, an offset, and the data to put there


@cache
def _libc() -> ctypes.CDLL:
    libc, whole = ctypes.CDLL(None, use_errno=True), ctypes.c_int
    libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, whole, whole, whole, ctypes.c_int64
    libc.mmap.restype, libc.munmap.argtypes = ctypes.c_void_p, libc.mmap.argtypes[:2]
    return libc


class _Named:
    """A context that puts a file's name on its errors."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        if isinstance(error, OSError):
            error.filename = self._path


class File(Readable):
    fd = -1
    _unsent = 0, 0

    def __init__(self, path: StrPath, mode: str = "read") -> None:
        self.path = os.fspath(path)
        self._named = _Named(self.path)
        self.fd = os.open(self.path, _FLAGS[mode], 0o666)

    def __del__(self) -> None:
        if self.fd >= 0:
            with suppress(OSError):
                os.close(self.fd)

    def __reduce__(self) -> tuple[Any, ...]:
        return File, (absolute(self.path),)

    @property
    def size(self) -> int:
        return os.fstat(self.fd).st_size

    def status(self) -> Status:
        return status_of(os.fstat(self.fd))

    def read(self, offset: int, size: int) -> bytes:
        parts = []
        with self._named:
            while size > 0 and (part := os.pread(self.fd, size, offset)):
                parts.append(part)
                offset += len(part)
                size -= len(part)
        return b"".join(parts)

    def read_into(self, offset: int, view: memoryview) -> int:
        done = 0
        with self._named:
            while done < len(view) and (got := os.preadv(self.fd, [view[done:]], offset + done)):
                done += got
        return done

    def mapped(self) -> memoryview:
        return memoryview(mmap.mmap(self.fd, 0, access=mmap.ACCESS_READ))

    def mapped_alone(self) -> memoryview:
        """Like `mapped`, but it holds no descriptor, as Python's own maps do."""
        size, libc = self.size, _libc()
        address = libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, self.fd, 0)
        if address == ctypes.c_void_p(-1).value:
            raise OSError(code := ctypes.get_errno(), os.strerror(code), self.path)
        memory = (ctypes.c_ubyte * size).from_address(address)
        weakref.finalize(memory, libc.munmap, address, size).atexit = False
        return memoryview(memory).cast("B").toreadonly()

    def write(self, offset: int, data: Bytes) -> int:
        """Write all of `data`. Returns the offset after it."""
        view = as_bytes(data)
        with self._named:
            while view:
                done = os.pwrite(self.fd, view, offset)
                view, offset = view[done:], offset + done
        return offset

    def write_behind(self, offset: int, data: Bytes) -> int:
        """Like `write`, but the disk starts early, so that the final `sync` has little to do."""
        end = self.write(offset, data)
        start, stop = self._unsent
        start = start if stop == offset else offset
        edge = end - end % _WRITE_BEHIND
        self._send(start, edge)
        self._unsent = max(start, edge), end
        return end

    def send_the_rest(self) -> None:
        """Have the disk start on what `write_behind` has held back."""
        self._send(*self._unsent)
        self._unsent = 0, 0

    def _send(self, start: int, stop: int) -> None:
        if stop > start and sys.platform == "linux":
            # This starts writeback. It drops only pages that are clean, which these are not yet.
            os.posix_fadvise(self.fd, start, stop - start, os.POSIX_FADV_DONTNEED)

    def resize(self, size: int) -> None:
        # Not fallocate: where it is missing, as on Lustre, glibc touches every block instead.
        with self._named:
            os.ftruncate(self.fd, size)

    def sync(self) -> None:
        """Reach the disk. Quota errors may show only here or in `close`."""
        with self._named:
            os.fsync(self.fd)

    def close(self) -> None:
        fd, self.fd = self.fd, -1
        if fd >= 0:
            with self._named:
                os.close(fd)


def write_stream(path: StrPath, parts: Iterable[Bytes]) -> int:
    """Write and sync a whole file. Returns its size."""
    with File(path, "create") as file:
        file.resize(0)
        offset = 0
        for part in parts:
            offset = file.write_behind(offset, part)
        file.sync()
    return offset


def write_file(path: StrPath, *parts: Bytes) -> None:
    write_stream(path, parts)


def replace_stream(path: StrPath, parts: Iterable[Bytes]) -> None:
    """Put data under `path`, whole or not at all."""
    temporary = f"{os.fspath(path)}.{os.urandom(4).hex()}.partial"
    try:
        write_stream(temporary, parts)
        os.replace(temporary, path)
    finally:
        remove(temporary)


def replace_file(path: StrPath, *parts: Bytes) -> None:
    replace_stream(path, parts)


def sync_folder(path: StrPath) -> None:
    """Make renames in a folder durable, on the file systems that can."""
    with File(path) as folder:
        try:
            folder.sync()
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                raise


def remove(path: StrPath) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def claim(path: StrPath, *, posix: bool = False) -> tuple[File, bool] | None:
    """Create and lock a file, or return None if a live process holds it.

    The lock dies with its holder. The flag is False where the file system has no locks. A
    `posix` lock holds across the nodes of GPFS, where flock may not, but not within a process.
    """
    while True:
        file = File(path, "create")
        try:
            (fcntl.lockf if posix else fcntl.flock)(file.fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return None
        except OSError:
            return file, False
        # The last holder may have renamed or removed the file since we opened it.
        with suppress(FileNotFoundError):
            if os.path.samestat(os.stat(path), os.fstat(file.fd)):
                return file, True
