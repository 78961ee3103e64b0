"""`--dedup`: an exchange brings the documents with one hash together, and the first stays."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.exchange import Bucket
from dist_prep.cluster.items import Items
from dist_prep.datasets.shard_files import HASHES
from dist_prep.jobs.encode.verdicts import DOCUMENT, SAME_TEXT
from dist_prep.jobs.encode.verdicts.search import Search, as_items, rows_in, verdicts_on

_HASHED = np.dtype([*DOCUMENT, ("hash", "<u8", (2,))])  # a row of the search, as numbers


def _with_originals(rows: Array) -> tuple[Array, Array]:
    """The rows by hash and input order, and for each the place of the first with its hash."""
    rows = rows[np.lexsort((rows["order"], rows["hash"][:, 1], rows["hash"][:, 0]))]
    new = np.append(True, (rows["hash"][1:] != rows["hash"][:-1]).any(axis=1))[: len(rows)]
    return rows, np.flatnonzero(new)[new.cumsum() - 1]


def _judged(rows: Array) -> Array:
    """Verdicts on the later copies. An earlier dataset's rows have orders below 0, and get none."""
    order = np.argsort(low := rows["hash"][:, 0])
    same = np.diff(low[order]) == 0
    rows, firsts = _with_originals(rows[order[np.append(same, False) | np.append(False, same)]])
    later = (rows["order"] > rows["order"][firsts]) & (rows["order"] >= 0)
    return verdicts_on(rows[later], rows["order"][firsts[later]], SAME_TEXT)


def _verdicts(bucket: Bucket) -> Iterator[Array]:
    if len(bucket.occupied) > 1 or not bucket.packets:
        yield _judged(np.concatenate([rows_in(some, _HASHED) for some in bucket.read()]))
    else:  # one text may have more copies than fit in memory
        originals = np.zeros(0, _HASHED)
        for some in bucket.unsorted():
            rows, firsts = _with_originals(np.concatenate([originals, rows_in(some, _HASHED)]))
            originals = rows[np.unique(firsts)]
        for some in bucket.unsorted():
            yield _judged(np.concatenate([originals, rows_in(some, _HASHED)]))
    bucket.discard()


def exact_copies(search: Search) -> Iterator[Array]:
    """Aligned keys have one hash, so they lose the same records. Collective."""

    def by_hash() -> Iterator[Items]:
        for rows in chain(search.earlier_documents(HASHES), search.documents(HASHES)):
            rows = rows.view(_HASHED)
            rows = rows[rows["hash"].any(axis=1)]
            yield as_items(rows["hash"][:, 0] >> np.uint64(2), rows)

    buckets = search.exchange(by_hash(), 1 << 62, _HASHED.itemsize)
    return chain.from_iterable(map(_verdicts, buckets))
