"""`lines("file")`: the lines of a file as a set, at 16 bytes each however long they are."""

import os
import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

import numpy as np
import xxhash

from dist_prep.errors import UsageError
from dist_prep.inputs.file_formats import CSV, JSONL, format_named, format_of
from dist_prep.inputs.readers.unpacking import InOrder, unpacked
from dist_prep.storage import store
from dist_prep.storage.paths import is_url, without_secrets

_LONGEST_LINE = 16 << 20
_NOT_LINES = {
    "a JSON list": rb'\s*\[\s*(["{]|-?\d+\s*(,|\]\s*$)|\]\s*$)',
    "JSON": rb'\s*\{\s*"',
    "an HTML page": rb"(?i)\s*<(!doctype|html)",
    "a Git LFS pointer": rb"version https://git-lfs",
    "binary data": rb"[^\0]*\0",
}


def _refuse(path: str, why: str) -> UsageError:
    return UsageError(
        f"{path}: {why}, so lines() would not match what it holds. Save it as UTF-8 text with one "
        "plain value on each line."
    )


def _check_kind(path: str, head: bytes) -> None:
    if (found := format_of(head)) is not JSONL:
        raise _refuse(path, f"is a {found.name} file")
    for kind, pattern in _NOT_LINES.items():
        if re.match(pattern, head):
            raise _refuse(path, f"is {kind}")


def _lines(path: str, blocks: Iterator[bytes]) -> Iterator[list[bytes]]:
    """Some at a time."""
    begun, size = list[bytes](), 0
    for block in blocks:
        cut = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1
        if cut:
            yield b"".join([*begun, block[:cut]]).splitlines()
            begun, size = [], 0
        begun.append(block[cut:])
        if (size := size + len(block) - cut) > _LONGEST_LINE:
            raise _refuse(path, f"has a line of over {_LONGEST_LINE:,} bytes")
    yield [b"".join(begun)]


def _check_lines(path: str, lines: list[bytes]) -> None:
    together = b"\n".join(lines)
    try:
        together.decode()
    except UnicodeDecodeError as error:
        line = lines[together.count(b"\n", 0, error.start)]
        raise _refuse(path, f"has a line that is not UTF-8, {line[:40]!r}") from None
    if format_named(path)[1] is CSV and re.search(rb'(?m)^"|[,;\t]', together):
        raise _refuse(path, "is a table with several columns or with quotation marks")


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
            head, blocks = unpacked(InOrder(file))
            _check_kind(path, head)
            for lines in _lines(path, blocks):
                _check_lines(path, lines)
                digests += b"".join(
                    map(xxhash.xxh3_128_digest, filter(None, map(bytes.strip, lines)))
                )
        self.path, self.hash = path, xxhash.xxh3_64_hexdigest(digests)
        halves = np.frombuffer(digests, ">u8").reshape(-1, 2)
        order = np.argsort(high := halves[:, 0].astype(np.uint64))
        self._high, self._low = high[order].data, halves[order, 1].astype(np.uint64).data

    def __len__(self) -> int:
        return len(self._high)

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
