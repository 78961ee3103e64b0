"""Which documents `--near-dedup` compares, found in two exchanges.

Documents that agree in a band of their sketches form a group. Each is compared with the group's
*leaders*, its first few members by their turns, so the verdicts do not depend on the ranks. A block
speaks for all its documents, so a million copies of one page cost a few items for each block.

    1  by key    each block's first members of a group meet, and the leaders are found
    2  by block   a block learns the leaders of its groups, and pairs them with its members

The first exchange is made for a few bands at a time. So it spills the keys of one band at most, and
discards them before it writes the next band's. A document that has a match already may still lead a
group, but it does not *ask* for the leaders of its own groups.

A *pair* is one number: a leader's address, times BLOCK, and a member's place in its block.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.exchange import Bucket
from dist_prep.cluster.items import Items, join
from dist_prep.columns.ragged import distinct, ranges
from dist_prep.jobs.encode.verdicts.bands import BAND_BITS, KEY_BITS, Bands
from dist_prep.jobs.encode.verdicts.blocks import BLOCK, BLOCK_BITS, Blocks, ByBlock, by_block
from dist_prep.jobs.encode.verdicts.search import Search, as_items, drained, rows_in

LEADERS = 4
NOBODY = np.iinfo(np.int64).max  # a turn after all others
_AT_ONCE = 1 << 14  # members whose leaders are sought
_TABLE = 1 << 18
_SHARE_IN_GROUPS = 0.25  # of all bands; a guess, which only sizes the buckets
_MEMBER = np.dtype([("turn", "<i8"), ("address", "<i8"), ("asks", "?")])
# Its leaders are addresses, by their turns.
_GROUP = np.dtype([("key", "<i8"), ("first_turn", "<i8"), ("leaders", "<i8", (LEADERS,))])
Asking = Callable[[int], Array]  # for a block, a mask of the documents that want candidates


class Candidates(NamedTuple):
    """The sorted pairs of each block that has any."""

    earliest: ByBlock  # each member with the earliest of all its leaders
    others: ByBlock
    grouped: ByBlock  # not pairs, but the places of the asking members of any group


def _group_starts(sorted_keys: Array) -> Array:
    """For each key, the place of the first that equals it."""
    is_first = np.diff(sorted_keys, prepend=-1) != 0
    return np.asarray(np.flatnonzero(is_first)[is_first.cumsum() - 1])


class _Members:
    """The documents of one block, by the keys of their bands."""

    def __init__(self, blocks: Blocks, block: int, bands: Bands, asking: Asking) -> None:
        entries = blocks.entries[block]
        self._block, self._turns, self._is_kept = block, entries["turn"].copy(), entries["is_kept"]
        self._is_asking = asking(block)
        keys = bands.keys(blocks.values(block, bands.columns))
        both = np.sort((keys << BLOCK_BITS | np.arange(len(self._turns))).ravel())
        self._keys, self._places = both >> BLOCK_BITS, both & (BLOCK - 1)

    def that_may_lead(self) -> Items:
        is_chosen = np.ones(len(self._keys), bool)
        is_chosen[LEADERS:] = self._keys[LEADERS:] != self._keys[:-LEADERS]
        places = self._places[is_chosen]
        members = np.empty(len(places), _MEMBER)
        members["turn"], members["address"] = self._turns[places], self._block * BLOCK + places
        # The last that may lead asks even if it has a match, for those after it are not sent.
        stands_for_more = np.append(~is_chosen[1:], False)[is_chosen]
        members["asks"] = self._is_asking[places] | stands_for_more
        return as_items(self._keys[is_chosen], members)

    def _of(self, groups: Array) -> tuple[Array, Array]:
        """The places of these groups' asking members, and for each its group's number."""
        keys, numbers = np.unique(groups["key"], return_index=True)
        starts = self._keys.searchsorted(keys)
        counts = self._keys.searchsorted(keys, "right") - starts
        places, whose = self._places[ranges(starts, counts)], np.repeat(numbers, counts)
        is_asking = self._is_asking[places]
        return places[is_asking], whose[is_asking]

    def pairs(self, arrivals: Iterable[Array]) -> tuple[Array, Array, Array]:
        """As `Candidates` has them."""
        first_turns, first_pairs = np.full((2, len(self._turns)), NOBODY)
        found, is_grouped = [], np.zeros(len(self._turns), bool)
        for groups in arrivals:
            places, whose = self._of(groups)
            is_grouped[places] = True
            is_open = ~self._is_kept[places]
            places, whose = places[is_open], whose[is_open]
            for number, leaders in enumerate(groups["leaders"].T):
                # A member that meets itself has met all the leaders that come before it.
                goes_on = leaders[whose] != self._block * BLOCK + places
                places, whose = places[goes_on], whose[goes_on]
                pairs = leaders[whose] * BLOCK + places
                found.append(distinct(pairs))
                if number == 0:
                    turns = groups["first_turn"][whose]
                    np.minimum.at(first_turns, places, turns)
                    is_first = first_turns[places] == turns
                    first_pairs[places[is_first]] = pairs[is_first]
        pairs = distinct(np.concatenate(found))
        is_first = first_pairs[pairs & (BLOCK - 1)] == pairs
        return pairs[is_first], pairs[~is_first], np.flatnonzero(is_grouped)


def _are_among(keys: Array, sorted_few: Array) -> Array:
    """A mask. Nearly all keys are ruled out at once, by a table of their middle bits."""
    may_be = np.zeros(_TABLE, bool)
    may_be[sorted_few >> BAND_BITS & _TABLE - 1] = True
    found = may_be[keys >> BAND_BITS & _TABLE - 1]
    found[found] = sorted_few.take(sorted_few.searchsorted(keys[found]), mode="clip") == keys[found]
    return np.asarray(found)


def _in_groups(bucket: Bucket) -> tuple[Array, Array]:
    """The keys that several members have, and those members, by key and then by their turns."""
    items = join(list(bucket.unsorted()))
    bucket.discard()
    keys = np.sort(items.positions)
    items = items.take(np.flatnonzero(_are_among(items.positions, keys[1:][keys[1:] == keys[:-1]])))
    members = rows_in(items, _MEMBER)
    order = np.lexsort((members["turn"], items.positions))
    return items.positions[order], members.take(order)


def _groups(bucket: Bucket) -> Iterator[Items]:
    """Each group's leaders, once for each block that holds a member that asks."""
    keys, members = _in_groups(bucket)
    starts, blocks = _group_starts(keys), members["address"] // BLOCK
    asking = np.flatnonzero(members["asks"])
    is_new = (np.diff(keys[asking], prepend=-1) != 0) | (np.diff(blocks[asking], prepend=-1) != 0)
    asking = asking[is_new]
    for start in range(0, len(asking), _AT_ONCE):
        some = asking[start : start + _AT_ONCE]
        groups = np.empty(len(some), _GROUP)
        groups["key"], groups["first_turn"] = keys[some], members["turn"][starts[some]]
        for number in range(LEADERS):  # in a smaller group, the first member stands in
            leaders = np.minimum(starts[some] + number, len(keys) - 1)
            leaders = np.where(keys[leaders] == keys[some], leaders, starts[some])
            groups["leaders"][:, number] = members["address"][leaders]
        yield as_items(members["address"][some], groups)


def find_candidates(search: Search, blocks: Blocks, bands: Bands, asking: Asking) -> Candidates:
    """Collective."""
    likely_groups = int(len(bands) * _SHARE_IN_GROUPS)  # for each document
    to_blocks = search.start_exchange(blocks.addresses, _GROUP.itemsize, likely_groups)
    for some_bands in bands.cut(max(search.most_items_each(_MEMBER.itemsize), 1)):
        members = (
            _Members(blocks, number, some_bands, asking).that_may_lead() for number in blocks
        )
        buckets = search.exchange(members, 1 << KEY_BITS, _MEMBER.itemsize, len(some_bands))
        to_blocks.send(chain.from_iterable(map(_groups, buckets)))
    buckets = to_blocks.finish()
    found = Candidates(*(ByBlock(search, np.dtype("<i8")) for _ in Candidates._fields))
    with search.phase:
        for number, pieces in by_block(drained(buckets)):
            its_groups = (rows_in(some, _GROUP) for some in pieces)
            pairs = _Members(blocks, number, bands, asking).pairs(its_groups)
            found.earliest[number], found.others[number], found.grouped[number] = pairs
            search.phase.tick()
    return found
