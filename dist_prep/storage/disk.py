"""The store for paths: a local disk, or a file system that the nodes share.

Finding inputs may come before the ranks start, when no library is to be loaded. So the methods
that need `files`, and with it NumPy, import it themselves.
"""

import glob
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from dist_prep.errors import conflict
from dist_prep.storage.base import Store
from dist_prep.storage.status import Status, status_of

if TYPE_CHECKING:
    from dist_prep.storage.readable import Readable


class Disk(Store):
    is_far = False
    shares_files = True

    def stat(self, path: str) -> Status:
        return status_of(os.stat(path))

    def size_at(self, path: str) -> int | None:
        if os.path.isfile(path):
            return os.path.getsize(path)
        return 0 if os.path.islink(path) else None  # a link counts, even if it leads nowhere

    def children(self, folder: str) -> Iterable[str]:
        return os.listdir(folder)

    def matches(self, pattern: str) -> Iterable[str]:
        return glob.glob(pattern, recursive=True)

    def read(self, path: str, size: int) -> bytes:
        with open(path, "rb") as file:
            return file.read(size)

    def open(self, path: str, listed: Status | None, ahead: bool) -> "Readable":
        from dist_prep.storage.files import File

        return File(path)

    def put(self, path: str, data: bytes) -> None:
        from dist_prep.storage.files import replace_file

        replace_file(path, data)

    def place(self, staged: str, path: str) -> None:
        os.replace(staged, path)

    def duplicate(self, source: str, path: str, staged: str) -> None:
        try:
            os.link(source, staged)
        except OSError:
            shutil.copy2(source, staged)
            with open(staged, "rb") as file:
                os.fsync(file.fileno())
        os.replace(staged, path)
        self.delete(staged)  # a rename onto the same file does nothing

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(path)

    def commit(self, path: str, data: bytes, expected: bytes | None, staged: str) -> None:
        from dist_prep.storage.files import sync_folder, write_file

        if (self.read(path, -1) if os.path.exists(path) else None) != expected:
            raise conflict(path)
        write_file(staged, data)
        sync_folder(os.path.dirname(path))
        os.replace(staged, path)
        sync_folder(os.path.dirname(path))
