"""Drops one key's copies: the exact ones, and then the near ones among the rest."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.exchange import Bucket
from dist_prep.cluster.items import Items
from dist_prep.columns.ragged import RisingNumbers
from dist_prep.datasets.shard_files import SKETCHES
from dist_prep.jobs.encode.chunks.finished import Finished
from dist_prep.jobs.encode.prepare.setup import Setup
from dist_prep.jobs.encode.verdicts import SAME_TEXT, VERDICT
from dist_prep.jobs.encode.verdicts.exact_copies import exact_copies
from dist_prep.jobs.encode.verdicts.near_copies import near_copies
from dist_prep.jobs.encode.verdicts.search import (
    SCRAMBLED_BITS,
    Search,
    as_items,
    drained,
    in_pieces,
    rows_in,
    scrambled,
)
from dist_prep.output.work_folder import Workspace
from dist_prep.recipe.sketches import layout_of


def _without(documents: Iterable[Array], verdicts: list[Bucket]) -> Iterator[Array]:
    """The places of both rise."""
    gone = RisingNumbers(some.positions for bucket in verdicts for some in bucket.read())
    for rows in filter(len, documents):
        here = gone.take_below(rows["place"][-1] + 1)
        yield np.delete(rows, here - rows["place"][0]) if len(here) else rows


def _by_original(verdicts: Array) -> Items:
    is_exact = verdicts["percent"] == SAME_TEXT
    return as_items(scrambled(np.where(is_exact, verdicts["match"], verdicts["order"])), verdicts)


def _with_kept_matches(bucket: Bucket) -> Iterator[Array]:
    """An exact copy of a document that goes as a near-copy gets that document's verdict."""
    near = np.concatenate(
        [rows[rows["percent"] != SAME_TEXT] for rows in in_pieces(bucket, VERDICT)]
    )
    near = near[np.argsort(near["order"])]
    for rows in in_pieces(bucket, VERDICT):
        follows = (rows["percent"] == SAME_TEXT) & np.isin(rows["match"], near["order"])
        originals = near[near["order"].searchsorted(rows["match"][follows])]
        rows["match"][follows], rows["percent"][follows] = originals["match"], originals["percent"]
        yield rows
    bucket.discard()


def without_copies(work: Workspace, setup: Setup, done: Finished, key: int) -> Finished:
    """Every verdict names a document that is kept. Collective."""
    options, search = setup.settings.options, Search(work, setup, done, key)
    verdicts = search.by_place(exact_copies(search))
    if options.near_dedup:
        others = _without(search.documents(SKETCHES), verdicts)
        documents = chain(search.earlier_documents(SKETCHES), others)
        near = near_copies(search, documents, options.near_dedup, layout_of(options))
        both = chain((rows_in(some, VERDICT) for some in drained(verdicts)), near)
        buckets = search.exchange(map(_by_original, both), 1 << SCRAMBLED_BITS, VERDICT.itemsize)
        verdicts = search.by_place(chain.from_iterable(map(_with_kept_matches, buckets)))
    return search.without(verdicts)
