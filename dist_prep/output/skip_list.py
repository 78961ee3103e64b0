"""`PREFIX.skipped.jsonl`: a line for each bad record, duplicate and leak, in input order."""

import io
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache, reduce
from json.encoder import encode_basestring_ascii as quoted
from operator import xor
from tempfile import SpooledTemporaryFile
from typing import Any, NamedTuple

import numpy as np
from isal import isal_zlib

from dist_prep.arrays import Array
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.cluster.scattered import sums_before
from dist_prep.cluster.shared import write_shared
from dist_prep.datasets.manifest import SKIPPED, SkipList
from dist_prep.errors import damaged
from dist_prep.inputs.readers.unpacking import InOrder, blocks_of
from dist_prep.output.work_folder import Workspace
from dist_prep.storage import store
from dist_prep.storage.files import Write, remove, write_stream

# A line, and the rest of its entry from `entry_end`. A plain tuple is quicker to make.
Skip = tuple[int, str]
_IN_MEMORY = 1 << 20  # bytes of a rank's entries


class Entries(NamedTuple):
    """One rank's share of a list. It is made of numbered pieces, such as chunks."""

    numbers: Array  # of this rank's pieces, rising
    lines: Callable[[int], Iterable[bytes]]  # of the piece at this place in `numbers`


NO_ENTRIES = Entries(np.zeros(0, np.int64), lambda _: ())


@lru_cache(maxsize=1024)
def entry_end(reason: str, cause: str, details: str = "{}") -> str:
    """`details` is a JSON object with further fields."""
    more = "" if details == "{}" else ", " + details[1:-1]
    return f'"reason": {quoted(reason)}, "cause": {quoted(cause)}{more}}}\n'


def skip_lines(skips: Iterable[Skip], item: str, lines_before: int, key: str) -> bytes:
    """The same as `json.dumps` on each, which is too slow for a corpus with many duplicates."""
    start, middle = f'{{"input": {quoted(item)}, "line": ', f', "key": {quoted(key)}, '
    return "".join([f"{start}{lines_before + line}{middle}{end}" for line, end in skips]).encode()


def entries_in(prefix: str, part: int = 0, parts: int = 1) -> Iterator[dict[str, Any]]:
    """The entries of a finished dataset's list that start in one of its even parts."""
    if not store.find(path := prefix + SKIPPED):
        return
    with store.open_file(path, ahead=True) as source:
        at, stop = (source.size * n // parts for n in (part, part + 1))
        file = io.BufferedReader(InOrder(source), _IN_MEMORY)
        if at:
            at = file.seek(at - 1) + len(file.readline())
        while at < stop:
            at += len(line := file.readline())
            try:
                entry = json.loads(line)
            except ValueError:
                entry = None
            if not isinstance(entry, dict) or not entry.keys() >= {"input", "line", "reason"}:
                raise damaged(path, "a line is not one of its entries")
            yield entry


def carried_over(prefix: str, new_names: Mapping[str, str] | None = None) -> Iterator[bytes]:
    """A finished dataset's list, if it has one. `new_names` renames its inputs."""
    if not store.find(path := prefix + SKIPPED):
        return
    if new_names is None:
        yield from blocks_of(InOrder(store.open_file(path, ahead=True)))
        return
    for entry in entries_in(prefix):
        for record in entry, entry.get("match"):
            if record and "dataset" not in record:
                record["input"] = new_names.get(record["input"], record["input"])
        yield json.dumps(entry).encode() + b"\n"


def _write_first(path: str, blocks: Iterable[bytes]) -> tuple[int, int]:
    """Returns their size and their CRC."""
    crc = 0

    def summed() -> Iterator[bytes]:
        nonlocal crc
        for block in blocks:
            crc = isal_zlib.crc32(block, crc)
            yield block

    return write_stream(path, summed()), crc


def stage_skip_list(
    work: Workspace, prefix: str, earlier: Iterable[bytes], mine: Entries = NO_ENTRIES
) -> SkipList | None:
    """Stage `earlier` from rank 0, then all ranks' entries, if there are any. Collective.

    The checksum is added up from the pieces, as that of an input is: see `inputs.checksums`.
    """
    comm, path = work.comm, work.staged(prefix + SKIPPED)
    base, crc_of_earlier = on_root(comm, "merge", lambda: _write_first(path, earlier))
    sizes, share = np.zeros((len(mine.numbers), 1), np.int64), 0
    with SpooledTemporaryFile(_IN_MEMORY, dir=work.stage) as spool:
        with Phase(comm, "merge") as phase:
            for at in range(len(sizes)):
                sizes[at] = sum(map(spool.write, mine.lines(at)))
                phase.tick()
            spool.seek(0)
        starts = base + sums_before(comm, mine.numbers, sizes)[:, 0]
        total = base + int(comm.reduce([sizes.sum()])[0])

        def pieces() -> Iterator[Write]:
            nonlocal share
            for start, size in zip(starts.tolist(), sizes[:, 0].tolist(), strict=True):
                for at in range(start, start + size, _IN_MEMORY):
                    data = spool.read(min(start + size - at, _IN_MEMORY))
                    share ^= isal_zlib.crc32_combine(
                        isal_zlib.crc32(data), 0, total - at - len(data)
                    )
                    yield path, at, data

        if total > base:
            write_shared(phase, pieces(), serial=work.serial or work.remote)
    if not total:
        on_root(comm, "merge", lambda: remove(path))
        return None
    crc = reduce(xor, comm.gather(share), isal_zlib.crc32_combine(crc_of_earlier, 0, total - base))
    return SkipList(total, f"{comm.broadcast(crc):08x}")
