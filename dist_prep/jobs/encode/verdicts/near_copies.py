"""`--near-dedup`. A document is dropped only if a document that is kept is similar to it.

In a *round*, each undecided document meets its candidates among those whose turn comes earlier.

    one of them is similar and kept      it is dropped
    none of them is similar              it is kept
    only undecided ones are similar      it waits for the next round

The first round goes in input order. In each later one, the documents that were just kept come
first, and the undecided follow in an order that a hash fixes, so that a long chain resolves
everywhere at once. Whatever is left after the last round is kept.

A few opening bands give a document its first candidates, and the other bands give it more only if
it still needs them. Of each set of candidates the earliest is compared first, and then all the
others. So a near-copy does not pay for every group that it is in. A comparison has two exchanges:

    1  by leader   a block asks for the sketches of the leaders in its pairs
    2  by block    the sketches arrive, and are compared with the members'
"""

from collections.abc import Iterable, Iterator

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.items import Items
from dist_prep.columns.ragged import distinct, ranges
from dist_prep.jobs.encode.verdicts import DOCUMENT, VERDICT
from dist_prep.jobs.encode.verdicts.bands import bands_for
from dist_prep.jobs.encode.verdicts.blocks import BLOCK, ENTRY, Blocks, ByBlock, by_block
from dist_prep.jobs.encode.verdicts.candidates import NOBODY, find_candidates
from dist_prep.jobs.encode.verdicts.search import (
    SCRAMBLED_BITS,
    Search,
    as_items,
    drained,
    rows_in,
    scrambled,
    verdicts_on,
)
from dist_prep.recipe.sketches import SKETCH, Layout, similarities

ROUNDS = 24  # at most; each has a fraction of the documents of the one before
_AT_ONCE = 1 << 14  # sketches that are sent, or pairs that are compared
_ASKER = np.dtype("<i8")  # a block's number
_LEADER = np.dtype(
    [("address", "<i8"), ("order", "<i8"), ("is_kept", "?"), ("fine", SKETCH["fine"])]
)
_FINDINGS = np.dtype(
    [
        ("match", "<i8"),  # the order of the earliest similar document that is kept, or NOBODY
        ("percent", "u1"),
        ("has_similar", "?"),
        ("is_grouped", "?"),  # whether any other document shares a band with it
    ]
)


