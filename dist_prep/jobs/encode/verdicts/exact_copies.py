"""`--dedup`, in two exchanges. Both spill to disk, so memory stays within the budget.

The first brings documents with the same hash together, and finds each one's original. The second
takes those verdicts back to the ranks that hold the documents, in the order in which they do.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from dist_prep.arrays import Array, DType
from dist_prep.cluster.exchange import Bucket, reorder
from dist_prep.cluster.items import ITEM_COST, Items
from dist_prep.cluster.phase import Phase
from dist_prep.formats.dataset import SLAB_DOCUMENTS, Dataset, overlaps
from dist_prep.formats.documents import Per
from dist_prep.formats.shard_files import HASHES
from dist_prep.jobs.encode.destinations import Target
from dist_prep.jobs.encode.finished import Finished, totals_of
from dist_prep.jobs.encode.setup import DUPLICATE, Setup
from dist_prep.jobs.encode.verdicts import VERDICT, Verdicts
from dist_prep.output.work_folder import Workspace
from dist_prep.ragged import edges
from dist_prep.storage.files import File

# The inputs of earlier generations count back from -1, so that theirs are the originals.
_CLAIM = np.dtype(
    [
        ("hash", "<u8", (2,)),
        ("place", "<i8"),
        ("line", "<i8"),
        ("input", "<i4"),
        ("size", "<i4", (2,)),
    ]
)


def _items(positions: Array, rows: Array) -> Items:
    sizes = np.full(len(rows), rows.itemsize)
    return Items(positions.astype(np.int64), edges(sizes)[:-1], sizes, rows.view(np.uint8))


def _rows(items: Iterable[Items], kind: DType) -> Iterator[Array]:
    return (some.joined().view(kind) for some in items)


def _claims(hashes: Array, inputs: Array, lines: Array) -> Array:
    rows = np.zeros(len(hashes), _CLAIM)
    rows["hash"], rows["input"], rows["line"] = hashes.view("<u8").reshape(-1, 2), inputs, lines
    return rows


def _old_claims(work: Workspace, old: Dataset) -> Iterator[Array]:
    mine = work.comm.share(old.size.documents)
    for start in mine[::SLAB_DOCUMENTS]:
        stop = min(start + SLAB_DOCUMENTS, mine.stop)
        parts = [old.sidecar(HASHES, *each) for each in overlaps(old.document_edges, start, stop)]
        found = old.origins_of(start, stop)
        inputs = found["input"].astype(np.int64) - len(old.input_names())
        yield _claims(np.concatenate(parts), inputs, found["line"])


def _with_originals(rows: Array) -> tuple[Array, Array]:
    """The rows by hash and input order, and for each the place of the first with its hash."""
    rows = rows[np.lexsort((rows["line"], rows["input"], rows["hash"][:, 1], rows["hash"][:, 0]))]
    new = np.append(True, (rows["hash"][1:] != rows["hash"][:-1]).any(axis=1))[: len(rows)]
    return rows, np.flatnonzero(new)[new.cumsum() - 1]


def _judged(rows: Array) -> Array:
    order = np.argsort(low := rows["hash"][:, 0])
    same = np.diff(low[order]) == 0
    rows, firsts = _with_originals(rows[order[np.append(same, False) | np.append(False, same)]])
    later = (firsts != np.arange(len(rows))) & (rows["input"] >= 0)
    copies, originals = rows[later], rows[firsts[later]]
    found = np.empty(len(copies), VERDICT)
    for name in ("place", "line", "size"):
        found[name] = copies[name]
    found["match_input"], found["match_line"] = originals["input"], originals["line"]
    return found


def _verdicts(bucket: Bucket) -> Iterator[Array]:
    if len(bucket.occupied) > 1 or not bucket.packets:
        yield _judged(np.concatenate(list(_rows(bucket.read(), _CLAIM))))
    else:  # one text may have more copies than fit in memory
        originals = np.zeros(0, _CLAIM)
        for rows in _rows(bucket.unsorted(), _CLAIM):
            rows, firsts = _with_originals(np.concatenate([originals, rows]))
            originals = rows[np.unique(firsts)]
        for rows in _rows(bucket.unsorted(), _CLAIM):
            is_original = np.isin(rows["place"], originals["place"]) & (rows["input"] >= 0)
            yield _judged(np.concatenate([originals, rows[~is_original]]))
    bucket.discard()


def _cause(setup: Setup) -> Callable[[int, int], str]:
    @lru_cache(maxsize=1024)
    def name(item: int) -> str:
        return setup.old_inputs[item].facts.name if item < 0 else setup.catalog.name(item)

    return lru_cache(1024)(lambda item, line: f"the same text as {name(item)}:{line}")


def _find(
    work: Workspace, setup: Setup, done: Finished, targets: list[Target]
) -> dict[Target, tuple[Verdicts, Array]]:
    """For each of one key's targets: this rank's duplicates, and their extent in each chunk.

    Copies are sought across the targets, since equal texts may have different destinations.
    """
    comm, phase, chunk_count = work.comm, Phase(work.comm, "dedup"), len(done.inputs)
    # The places of this rank's documents run through one target's chunks, and then the next's.
    firsts = edges(np.concatenate([done.held.sizes.of(each)[:, Per.DOCUMENT] for each in targets]))
    share = max(int(comm.reduce([firsts[-1]], "max")[0]), 1)
    old = [
        Dataset(each.prefix, setup.old[each.prefix]) for each in targets if each.prefix in setup.old
    ]
    base = comm.rank * share

    def claims() -> Iterator[Array]:
        for dataset in old:
            yield from _old_claims(work, dataset)
        place = base
        for target in targets:
            for batch in done.documents(target):
                rows = _claims(batch["hash"], batch["input"], batch["line"])
                rows["place"] = np.arange(place, place + len(batch))
                rows["size"] = np.diff(batch.bounds()[Per.SEQUENCE :]).T
                place += len(batch)
                yield rows
                phase.tick()

    count = sum(done.totals.sizes[target.number].documents for target in targets)
    count += sum(dataset.size.documents for dataset in old)
    folder = os.path.join(work.spill_folder(), f"dedup-{os.urandom(4).hex()}")
    # Sorting a bucket copies its rows a few times, so each exchange gets a part of the budget.
    cost, memory = (
        count * (ITEM_COST + _CLAIM.itemsize),
        max(setup.settings.options.memory // 2, 1 << 16),
    )
    by_hash = (_items(rows["hash"][:, 0] >> np.uint64(2), rows) for rows in claims())
    buckets = reorder(phase, by_hash, positions=1 << 62, cost=cost, memory=memory, folder=folder)
    by_place = (_items(rows["place"], rows) for each in buckets for rows in _verdicts(each))
    returned = reorder(
        phase,
        by_place,
        positions=share * comm.size,
        cost=cost,
        memory=memory,
        folder=folder + "-back",
    )
    lost = np.zeros((len(targets) * chunk_count, 3), np.int64)
    with phase:
        file, end = File(os.path.join(folder, "verdicts"), "create"), 0
        for bucket in returned:
            for rows in _rows(bucket.read(), VERDICT):
                chunks = firsts.searchsorted(rows["place"] - base, "right") - 1
                rows["place"] -= base + firsts[chunks]
                np.add.at(
                    lost, chunks, np.column_stack([np.ones(len(rows), np.int64), rows["size"]])
                )
                end = file.write(end, rows.view(np.uint8))
                phase.tick()
            bucket.discard()
    bounds, cause, found = edges(lost[:, Per.DOCUMENT]), _cause(setup), {}
    for number, target in enumerate(targets):
        start, stop = number * chunk_count, (number + 1) * chunk_count
        found[target] = Verdicts(DUPLICATE, cause, file, bounds[start : stop + 1]), lost[start:stop]
    return found


def without_duplicates(work: Workspace, setup: Setup, done: Finished) -> Finished:
    """Aligned keys have the same hash for a record, so they lose the same records. Collective."""
    s, held, verdicts = setup.settings, done.held, {}
    for key in range(len(s.prefixes)):
        tallies = held.tallies.key(key)
        for target, (found, lost) in _find(work, setup, done, s.targets_of(key)).items():
            verdicts[target] = found
            held = held._replace(sizes=held.sizes.less(target, lost))
            tallies.drop(DUPLICATE, lost[:, Per.DOCUMENT])
            tallies.listed += lost[:, Per.DOCUMENT]
    totals = totals_of(work.comm, held, len(s.targets))
    return replace(done, held=held, totals=totals, verdicts=verdicts)
