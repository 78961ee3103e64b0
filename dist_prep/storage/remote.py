"""The store for URLs. `servers` picks the kind of server, and only buckets can be written."""

import errno
import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from dist_prep.errors import AccessRefused
from dist_prep.storage import forks
from dist_prep.storage.base import Store, listings
from dist_prep.storage.bucket import PART_BYTES, warn_of_hidden
from dist_prep.storage.files import remove
from dist_prep.storage.readable import Readable
from dist_prep.storage.remote_files import BLOCK, ReadAhead, RemoteFile
from dist_prep.storage.requests import FOLDER
from dist_prep.storage.servers import ask, change
from dist_prep.storage.status import Status

_SMALL = 1 << 18  # an input of this size is fetched whole, even for a look at its start


def _key(url: str) -> str:
    """Of an object in a bucket: all that follows `s3://BUCKET/`."""
    return url.split("/", 3)[3]


class Remote(Store):
    is_far = True
    shares_files = False

    def _listing(self, url: str) -> dict[str, Status]:
        url, kept = url.rstrip("/"), listings[-1] if listings else {}
        if url not in kept:
            try:
                kept[url] = ask(url, lambda server, key: server.listing(key))
            except FileNotFoundError:
                kept[url] = {}
        return kept[url]

    def _head(self, url: str) -> Status | None:
        if url.count("/") <= 2:  # a bare bucket
            return None
        try:
            return ask(url, lambda server, key: server.head(key))
        except FileNotFoundError:
            return None
        except AccessRefused:  # credentials for the prefix `in/` do not cover the name `in`
            if not forks.obstore_is_stale and self._has_entries(url):
                return FOLDER
            raise

    def _has_entries(self, url: str) -> bool:
        with suppress(AccessRefused):
            return bool(self._listing(url))
        return False

    def _find(self, url: str) -> Status | None:
        folder, name = os.path.split(url)
        if listings and folder in listings[-1] and not url.startswith("http"):
            return listings[-1][folder].get(name)
        found = self._head(url)
        if forks.obstore_is_stale and not listings:
            return found  # a forked worker cannot list, and it looks only for a dataset's files
        if not found:
            return FOLDER if self._listing(url) else None
        # In a bucket, an object and a prefix may have one name. Most names do not invite a look.
        may_be_a_prefix = not found.size or not re.search(r"\.[A-Za-z]\w*$", name)
        if found.kind == "file" and may_be_a_prefix and self._has_entries(url):
            warn_of_hidden(url, found)
            return FOLDER
        return found

    def stat(self, path: str) -> Status:
        if path.endswith("/") and self._has_entries(path):
            return FOLDER
        if found := self._find(path.rstrip("/")):
            return found
        raise FileNotFoundError(errno.ENOENT, "No such object", path)

    def may_change(self, path: str) -> bool:
        return not path.startswith("hf://")  # a job reads one commit

    def size_at(self, path: str) -> int | None:
        found = self._find(path)
        return found.size if found and found.kind == "file" else None

    def children(self, folder: str) -> Iterable[str]:
        return self._listing(folder)

    def _matches(self, base: str, parts: list[str]) -> Iterator[str]:
        if not parts:
            if self._find(base):
                yield base
        elif not glob.has_magic(parts[0]):
            yield from self._matches(f"{base}/{parts[0]}", parts[1:])
        else:
            is_deep = parts[0] == "**"
            if is_deep:
                yield from self._matches(base, parts[1:])
            for name, status in self._listing(base).items():
                is_hidden = name.startswith(".") and not parts[0].startswith(".")
                if is_hidden or not fnmatchcase(name, parts[0]):
                    continue
                if status.kind == "folder":
                    yield from self._matches(f"{base}/{name}", parts if is_deep else parts[1:])
                elif len(parts) == 1:
                    yield f"{base}/{name}"

    def matches(self, pattern: str) -> Iterable[str]:
        scheme, _, bucket, *parts = pattern.rstrip("/").split("/")
        return set(self._matches(f"{scheme}//{bucket}", parts))

    def read(self, path: str, size: int) -> bytes:
        file = self.open(path, None, ahead=False)
        return file.read(0, file.size if size < 0 else size)

    def open(self, path: str, listed: Status | None, ahead: bool) -> Readable:
        is_small = listed is not None and listed.size <= _SMALL
        kind = ReadAhead if ahead or is_small else RemoteFile
        return kind(path, listed or self.stat(path))

    def put(self, path: str, data: bytes) -> None:
        change(path, lambda bucket, key: bucket.put(key, data))

    def place(self, staged: str, path: str) -> None:
        size = os.path.getsize(staged)
        change(path, lambda bucket, key: bucket.upload(key, Path(staged), size))
        remove(staged)

    def duplicate(self, source: str, path: str, staged: str) -> None:
        """By way of this process: S3's own copy stops at 5 GB, and Azure's may finish later."""
        file = self.open(source, None, ahead=True)

        def blocks() -> Iterator[bytes]:
            return (file.read(at, BLOCK) for at in range(0, file.size, BLOCK))

        change(path, lambda bucket, key: bucket.upload(key, blocks(), file.size))

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            change(path, lambda bucket, key: bucket.delete(key))

    def commit(self, path: str, data: bytes, expected: bytes | None, staged: str) -> None:
        change(path, lambda bucket, key: bucket.replace(key, data, expected))

    def check_commits(self, unused: str) -> None:
        change(unused, lambda bucket, key: bucket.check_conditions(key))

    def abandon_uploads(self, sizes: Mapping[str, int]) -> None:
        if in_parts := [path for path, size in sizes.items() if size > PART_BYTES]:
            keys = set(map(_key, in_parts))
            change(in_parts[0], lambda bucket, _: bucket.abandon_uploads(keys))


REMOTE = Remote()
