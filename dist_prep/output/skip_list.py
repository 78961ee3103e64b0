"""`PREFIX.skipped.jsonl`: a line of JSON for each bad record and each duplicate, in input order."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from json.encoder import encode_basestring_ascii as quoted
from typing import NamedTuple

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.cluster.scattered import sums_before
from dist_prep.cluster.shared import write_shared
from dist_prep.errors import damaged
from dist_prep.inputs.readers.unpacking import InOrder, as_file, blocks_of
from dist_prep.output.records import SKIPPED
from dist_prep.output.work_folder import Workspace
from dist_prep.storage import store
from dist_prep.storage.files import Write, remove, write_stream


class Skip(NamedTuple):
    line: int
    reason: str
    cause: str


class Entries(NamedTuple):
    """One rank's share of a list. It is made of numbered pieces, such as chunks."""

    numbers: Array  # of this rank's pieces, rising
    lines: Callable[[int], Iterable[bytes]]  # of the piece at this place in `numbers`


NO_ENTRIES = Entries(np.zeros(0, np.int64), lambda _: ())


def skip_lines(skips: Iterable[Skip], item: str, lines_before: int, key: str) -> bytes:
    """The same as `json.dumps` on each, which is too slow for a corpus with many duplicates."""
    start, middle = f'{{"input": {quoted(item)}, "line": ', f', "key": {quoted(key)}, "reason": '
    return "".join(
        f'{start}{lines_before + line}{middle}{quoted(reason)}, "cause": {quoted(cause)}}}\n'
        for line, reason, cause in skips
    ).encode()


def carried_over(prefix: str, new_names: Mapping[str, str] | None = None) -> Iterator[bytes]:
    """A finished dataset's list, if it has one. `new_names` renames its inputs."""
    if not store.find(path := prefix + SKIPPED):
        return
    blocks = blocks_of(InOrder(store.open_file(path, ahead=True)))
    if new_names is None:
        yield from blocks
        return
    for line in as_file(blocks):
        try:
            entry = json.loads(line)
            entry["input"] = new_names.get(entry["input"], entry["input"])
        except (ValueError, KeyError, TypeError):
            raise damaged(path, "a line is not one of its entries") from None
        yield json.dumps(entry).encode() + b"\n"


def stage_skip_list(
    work: Workspace, prefix: str, earlier: Iterable[bytes], mine: Entries = NO_ENTRIES
) -> None:
    """Stage `earlier` from rank 0, then all ranks' entries, if there are any. Collective."""
    comm, path = work.comm, work.staged(prefix + SKIPPED)
    base = on_root(comm, "merge", lambda: write_stream(path, earlier))
    sizes = np.zeros((len(mine.numbers), 1), np.int64)
    with Phase(comm, "merge") as phase:
        for at in range(len(sizes)):
            sizes[at] = sum(map(len, mine.lines(at)))
            phase.tick()
    starts = base + sums_before(comm, mine.numbers, sizes)[:, 0]

    def pieces() -> Iterator[Write]:
        for at in np.flatnonzero(sizes).tolist():
            offset = int(starts[at])
            for text in mine.lines(at):
                yield path, offset, text
                offset += len(text)

    if comm.reduce([sizes.sum()])[0]:
        write_shared(phase, pieces(), serial=work.serial or work.remote)
    elif not base:
        on_root(comm, "merge", lambda: remove(path))
