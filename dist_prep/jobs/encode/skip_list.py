"""The list of skipped records: a line of JSON for each bad record and each duplicate."""

import heapq
import json
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from json.encoder import encode_basestring_ascii as quoted
from typing import Any

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.phase import Phase
from dist_prep.cluster.scattered import sums_before
from dist_prep.cluster.shared import write_shared
from dist_prep.inputs.faults import Reason
from dist_prep.jobs.encode.finished import Finished
from dist_prep.jobs.encode.setup import Setup
from dist_prep.jobs.encode.tally import SPLITS, stream_of
from dist_prep.jobs.output.records import SKIPPED
from dist_prep.jobs.output.workspace import Workspace
from dist_prep.storage.files import Write, write_file

_AT_ONCE = 4096  # entries, of which one chunk may have hundreds of thousands
Entries = Iterable[Any]  # of (line, reason, cause), by line


def skip_lines(entries: Entries, item: str, before: int, key: str) -> bytes:
    """The same as `json.dumps` on each, which is too slow for a corpus with many duplicates."""
    start, middle = f'{{"input": {quoted(item)}, "line": ', f', "key": {quoted(key)}, "reason": '
    return "".join(
        f'{start}{before + line}{middle}{quoted(reason)}, "cause": {quoted(cause)}}}\n'
        for line, reason, cause in entries
    ).encode()


def stage_skips(work: Workspace, setup: Setup, done: Finished, key: int) -> None:
    """Write one key's list from the chunks in parts. Collective."""
    name = setup.recipe.keys[key]
    path = work.staged(setup.settings.prefixes[name] + SKIPPED)
    listing = np.flatnonzero(done.held.tallies["keys"]["listed"][:, key]).tolist()
    old_inputs = setup.old[setup.settings.datasets[0]].inputs if setup.old else []
    deduplicated = done.duplicates.keys() & {stream_of(key, split) for split in SPLITS}

    @lru_cache(maxsize=1024)
    def same_as(item: int) -> str:
        return f"the same text as {old_inputs[item].name if item < 0 else setup.catalog.name(item)}"

    def bad(at: int) -> Entries:
        for payload in done.parts.read(done.held.places[at], stream_of(key, "skips")):
            yield from map(tuple, json.loads(payload.tobytes()))

    def duplicates(verdicts: Array, before: int) -> Entries:
        reason = Reason.DUPLICATE.label
        for start in range(0, len(verdicts), _AT_ONCE):
            some = verdicts[["line", "first_input", "first_line"]][start : start + _AT_ONCE]
            for line, first, first_line in some.tolist():
                yield line - before, reason, f"{same_as(first)}:{first_line}"

    def texts(at: int) -> Iterator[bytes]:
        item, before = setup.catalog.name(int(done.inputs[at])), int(done.lines[at])
        copies = (duplicates(done.duplicates[stream].of(at), before) for stream in deduplicated)
        entries = heapq.merge(bad(at), *copies)
        while text := skip_lines(islice(entries, _AT_ONCE), item, before, name):
            yield text

    def pieces() -> Iterator[Write]:
        for at in listing:
            offset = int(starts[at, 0])
            for text in texts(at):
                yield path, offset, text
                offset += len(text)

    sizes = np.zeros((len(done.inputs), 1), np.int64)
    with Phase(work.comm, "merge") as phase:
        if work.comm.rank == 0:
            write_file(path)
        for at in listing:
            sizes[at] = sum(map(len, texts(at)))
            phase.tick()
    starts = sums_before(work.comm, done.held.chunks, sizes)
    write_shared(phase, pieces(), serial=work.serial or work.remote)
