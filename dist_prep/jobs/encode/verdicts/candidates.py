"""Which documents `--near-dedup` compares, found in two exchanges.

Documents that agree in a band of their sketches form a group. Each is compared with the group's
*leaders*, its first few members in input order, so the verdicts do not depend on the ranks. A slab
speaks for all its documents, so a million copies of one page cost a few items for each slab.

    1  by key    each slab's first members of a group meet, and the leaders are found
    2  by slab   a slab learns the leaders of its groups, and pairs them with its members

The first exchange is made for a few bands at a time. So it spills the keys of one band at most, and
discards them before it writes the next band's. A document that has a match already may still lead a
group, but it does not *ask* for the leaders of its own groups.

A *pair* is one number: a leader's address, times SLAB, and a member's place in its slab.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.exchange import Bucket
from dist_prep.cluster.items import Items
from dist_prep.jobs.encode.verdicts.bands import KEY_BITS, Bands
from dist_prep.jobs.encode.verdicts.docket import Docket, as_items, drained, rows_in
from dist_prep.jobs.encode.verdicts.slabs import SLAB, SLAB_BITS, Shelf, Slabs, by_slab
from dist_prep.ragged import distinct, edges, ranges

LEADERS = 4
NOBODY = np.iinfo(np.int64).max  # an order after all others
_AT_ONCE = 1 << 14  # members whose leaders are sought
_SHARE_IN_GROUPS = 0.25  # of all bands; a guess, which only sizes the buckets
_MEMBER = np.dtype([("order", "<i8"), ("address", "<i8"), ("asks", "?")])
# Its leaders are addresses, in input order.
_GROUP = np.dtype([("key", "<i8"), ("first_order", "<i8"), ("leaders", "<i8", (LEADERS,))])
Undecided = Callable[[int], Array]  # for a slab, a mask of the documents that have no match yet


class Candidates(NamedTuple):
    """The sorted pairs of each slab that has any."""

    earliest: Shelf  # each member with the earliest of all its leaders
    others: Shelf


def _group_starts(sorted_keys: Array) -> Array:
    """For each key, the place of the first that equals it."""
    is_first = np.diff(sorted_keys, prepend=-1) != 0
    return np.asarray(np.flatnonzero(is_first)[is_first.cumsum() - 1])


class _Members:
    """The documents of one slab, by the keys of their bands."""

    def __init__(self, slabs: Slabs, slab: int, bands: Bands, undecided: Undecided) -> None:
        self._slab, self._orders = slab, slabs.cases[slab]["order"].copy()
        self._is_undecided = undecided(slab)
        keys = bands.keys(slabs.values(slab, bands.columns))
        both = np.sort((keys << SLAB_BITS | np.arange(len(self._orders))).ravel())
        self._keys, self._places = both >> SLAB_BITS, both & (SLAB - 1)

    def that_may_lead(self) -> Items:
        is_chosen = np.ones(len(self._keys), bool)
        is_chosen[LEADERS:] = self._keys[LEADERS:] != self._keys[:-LEADERS]
        places = self._places[is_chosen]
        members = np.empty(len(places), _MEMBER)
        members["order"], members["address"] = self._orders[places], self._slab * SLAB + places
        # The last that may lead asks even if it has a match, for those after it are not sent.
        stands_for_more = np.append(~is_chosen[1:], False)[is_chosen]
        members["asks"] = self._is_undecided[places] | stands_for_more
        return as_items(self._keys[is_chosen], members)

    def _of(self, groups: Array) -> tuple[Array, Array]:
        """The places of these groups' undecided members, and for each its group's number."""
        keys, numbers = np.unique(groups["key"], return_index=True)
        starts = self._keys.searchsorted(keys)
        counts = self._keys.searchsorted(keys, "right") - starts
        places, whose = self._places[ranges(starts, counts)], np.repeat(numbers, counts)
        is_undecided = self._is_undecided[places]
        return places[is_undecided], whose[is_undecided]

    def pairs(self, arrivals: Iterable[Array]) -> tuple[Array, Array]:
        """As `Candidates` has them."""
        first_orders, first_pairs = np.full((2, len(self._orders)), NOBODY)
        found = []
        for groups in arrivals:
            places, whose = self._of(groups)
            for turn, leaders in enumerate(groups["leaders"].T):
                # A member that meets itself has met all the leaders that come before it.
                goes_on = leaders[whose] != self._slab * SLAB + places
                places, whose = places[goes_on], whose[goes_on]
                pairs = leaders[whose] * SLAB + places
                found.append(distinct(pairs))
                if turn == 0:
                    orders = groups["first_order"][whose]
                    np.minimum.at(first_orders, places, orders)
                    is_first = first_orders[places] == orders
                    first_pairs[places[is_first]] = pairs[is_first]
        pairs = distinct(np.concatenate(found))
        is_first = first_pairs[pairs & (SLAB - 1)] == pairs
        return pairs[is_first], pairs[~is_first]


def _in_groups(bucket: Bucket) -> tuple[Array, Array]:
    """The keys that several members have, and those members, by key and then in input order."""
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
    return keys, members.take(np.lexsort((members["order"], keys)))


def _groups(bucket: Bucket) -> Iterator[Items]:
    """Each group's leaders, once for each slab that holds a later member that asks."""
    keys, members = _in_groups(bucket)
    starts, slabs = _group_starts(keys), members["address"] // SLAB
    asks = members["asks"] & (members["order"] >= 0)  # an earlier dataset's documents all stay
    later = np.flatnonzero(asks & (np.arange(len(keys)) > starts))
    is_new = (np.diff(keys[later], prepend=-1) != 0) | (np.diff(slabs[later], prepend=-1) != 0)
    later = later[is_new]
    for start in range(0, len(later), _AT_ONCE):
        some = later[start : start + _AT_ONCE]
        groups = np.empty(len(some), _GROUP)
        groups["key"], groups["first_order"] = keys[some], members["order"][starts[some]]
        for number in range(LEADERS):  # in a smaller group, the first member stands in
            leaders = np.minimum(starts[some] + number, len(keys) - 1)
            leaders = np.where(keys[leaders] == keys[some], leaders, starts[some])
            groups["leaders"][:, number] = members["address"][leaders]
        yield as_items(members["address"][some], groups)


def find_candidates(docket: Docket, slabs: Slabs, bands: Bands, undecided: Undecided) -> Candidates:
    """Collective."""
    likely_groups = int(len(bands) * _SHARE_IN_GROUPS)  # for each document
    to_slabs = docket.start_exchange(slabs.addresses, _GROUP.itemsize, likely_groups)
    for some_bands in bands.cut(max(docket.most_items_each(_MEMBER.itemsize), 1)):
        members = (
            _Members(slabs, number, some_bands, undecided).that_may_lead() for number in slabs
        )
        buckets = docket.exchange(members, 1 << KEY_BITS, _MEMBER.itemsize, len(some_bands))
        to_slabs.send(chain.from_iterable(map(_groups, buckets)))
    buckets = to_slabs.finish()
    found = Candidates(*(Shelf(docket, name, np.dtype("<i8")) for name in Candidates._fields))
    with docket.phase:
        for number, pieces in by_slab(drained(buckets)):
            its_groups = (rows_in(some, _GROUP) for some in pieces)
            pairs = _Members(slabs, number, bands, undecided).pairs(its_groups)
            found.earliest[number], found.others[number] = pairs
            docket.phase.tick()
    return found