class _Round:
    """Compares this rank's documents with their leaders, and remembers what it finds."""

    def __init__(
        self, search: Search, blocks: Blocks, similarity: float, layout: Layout, number: int
    ) -> None:
        self._search, self._blocks, self._number = search, blocks, number
        self._similarity, self._layout = similarity, layout
        self._findings = ByBlock(search, _FINDINGS)

    def _findings_of(self, block: int) -> Array:
        if block in self._findings:
            return self._findings[block]
        findings = np.zeros(self._blocks.entries.length(block), _FINDINGS)
        findings["match"] = NOBODY
        return findings

    def _asking(self, block: int) -> Array:
        """In the first round, any similar document settles that this one must wait."""
        findings = self._findings_of(block)
        if not self._number:
            return np.asarray(~findings["has_similar"])
        return np.asarray((findings["match"] == NOBODY) & ~self._blocks.entries[block]["is_kept"])

    def _open_pairs(self, pairs: ByBlock, block: int) -> Array:
        found = pairs[block]
        return np.asarray(found[self._asking(block)[found % BLOCK]])

    def _requests(self, pairs: ByBlock) -> Iterator[Items]:
        for number in pairs:
            addresses = distinct(self._open_pairs(pairs, number) // BLOCK)
            yield as_items(addresses, np.full(len(addresses), number, _ASKER))

    def _replies(self, requests: Iterable[Items]) -> Iterator[Items]:
        for number, pieces in by_block(requests):
            entries, fine = self._blocks.entries[number], self._blocks.fine[number]
            for piece in pieces:
                for start in range(0, len(piece), _AT_ONCE):
                    some = piece.take(slice(start, start + _AT_ONCE))
                    places, leaders = some.positions % BLOCK, np.empty(len(some), _LEADER)
                    leaders["address"], leaders["fine"] = some.positions, fine[places]
                    for name in "order", "is_kept":
                        leaders[name] = entries[name][places]
                    yield as_items(rows_in(some, _ASKER) * BLOCK + places, leaders)
                    self._search.phase.tick()

    def _compare_block(self, block: int, pairs: Array, arrivals: Iterable[Items]) -> None:
        own, findings = self._blocks.fine[block], self._findings_of(block)
        for leaders in (rows_in(some, _LEADER) for some in arrivals):
            starts = pairs.searchsorted(leaders["address"] * BLOCK)
            counts = pairs.searchsorted((leaders["address"] + 1) * BLOCK) - starts
            all_places = pairs[ranges(starts, counts)] % BLOCK
            whose = np.repeat(np.arange(len(leaders)), counts)
            for start in range(0, len(whose), _AT_ONCE):
                which, places = (each[start : start + _AT_ONCE] for each in (whose, all_places))
                estimates = similarities(own[places], leaders["fine"][which], self._layout)
                is_similar = estimates >= np.float32(self._similarity)
                findings["has_similar"][places[is_similar]] = True
                drops = is_similar & leaders["is_kept"][which]
                places, orders = places[drops], leaders["order"][which[drops]]
                np.minimum.at(findings["match"], places, orders)
                is_earliest = findings["match"][places] == orders
                findings["percent"][places[is_earliest]] = np.rint(
                    100 * estimates[drops][is_earliest]
                )
            self._search.phase.tick()
        self._findings[block] = findings

    def _compare(self, pairs: ByBlock) -> None:
        """Collective."""
        search, addresses = self._search, self._blocks.addresses
        buckets = search.exchange(self._requests(pairs), addresses, _ASKER.itemsize)
        buckets = search.exchange(self._replies(drained(buckets)), addresses, _LEADER.itemsize)
        with search.phase:
            for number, arrivals in by_block(drained(buckets)):
                self._compare_block(number, self._open_pairs(pairs, number), arrivals)
            pairs.discard()

    def play(self) -> None:
        """Collective."""
        for bands in bands_for(self._similarity).opening_and_rest():
            candidates = find_candidates(self._search, self._blocks, bands, self._asking)
            with self._search.phase:
                for number in candidates.grouped:
                    findings = self._findings_of(number)
                    findings["is_grouped"][candidates.grouped[number]] = True
                    self._findings[number] = findings
                candidates.grouped.discard()
            self._compare(candidates.earliest)
            self._compare(candidates.others)

    def _going_on(self, block: int) -> tuple[Array, Array]:
        """Masks of the undecided, and of the kept documents that have yet to meet the undecided."""
        findings, was_kept = self._findings[block], self._blocks.entries[block]["is_kept"]
        undecided = findings["has_similar"] & (findings["match"] == NOBODY)
        has_met_them = was_kept & (self._number > 0)
        return undecided, findings["is_grouped"] & ~findings["has_similar"] & ~has_met_them

    def counts_going_on(self) -> list[int]:
        masks = (self._going_on(number) for number in self._findings)
        return list(sum((np.sum(each, axis=1) for each in masks), np.zeros(2, np.int64)).tolist())

    def next_round(self) -> Iterator[tuple[Array, Array]]:
        """Its entries, and their sketches."""
        for number in self._findings:
            undecided, kept = self._going_on(number)
            if (chosen := undecided | kept).any():
                entries = self._blocks.entries[number][chosen]
                later = (1 << SCRAMBLED_BITS) + scrambled(entries["order"], self._number)
                entries["is_kept"] = kept[chosen]
                entries["turn"] = np.where(kept[chosen], entries["order"], later)
                yield entries, self._blocks.sketches(number, chosen)

    def verdicts(self) -> Iterator[Array]:
        for number in self._findings:
            findings = self._findings[number]
            if (dropped := findings["match"] != NOBODY).any():
                entries, found = self._blocks.entries[number][dropped], findings[dropped]
                yield verdicts_on(entries, found["match"], found["percent"])

    def discard(self) -> None:
        self._blocks.discard()
        self._findings.discard()


def _first_round(documents: Iterable[Array]) -> Iterator[tuple[Array, Array]]:
    """Those that have a sketch. An earlier dataset's documents are kept from the start."""
    for rows in documents:
        sketches = np.ascontiguousarray(rows["value"]).view(SKETCH)
        entries = np.empty(len(rows), ENTRY)
        for name, *_ in DOCUMENT:
            entries[name] = rows[name]
        entries["turn"], entries["is_kept"] = rows["order"], rows["order"] < 0
        has_one = sketches["bands"].view(np.uint64).any(axis=1)
        yield (entries, sketches) if has_one.all() else (entries[has_one], sketches[has_one])


def near_copies(
    search: Search, documents: Iterable[Array], similarity: float, layout: Layout
) -> Iterator[Array]:
    """The verdicts on this rank's documents, in no order. Collective."""
    blocks, total = Blocks(search, _first_round(documents), search.held), search.total
    found, pieces = ByBlock(search, VERDICT), 0
    for number in range(ROUNDS):
        (this := _Round(search, blocks, similarity, layout, number)).play()
        with search.phase:
            for rows in this.verdicts():
                found[pieces], pieces = rows, pieces + 1
            undecided, kept = this.counts_going_on()
        all_undecided, search.total = search.comm.reduce([undecided, undecided + kept]).tolist()
        if goes_on := all_undecided and number + 1 < ROUNDS:
            blocks = Blocks(search, this.next_round(), undecided + kept)
        with search.phase:
            this.discard()
        if not goes_on:
            break
    search.total = total
    return (found[piece] for piece in found)
