"""`--near-dedup`. A document is dropped if an earlier one is similar to it.

A few opening bands give a document its first candidates. The other bands give it more only if none
of those matched, so a near-copy does not pay for every group that it is in.

Each set of candidates is compared in two rounds: the earliest, and then, if that was no match, all
the others. Most near-copies match the first, so few sketches travel. A round has two exchanges:

    1  by leader   a slab asks for the sketches of the leaders in its pairs
    2  by slab     the sketches arrive, and are compared with the members'
"""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.items import Items
from dist_prep.jobs.encode.finished import Finished
from dist_prep.jobs.encode.setup import NEAR_DUPLICATE
from dist_prep.jobs.encode.verdicts.bands import bands_for
from dist_prep.jobs.encode.verdicts.candidates import NOBODY, find_candidates
from dist_prep.jobs.encode.verdicts.docket import Docket, as_items, drained, rows_in, verdicts_on
from dist_prep.jobs.encode.verdicts.slabs import SLAB, Shelf, Slabs, by_slab
from dist_prep.ragged import distinct, ranges
from dist_prep.recipe.words import SKETCH_VALUES

_AT_ONCE = 1 << 14  # sketches that are sent, or pairs that are compared
_ASKER = np.dtype("<i8")  # a slab's number
_LEADER = np.dtype([("address", "<i8"), ("order", "<i8"), ("values", "<u2", SKETCH_VALUES)])
_MATCH = np.dtype([("order", "<i8"), ("equal", "u1")])  # the earliest so far, and its equal values


class _Judge:
    """Compares this rank's documents with their leaders, and remembers the matches."""

    def __init__(self, docket: Docket, slabs: Slabs, similarity: float) -> None:
        self._docket, self._slabs = docket, slabs
        self._least_equal = math.ceil(similarity * SKETCH_VALUES - 1e-9)  # values, for a match
        self._matches = Shelf(docket, "matches", _MATCH)

    def _matches_of(self, slab: int) -> Array:
        if slab in self._matches:
            return self._matches[slab]
        matches = np.zeros(SLAB, _MATCH)
        matches["order"] = NOBODY
        return matches

    def undecided(self, slab: int) -> Array:
        """Which of a slab's documents have no match yet."""
        return np.asarray(self._matches_of(slab)["order"] == NOBODY)

    def _undecided_pairs(self, pairs: Shelf, slab: int) -> Array:
        """A slab's pairs whose members have no match yet."""
        found = pairs[slab]
        return np.asarray(found[self.undecided(slab)[found % SLAB]])

    def _requests(self, pairs: Shelf) -> Iterator[Items]:
        for number in pairs:
            addresses = distinct(self._undecided_pairs(pairs, number) // SLAB)
            yield as_items(addresses, np.full(len(addresses), number, _ASKER))

    def _replies(self, requests: Iterable[Items]) -> Iterator[Items]:
        for number, pieces in by_slab(requests):
            orders, values = self._slabs.cases[number]["order"], self._slabs.values(number)
            for piece in pieces:
                for start in range(0, len(piece), _AT_ONCE):
                    some = piece.take(slice(start, start + _AT_ONCE))
                    places, leaders = some.positions % SLAB, np.empty(len(some), _LEADER)
                    leaders["address"] = some.positions
                    leaders["order"], leaders["values"] = orders[places], values[places]
                    yield as_items(rows_in(some, _ASKER) * SLAB + places, leaders)
                    self._docket.phase.tick()

    def _compare(self, slab: int, pairs: Array, arrivals: Iterable[Items]) -> None:
        own, matches = self._slabs.values(slab), self._matches_of(slab).copy()
        for leaders in (rows_in(some, _LEADER) for some in arrivals):
            starts = pairs.searchsorted(leaders["address"] * SLAB)
            counts = pairs.searchsorted((leaders["address"] + 1) * SLAB) - starts
            all_places = pairs[ranges(starts, counts)] % SLAB
            whose, values = np.repeat(np.arange(len(leaders)), counts), leaders["values"]
            for start in range(0, len(whose), _AT_ONCE):
                which, places = (each[start : start + _AT_ONCE] for each in (whose, all_places))
                equal = (values[which] == own[places]).sum(axis=1, dtype=np.uint8)
                similar = equal >= self._least_equal
                places, orders = places[similar], leaders["order"][which[similar]]
                np.minimum.at(matches["order"], places, orders)
                is_earliest = matches["order"][places] == orders
                matches["equal"][places[is_earliest]] = equal[similar][is_earliest]
            self._docket.phase.tick()
        self._matches[slab] = matches

    def compare_round(self, pairs: Shelf) -> None:
        """Collective."""
        docket, addresses = self._docket, self._slabs.addresses
        buckets = docket.exchange(self._requests(pairs), addresses, _ASKER.itemsize)
        buckets = docket.exchange(self._replies(drained(buckets)), addresses, _LEADER.itemsize)
        with docket.phase:
            for number, arrivals in by_slab(drained(buckets)):
                self._compare(number, self._undecided_pairs(pairs, number), arrivals)
            pairs.discard()

    def verdicts(self) -> Iterator[Array]:
        for number in self._matches:
            rows, matches = self._slabs.cases[number], self._matches[number]
            dropped = np.flatnonzero(matches["order"] != NOBODY)
            dropped = dropped[np.argsort(rows["place"][dropped])]
            percents = np.rint(matches["equal"][dropped] / SKETCH_VALUES * 100)
            yield verdicts_on(rows[dropped], matches["order"][dropped], percents)
        self._slabs.discard()
        self._matches.discard()


def without_near_copies(docket: Docket, similarity: float) -> Finished:
    """Collective."""
    slabs = Slabs(docket)
    judge = _Judge(docket, slabs, similarity)
    for bands in bands_for(similarity).opening_and_rest():
        candidates = find_candidates(docket, slabs, bands, judge.undecided)
        judge.compare_round(candidates.earliest)
        judge.compare_round(candidates.others)
    return docket.without(judge.verdicts(), NEAR_DUPLICATE)
