"""JSONL indexes as a by-product of encoding, so that the input is read only once.

Each batch leaves its records' offsets, and its marks as counted from the chunk's start. An index
is only a convenience here: where one cannot be written, none is.
"""

from collections.abc import Iterator
from contextlib import ExitStack, suppress

import numpy as np

from dist_prep.arrays import Bytes
from dist_prep.cluster.phase import Phase
from dist_prep.cluster.shared import on_nfs, write_shared
from dist_prep.columns.ragged import edges
from dist_prep.errors import DistPrepError
from dist_prep.inputs.batch import Batch, LineBatch
from dist_prep.inputs.catalog import Input
from dist_prep.inputs.indexing import Draft, index_paths, locate_index
from dist_prep.inputs.jsonl_index import GRAIN, NUMBER, grains, mark_place, offset_place
from dist_prep.jobs.encode.chunks.finished import Finished
from dist_prep.jobs.encode.prepare.plan import Plan
from dist_prep.output.work_folder import Workspace
from dist_prep.storage.files import Write

_MOST_SHARED = 64  # drafts that a rank keeps open for other ranks to write to


def index_entries(batch: Batch) -> list[Bytes]:
    """The first grain and the count of marks; the marks; then the offsets."""
    first, stop = grains(batch.byte), grains(batch.byte + batch.cost)
    data, starts = (
        (batch.data, batch.starts) if isinstance(batch, LineBatch) else (b"", np.zeros(1, np.int64))
    )
    newlines, records = batch.end.lines - batch.start.lines, batch.end.records - batch.start.records
    marks, whole = list[tuple[int, int]](), len(data) == batch.cost
    for at in range(first * GRAIN - batch.byte, stop * GRAIN - batch.byte, GRAIN):
        begun = int(starts.searchsorted(at))
        record = records - len(batch) + begun
        if whole and marks and marks[-1][0] == record:  # inside a huge record, from the last mark
            before = marks[-1][1] + data.count(b"\n", at - GRAIN, at)
        elif begun:  # from the last record that began before it
            before = batch.lines[begun - 1] - 1 - batch.start.lines
            before += data.count(b"\n", starts[begun - 1], at)
        else:
            before = newlines - (data.count(b"\n", at) if whole else 1)
        marks.append((record, before))
    return [np.array([(first, len(marks)), *marks], np.int64), starts + batch.byte]


def _pieces(done: Finished, item: Input, path: str, records_before: int) -> Iterator[Write]:
    """This rank's share of one input's index."""
    for at in range(*done.inputs.searchsorted([item.number, item.number + 1])):
        base = np.array([done.records[at] - records_before, done.lines[at]])
        record = int(base[0])
        for payload in done.parts.index_entries(done.held.places[at]):
            numbers = payload.view(np.int64)
            grain, count = numbers[:2].tolist()
            marks, offsets = numbers[2 : 2 + 2 * count].reshape(-1, 2), numbers[2 + 2 * count :]
            yield path, mark_place(grain), (marks + base).astype(NUMBER)
            yield path, offset_place(item.stamp.size, record), offsets.astype(NUMBER)
            record += len(offsets)


def _stale_path(item: Input, index_dir: str | None) -> str | None:
    with suppress(DistPrepError):
        place, records = locate_index(item, index_dir)
        return index_paths(item.path, index_dir)[place] if records < 0 else None
    return None


def write_indexes(work: Workspace, plan: Plan, done: Finished) -> None:
    """The rank with an input's first chunk makes its draft, and the others join in. Collective."""
    comm, catalog, index_dir = work.comm, plan.catalog, plan.reading.index_dir
    phase = Phase(comm, "index")
    counts = np.bincount(done.inputs, done.held.tallies.records, len(plan.chunks.sizes))
    records = comm.reduce(counts.astype(np.int64))
    firsts, held = edges(records), np.bincount(done.inputs, minlength=len(records))
    leading = done.inputs[done.held.chunks == plan.chunks.firsts[done.inputs]]
    drafts: dict[int, Draft] = {}
    with ExitStack() as cleanup:
        with phase:
            for number in leading[plan.indexes[leading]].tolist():
                item, alone = catalog[number], held[number] == plan.chunks.counts[number]
                if (alone or len(drafts) < _MOST_SHARED) and (
                    stale := _stale_path(item, index_dir)
                ):
                    drafts[number] = draft = Draft(stale, item)
                    cleanup.callback(draft.discard)
                    if alone:
                        for _, offset, data in _pieces(done, item, "", int(firsts[number])):
                            draft.file.write(offset, data)
                        drafts.pop(number).finish(int(records[number]))
                phase.tick()
        mine = {
            number: (draft.file.path, on_nfs(draft.file.path)) for number, draft in drafts.items()
        }
        shared = comm.broadcast({n: each for some in comm.gather(mine) for n, each in some.items()})
        pieces = (
            piece
            for number, (path, _) in shared.items()
            if held[number]
            for piece in _pieces(done, catalog[number], path, int(firsts[number]))
        )
        write_shared(phase, pieces, serial=work.serial or any(nfs for _, nfs in shared.values()))
        with phase:
            for number, draft in drafts.items():
                draft.finish(int(records[number]))
