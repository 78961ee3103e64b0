"""`--dedup`, in two exchanges. Both spill to disk, so memory stays within the budget.

The first brings documents with the same hash together, and finds each one's original. The second
takes those verdicts back to the ranks that hold the documents, in the order in which they do.
"""

from collections.abc import Iterator

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.exchange import Bucket
from dist_prep.cluster.items import Items
from dist_prep.formats.shard_files import HASHES
from dist_prep.jobs.encode.finished import Finished
from dist_prep.jobs.encode.setup import DUPLICATE
from dist_prep.jobs.encode.verdicts import CASE, VERDICT
from dist_prep.jobs.encode.verdicts.docket import Docket, as_items, drained, rows_in, verdicts_on

_CLAIM = np.dtype([*CASE, ("hash", "<u8", (2,))])  # a row of the docket, as numbers


def _with_originals(rows: Array) -> tuple[Array, Array]:
    """The rows by hash and input order, and for each the place of the first with its hash."""
    rows = rows[np.lexsort((rows["order"], rows["hash"][:, 1], rows["hash"][:, 0]))]
    new = np.append(True, (rows["hash"][1:] != rows["hash"][:-1]).any(axis=1))[: len(rows)]
    return rows, np.flatnonzero(new)[new.cumsum() - 1]


def _judged(rows: Array) -> Array:
    order = np.argsort(low := rows["hash"][:, 0])
    same = np.diff(low[order]) == 0
    rows, firsts = _with_originals(rows[order[np.append(same, False) | np.append(False, same)]])
    later = (rows["order"] > rows["order"][firsts]) & (rows["order"] >= 0)
    return verdicts_on(rows[later], rows["order"][firsts[later]], 100)


def _verdicts(bucket: Bucket) -> Iterator[Array]:
    if len(bucket.occupied) > 1 or not bucket.packets:
        yield _judged(np.concatenate([rows_in(some, _CLAIM) for some in bucket.read()]))
    else:  # one text may have more copies than fit in memory
        originals = np.zeros(0, _CLAIM)
        for some in bucket.unsorted():
            rows, firsts = _with_originals(np.concatenate([originals, rows_in(some, _CLAIM)]))
            originals = rows[np.unique(firsts)]
        for some in bucket.unsorted():
            yield _judged(np.concatenate([originals, rows_in(some, _CLAIM)]))
    bucket.discard()


def without_exact_copies(docket: Docket) -> Finished:
    """Aligned keys have the same hash for a record, so they lose the same records. Collective."""
    comm = docket.comm
    share = max(int(comm.reduce([docket.held], "max")[0]), 1)
    base = comm.rank * share

    def by_hash() -> Iterator[Items]:
        for source in docket.earlier_cases(HASHES), docket.cases(HASHES):
            for rows in source:
                claims = rows.view(_CLAIM)
                claims["place"] += base
                yield as_items(claims["hash"][:, 0] >> np.uint64(2), claims)

    def returned(buckets: list[Bucket]) -> Iterator[Array]:
        for some in drained(buckets):
            rows = rows_in(some, VERDICT)
            rows["place"] -= base
            yield rows

    buckets = docket.exchange(by_hash(), 1 << 62, _CLAIM.itemsize)
    by_place = (as_items(rows["place"], rows) for each in buckets for rows in _verdicts(each))
    buckets = docket.exchange(by_place, share * comm.size, VERDICT.itemsize)
    return docket.without(returned(buckets), DUPLICATE)
