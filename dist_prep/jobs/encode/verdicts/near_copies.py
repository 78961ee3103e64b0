"""`--near-dedup`, in three exchanges. A document is dropped if an earlier one is similar to it.

Documents that agree in a band of their sketches form a group. Each is compared with the group's
*leaders*, its first few members in input order, so the verdicts do not depend on the ranks.

A rank keeps its sketches in a file, in *slabs*, and a slab speaks for all its documents. So a
million copies of one page cost a few items for each slab, and are judged where they lie.

    1  by key      a slab's first members of each group meet, and the leaders are found
    2  by leader   the leader's rank learns which slabs need its sketch, and for which bands
    3  by slab     the sketch arrives, and is compared with the slab's members of those groups
"""

import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, groupby

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.exchange import Bucket
from dist_prep.cluster.items import Items
from dist_prep.formats.shard_files import SKETCHES
from dist_prep.jobs.encode.finished import Finished
from dist_prep.jobs.encode.setup import NEAR_DUPLICATE
from dist_prep.jobs.encode.verdicts.bands import BAND_BITS, KEY_BITS, Bands, values_of
from dist_prep.jobs.encode.verdicts.docket import Docket, as_items, drained, rows_in, verdicts_on
from dist_prep.ragged import edges, ranges
from dist_prep.recipe.words import SKETCH_VALUES
from dist_prep.storage.files import File, remove

LEADERS = 4
_SLAB_BITS = 63 - KEY_BITS  # a key and a place in a slab sort as one number
SLAB = 1 << _SLAB_BITS
_AT_ONCE = 1 << 14  # pairs that are compared, or members whose leaders are sought
_NO_MATCH = np.iinfo(np.int64).max

# An address is a slab's number among all ranks', times SLAB, and a place in that slab.
_MEMBER = np.dtype([("order", "<i8"), ("address", "<i8")])
_REQUEST = np.dtype([("slab", "<i8"), ("bands", "<u8")])  # a bit for each band
_LEADER = np.dtype([("order", "<i8"), ("bands", "<u8"), ("value", SKETCHES.type)])
_ROW = Docket.row_type(SKETCHES)


def _in_slabs(source: Iterable[Array]) -> Iterator[Array]:
    """The documents that have a sketch. Each slab is in input order."""
    waiting, count = [np.zeros(0, _ROW)], 0
    for rows in source:
        waiting.append(rows[values_of(rows["value"]).view(np.uint64).any(axis=1)])
        count += len(waiting[-1])
        while count >= SLAB:
            joined = np.concatenate(waiting)
            waiting, count = [joined[SLAB:]], count - SLAB
            yield joined[np.argsort(joined["order"][:SLAB], kind="stable")]
    if count:
        joined = np.concatenate(waiting)
        yield joined[np.argsort(joined["order"], kind="stable")]


def _group_starts(sorted_keys: Array) -> Array:
    """For each key, the place of the first that equals it."""
    is_first = np.diff(sorted_keys, prepend=-1) != 0
    return np.asarray(np.flatnonzero(is_first)[is_first.cumsum() - 1])


