"""`lines("file")`: the lines of a file as a set, at 16 bytes each however long they are."""

import os
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

import numpy as np
import xxhash

from dist_prep.errors import UsageError
from dist_prep.inputs.readers.unpacking import InOrder, unpacked
from dist_prep.storage import store
from dist_prep.storage.paths import is_url, without_secrets


def _lines(blocks: Iterator[bytes]) -> Iterator[list[bytes]]:
    rest = b""
    for block in blocks:
        *lines, rest = (rest + block + b".").splitlines()  # the dot keeps an open line apart
        rest = rest[:-1]
        yield lines
    yield [rest]


class LineSet:
    """Blank lines, and the spaces around a line, do not count. The file may be compressed."""

    def __init__(self, path: str, folder: str | None = None) -> None:
        if (bare := without_secrets(path)) != path:
            raise UsageError(
                f"{bare}: lines() names it with a password or a query, which would be stored with "
                "the dataset. Download the file, and name the copy."
            )
        if folder and not is_url(path):
            path = os.path.join(folder, path)
        if not store.is_file(path):
            raise UsageError(f"{path}: no such file, but lines() names it. Check the path.")
        digests = bytearray()
        with store.open_file(path, ahead=True) as file:
            for lines in _lines(unpacked(InOrder(file))[1]):
                digests += b"".join(
                    map(xxhash.xxh3_128_digest, filter(None, map(bytes.strip, lines)))
                )
        self.hash = xxhash.xxh3_64_hexdigest(digests)
        halves = np.frombuffer(digests, ">u8").reshape(-1, 2)
        order = np.argsort(high := halves[:, 0].astype(np.uint64))
        self._high, self._low = high[order].data, halves[order, 1].astype(np.uint64).data

    def __contains__(self, item: Any) -> bool:
        """A whole number counts as its digits."""
        if type(item) is not int and not isinstance(item, str):
            raise TypeError(f"{item!r:.40} is not a text, so it cannot be one of the lines")
        digest = xxhash.xxh3_128_intdigest(str(item).encode("utf-8", "surrogatepass").strip())
        high, low = divmod(digest, 1 << 64)
        at = bisect_left(self._high, high)
        while at < len(self._high) and self._high[at] == high:
            if self._low[at] == low:
                return True
            at += 1
        return False
