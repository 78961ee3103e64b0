"""Whether a skip list is still what its job wrote. One that is not belongs to the user."""

import json
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from isal import isal_zlib

from dist_prep.datasets.group.opening import Member
from dist_prep.datasets.manifest import SKIPPED, Manifest, SkipList
from dist_prep.errors import FormatError
from dist_prep.storage import store
from dist_prep.storage.status import Status

_READ_BYTES = 1 << 20


def _blocks(path: str) -> Iterator[bytes]:
    with store.open_file(path, ahead=True) as file:
        for start in range(0, file.size, _READ_BYTES):
            yield file.read(start, _READ_BYTES)


@lru_cache(maxsize=16)
def _measured(path: str, status: Status) -> SkipList:
    crc = 0
    for block in _blocks(path):
        crc = isal_zlib.crc32(block, crc)
    return SkipList(status.size, f"{crc:08x}")


@lru_cache(maxsize=16)
def _entries_by_reason(path: str, status: Status) -> Counter[str] | None:
    """None unless it has only whole entries."""
    found, rest = Counter[str](), b""
    try:
        for block in _blocks(path):
            *lines, rest = (rest + block).split(b"\n")
            if len(rest) > _READ_BYTES or not all(e.startswith(b'{"input": ') for e in lines):
                return None
            found.update(json.loads(line)["reason"] for line in lines)
    except (ValueError, KeyError, TypeError):
        return None
    return None if rest else found


def is_as_written(path: str, manifest: Manifest) -> bool:
    """For a list that exists. Without a checksum, its entries must agree with the counts."""
    status = store.stat(path)
    if status.kind != "file":
        return False
    if written := manifest.skip_list:
        return status.size == written.size and _measured(path, status) == written
    counts = _entries_by_reason(path, status)
    return bool(counts and counts.items() <= manifest.counts.skipped.items())


def check_skip_list(prefix: str, manifest: Manifest | None) -> None:
    """A list may be missing, since a dataset works without it."""
    path = Member(prefix, manifest).skip_list_prefix + SKIPPED
    if not manifest or manifest.is_held_out or not store.find(path):
        return
    if not is_as_written(path, manifest):
        raise FormatError(
            f"{path}: is not the list that {prefix}.json describes: it was edited, cut short or "
            "replaced. Restore it from a copy, or move it away to do without its entries."
        )