def _requests(bucket: Bucket) -> Iterator[Items]:
    """For the leaders of each group that has a later member, by the leader's address."""
    pieces = list(bucket.read())
    bucket.discard()
    keys = np.concatenate([some.positions for some in pieces])
    same = np.diff(keys) == 0
    in_a_group = np.append(same, False) | np.append(False, same)
    masks = np.split(in_a_group, edges(list(map(len, pieces)))[1:-1])
    members = np.concatenate(
        [rows_in(some.take(mask), _MEMBER) for some, mask in zip(pieces, masks, strict=True)]
    )
    keys = keys[in_a_group]
    members = members[np.lexsort((members["order"], keys))]
    starts = _group_starts(keys)
    earlier_leaders = np.minimum(np.arange(len(keys)) - starts, LEADERS)
    earlier_leaders[members["order"] < 0] = 0  # an earlier dataset's documents all stay
    for start in range(0, len(keys), _AT_ONCE):
        some = slice(start, start + _AT_ONCE)
        counts = earlier_leaders[some]
        rows = np.empty(counts.sum(), _REQUEST)
        rows["slab"] = np.repeat(members["address"][some] // SLAB, counts)
        bands = np.repeat(keys[some] % (1 << BAND_BITS), counts)
        rows["bands"] = np.uint64(1) << bands.astype(np.uint64)
        yield as_items(*_merged(members["address"][ranges(starts[some], counts)], rows))


def _merged(addresses: Array, requests: Array) -> tuple[Array, Array]:
    """One request for each leader and slab."""
    order = np.lexsort((requests["slab"], addresses))
    addresses, requests = addresses[order], requests[order]
    differs = np.diff(addresses, prepend=-1) | np.diff(requests["slab"], prepend=-1)
    firsts = np.flatnonzero(differs)
    merged = requests[firsts]
    if len(firsts):
        merged["bands"] = np.bitwise_or.reduceat(requests["bands"], firsts)
    return addresses[firsts], merged


class _Slab:
    """Some documents, and the earliest match that each has met so far."""

    def __init__(self, rows: Array, bands: Bands) -> None:
        self._rows, self._bands, self._values = rows, bands, values_of(rows["value"])
        both = bands.keys(self._values) << _SLAB_BITS | np.arange(len(rows))[:, None]
        both = np.sort(both.ravel())
        self._keys, self._places = both >> _SLAB_BITS, both % SLAB
        self._matches, self._equal = np.full(len(rows), _NO_MATCH), np.zeros(len(rows), np.int64)

    def first_members(self, number: int) -> Items:
        """One more than can lead, so that a group with any others gets all its leaders."""
        chosen = np.arange(len(self._keys)) - _group_starts(self._keys) <= LEADERS
        places = self._places[chosen]
        members = np.empty(len(places), _MEMBER)
        members["order"], members["address"] = self._rows["order"][places], number * SLAB + places
        return as_items(self._keys[chosen], members)

    def compare_with(self, leaders: Array) -> None:
        values, numbers = values_of(leaders["value"]), np.arange(self._bands.count, dtype=np.uint64)
        which, bands = np.nonzero(leaders["bands"][:, None] >> numbers & np.uint64(1))
        keys = self._bands.keys(values)[which, bands]
        starts = self._keys.searchsorted(keys)
        counts = self._keys.searchsorted(keys, "right") - starts
        pairs = np.sort(np.repeat(which, counts) * SLAB + self._places[ranges(starts, counts)])
        pairs = pairs[np.diff(pairs, prepend=-1) != 0]
        for start in range(0, len(pairs), _AT_ONCE):
            which, places = np.divmod(pairs[start : start + _AT_ONCE], SLAB)
            orders = leaders["order"][which]
            is_open = orders < np.minimum(self._rows["order"][places], self._matches[places])
            which, places, orders = which[is_open], places[is_open], orders[is_open]
            equal = (values[which] == self._values[places]).sum(axis=1, dtype=np.uint8)
            similar = equal >= self._bands.least_equal
            np.minimum.at(self._matches, places[similar], orders[similar])
            is_earliest = self._matches[places] == orders
            self._equal[places[is_earliest & similar]] = equal[is_earliest & similar]

    def verdicts(self) -> Array:
        dropped = np.flatnonzero(self._matches != _NO_MATCH)
        dropped = dropped[np.argsort(self._rows["place"][dropped])]
        percents = np.rint(100 * self._equal[dropped] / SKETCH_VALUES)
        return verdicts_on(self._rows[dropped], self._matches[dropped], percents)


class _Slabs:
    """This rank's file of sketches. Those of earlier datasets have slabs of their own."""

    def __init__(self, docket: Docket, bands: Bands) -> None:
        self._docket, self._bands = docket, bands
        most = -(-docket.held_earlier // SLAB) - (-docket.held // SLAB)
        share = max(int(docket.comm.reduce([most], "max")[0]), 1)
        self._first, self.addresses = docket.comm.rank * share, docket.comm.size * share * SLAB
        self._path, self._edges = os.path.join(docket.folder, "sketches"), [0]
        self._rows = lru_cache(maxsize=1)(self._read)

    def _read(self, number: int) -> Array:
        start, stop = self._edges[number - self._first :][:2]
        with File(self._path) as file:
            return file.read_array(start, stop - start, np.uint8).view(_ROW)

    def members(self) -> Iterator[Items]:
        """Writes the file on the way."""
        sources = self._docket.earlier_cases(SKETCHES), self._docket.cases(SKETCHES)
        with File(self._path, "create") as file:
            for number, rows in enumerate(chain(*map(_in_slabs, sources)), self._first):
                self._edges.append(file.write(self._edges[-1], rows.view(np.uint8)))
                yield _Slab(rows, self._bands).first_members(number)

    def leaders(self, requests: Iterable[Items]) -> Iterator[Items]:
        for number, some in _by_slab(requests):
            addresses, wanted = _merged(some.positions, rows_in(some, _REQUEST))
            for start in range(0, len(wanted), _AT_ONCE):
                part = slice(start, start + _AT_ONCE)
                places = addresses[part] % SLAB
                rows, leaders = self._rows(number)[places], np.empty(len(places), _LEADER)
                leaders["order"], leaders["value"] = rows["order"], rows["value"]
                leaders["bands"] = wanted["bands"][part]
                yield as_items(wanted["slab"][part] * SLAB + places, leaders)
                self._docket.phase.tick()

    def verdicts(self, leaders: Iterable[Items]) -> Iterator[Array]:
        for number, pieces in groupby(_by_slab(leaders), lambda each: each[0]):
            slab = _Slab(self._rows(number), self._bands)
            for _, some in pieces:
                slab.compare_with(rows_in(some, _LEADER))
            yield slab.verdicts()
        remove(self._path)


def _by_slab(source: Iterable[Items]) -> Iterator[tuple[int, Items]]:
    """Items whose positions are rising addresses, cut where the slab changes."""
    for items in source:
        numbers, starts = np.unique(items.positions // SLAB, return_index=True)
        for number, start, stop in zip(numbers, starts, [*starts[1:], len(items)], strict=True):
            yield int(number), items.take(slice(start, stop))


def without_near_copies(docket: Docket, similarity: float) -> Finished:
    """Collective."""
    bands = Bands(similarity)
    slabs = _Slabs(docket, bands)
    buckets = docket.exchange(slabs.members(), 1 << KEY_BITS, _MEMBER.itemsize, bands.count)
    requests = chain.from_iterable(map(_requests, buckets))
    buckets = docket.exchange(requests, slabs.addresses, _REQUEST.itemsize)
    buckets = docket.exchange(slabs.leaders(drained(buckets)), slabs.addresses, _LEADER.itemsize)
    return docket.without(slabs.verdicts(drained(buckets)), NEAR_DUPLICATE)
