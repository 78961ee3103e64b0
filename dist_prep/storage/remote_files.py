"""Reading a file at a URL. Every read is checked against the listed version."""

import os
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from threading import Lock
from typing import Any, TypeVar

import xxhash

from dist_prep.errors import changed_meanwhile
from dist_prep.storage.files import File, replace_stream
from dist_prep.storage.paths import cache_folder
from dist_prep.storage.readable import Readable
from dist_prep.storage.requests import Server, http_status
from dist_prep.storage.servers import ask
from dist_prep.storage.status import Status

T = TypeVar("T")
BLOCK = 4 << 20
AHEAD = 6  # blocks in flight beyond the one in use
IN_FLIGHT = 64  # small requests
_KEPT_BYTES, _KEPT_BLOCKS = 16 * BLOCK, 4096


@cache
def _pool(purpose: str, process: int) -> ThreadPoolExecutor:
    """Work in one pool may wait for work in another, but never in its own."""
    return ThreadPoolExecutor(IN_FLIGHT, "dist_prep " + purpose)


def side_by_side(
    function: Callable[[Any], T], items: Iterable[Any], purpose: str = "tasks"
) -> Iterator[T]:
    """Like `map`, with many calls in flight."""
    pool, waiting = _pool(purpose, os.getpid()), list[Future[T]]()
    try:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) >= 2 * IN_FLIGHT:
                yield waiting.pop(0).result()
        while waiting:
            yield waiting.pop(0).result()
    finally:
        for each in waiting:
            each.cancel()


class RemoteFile(Readable):
    """Each read is one request."""

    def __init__(self, url: str, status: Status) -> None:
        self.path, self._status = url, status
        self._copy: memoryview | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self._status)

    @property
    def size(self) -> int:
        return self._status.size

    def status(self) -> Status:
        return self._status

    def _fetch(self, start: int, stop: int) -> bytes:
        def request(server: Server, key: str) -> bytes:
            try:
                data, status = server.get(key, start, stop)
            except Exception as error:
                if http_status(error) != 416:  # past its end: it may have shrunk
                    raise
                data, status = b"", server.head(key)
            if status not in (None, self._status):
                raise changed_meanwhile(self.path)
            if len(data) != stop - start:
                raise EOFError("the answer was cut short")
            return bytes(data)

        try:
            return ask(self.path, request) if start < stop else b""
        except FileNotFoundError as error:
            error.strerror = (
                "No such object any more: it was removed or replaced while it was being read"
            )
            raise

    def read(self, offset: int, size: int) -> bytes:
        if self._copy is not None:
            return bytes(self._copy[offset : offset + size])
        return self._fetch(offset, min(offset + size, self.size))

    def read_many(self, offsets: Iterable[int], size: int) -> Iterator[bytes]:
        return side_by_side(partial(self.read, size=size), offsets, "reads")

    def read_into(self, offset: int, view: memoryview) -> int:
        data = self.read(offset, len(view))
        view[: len(data)] = data
        return len(data)

    def mapped(self) -> memoryview:
        """From a copy in the cache folder, which later reads use too."""
        if self._copy is None:
            name = xxhash.xxh3_128_hexdigest(ascii((self.path, self._status)).encode())
            path = os.path.join(cache_folder("objects"), name)
            if not os.path.isfile(path) or os.path.getsize(path) != self.size:
                os.makedirs(os.path.dirname(path), exist_ok=True)
                blocks = range(0, self.size, BLOCK)
                replace_stream(path, (self.read(at, BLOCK) for at in blocks))
            with File(path) as file:
                self._copy = file.mapped()
        return self._copy

    def close(self) -> None:
        pass


class _Blocks:
    """The blocks that this process has asked for lately."""

    def __init__(self) -> None:
        self._kept: OrderedDict[object, tuple[Future[bytes], int]] = OrderedDict()
        self._bytes, self._lock = 0, Lock()

    def want(self, file: RemoteFile, block: int) -> Future[bytes]:
        key, start = (file.path, file.status(), block), block * BLOCK
        with self._lock:
            found = self._kept.pop(key, None)
            self._bytes -= found[1] if found else 0
            if not found or (found[0].done() and found[0].exception()):
                stop = min(start + BLOCK, file.size)
                found = _pool("blocks", os.getpid()).submit(file._fetch, start, stop), stop - start
            self._kept[key] = found
            self._bytes += found[1]
            while self._bytes > _KEPT_BYTES or len(self._kept) > _KEPT_BLOCKS:
                self._bytes -= self._kept.popitem(last=False)[1][1]
        return found[0]


@cache
def _blocks(process: int) -> _Blocks:
    return _Blocks()


class ReadAhead(RemoteFile):
    """For a reader that mostly goes forward: large blocks, asked for before they are needed."""

    _last, _data = -1, b""

    def expect(self, offset: int = 0) -> None:
        for block in range(-(-self.size // BLOCK))[offset // BLOCK :][: 1 + AHEAD]:
            _blocks(os.getpid()).want(self, block)

    def read(self, offset: int, size: int) -> bytes:
        parts, stop = [], min(offset + size, self.size)
        while offset < stop:
            block, inside = divmod(offset, BLOCK)
            if block != self._last:
                wanted = _blocks(os.getpid()).want(self, block)
                if block == self._last + 1:
                    self.expect(offset)
                self._last, self._data = block, wanted.result()
            parts.append(self._data[inside : inside + stop - offset])
            offset += len(parts[-1])
        return b"".join(parts)
