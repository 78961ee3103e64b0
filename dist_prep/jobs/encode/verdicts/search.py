"""What a search for copies needs: the documents, the exchange, and a place for its verdicts."""

import json
import os
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from dist_prep.arrays import Array, DType
from dist_prep.cluster.exchange import Bucket, Exchange, room_in
from dist_prep.cluster.items import ITEM_COST, Items
from dist_prep.cluster.phase import Phase
from dist_prep.columns.documents import Extent, Per
from dist_prep.columns.ragged import edges, steps
from dist_prep.datasets.dataset import Dataset
from dist_prep.datasets.shard_files import SKETCHES, Sidecar
from dist_prep.jobs.encode.chunks.finished import Finished, totals_of
from dist_prep.jobs.encode.prepare.setup import DUPLICATE, NEAR_DUPLICATE, Setup
from dist_prep.jobs.encode.resume.parts import Detail
from dist_prep.jobs.encode.verdicts import (
    DOCUMENT,
    LINE_BITS,
    SAME_TEXT,
    VERDICT,
    Verdicts,
    order_of,
)
from dist_prep.output.skip_list import entry_end
from dist_prep.output.work_folder import Workspace
from dist_prep.storage.files import File

_READ_AT_ONCE = 1 << 13  # documents of an earlier dataset
_WORTH_HOLDING = 32 << 20  # of items: a rank gains no speed from more
SCRAMBLED_BITS = 62


def as_items(positions: Array, rows: Array) -> Items:
    sizes = np.full(len(rows), rows.itemsize)
    return Items(positions.astype(np.int64), edges(sizes)[:-1], sizes, rows.view(np.uint8))


def rows_in(items: Items, kind: DType) -> Array:
    return items.joined().view(kind)


def drained(buckets: Iterable[Bucket]) -> Iterator[Items]:
    """The items in order. Each bucket is discarded once it has been read."""
    for bucket in buckets:
        yield from bucket.read()
        bucket.discard()


def in_pieces(bucket: Bucket, kind: DType) -> Iterator[Array]:
    """Its rows in any order. One position may have more of them than fit in memory."""
    return (rows_in(some, kind) for some in bucket.unsorted())


def scrambled(orders: Array, seed: int = 0) -> Array:
    """Numbers of SCRAMBLED_BITS that look random. Different orders get different ones."""
    mask = np.uint64((1 << SCRAMBLED_BITS) - 1)
    numbers = orders.astype(np.uint64) + np.uint64(seed)
    for odd in 0xBF58476D1CE4E5B9, 0x94D049BB133111EB:
        numbers = numbers * np.uint64(odd) & mask
        numbers ^= numbers >> np.uint64(31)
    return np.asarray(numbers.view(np.int64))


def verdicts_on(documents: Array, matches: Array, percents: Array | int) -> Array:
    found = np.empty(len(documents), VERDICT)
    for name, *_ in DOCUMENT:
        found[name] = documents[name]
    found["match"], found["percent"] = matches, percents
    return found


class Search:
    """One key's documents, on all its targets, since equal texts may have other destinations.

    The places of the documents run through the ranks, then their targets, and then their chunks.
    """

    def __init__(self, work: Workspace, setup: Setup, done: Finished, key: int) -> None:
        """Collective."""
        self.comm, self.phase = work.comm, Phase(work.comm, "dedup")
        self.folder = os.path.join(work.spill_folder(), f"dedup-{os.urandom(4).hex()}")
        self._setup, self._done, self._key = setup, done, key
        self._targets, self._files = setup.settings.targets_of(key), 0
        # Two exchanges overlap, and sorting a bucket copies its rows a few times.
        self._memory = max(setup.settings.options.memory // 2, 1 << 16)
        own = [each.prefix for each in self._targets if each.prefix in setup.old]
        self._earlier = [(each.name, Dataset(each.prefix, each.manifest)) for each in setup.against]
        self._earlier += [("", Dataset(prefix, setup.old[prefix])) for prefix in own]
        bounds = edges([len(dataset.input_names()) for _, dataset in self._earlier])
        self._first_inputs: list[int] = (bounds - bounds[-1]).tolist()
        sizes = np.concatenate(
            [done.held.sizes.of(each)[:, Per.DOCUMENT] for each in self._targets]
        )
        self._places_each = max(int(self.comm.reduce([sizes.sum()], "max")[0]), 1)
        self._firsts = edges(sizes) + self.comm.rank * self._places_each
        earlier = (len(self.comm.share(dataset.size.documents)) for _, dataset in self._earlier)
        self.held = int(sizes.sum()) + sum(earlier)  # the documents that this rank reads
        self.total = int(self.comm.reduce([self.held])[0])  # those that still take part
        self.is_small = self.held * SKETCHES.type.itemsize <= self._memory // 2

    @staticmethod
    def row_type(column: Sidecar) -> DType:
        return np.dtype([*DOCUMENT, ("value", column.type)])

    def earlier_documents(self, column: Sidecar) -> Iterator[Array]:
        """This rank's share of the earlier datasets' documents, with their values in a column."""
        for (_, dataset), first in zip(self._earlier, self._first_inputs, strict=False):
            mine = self.comm.share(dataset.size.documents)
            for start, stop in steps(mine, _READ_AT_ONCE):
                origins = dataset.origins_of(start, stop)
                rows = np.zeros(stop - start, self.row_type(column))
                rows["order"] = order_of(origins["input"].astype(np.int64) + first, origins["line"])
                rows["value"] = dataset.column(column, start, stop)
                yield rows
                self.phase.tick()

    def documents(self, column: Sidecar) -> Iterator[Array]:
        """The same for the documents that this rank holds, by their places."""
        place = self._firsts[0]
        detail = Detail.NO_TOKENS if column is SKETCHES else Detail.SMALL_COLUMNS
        for target in self._targets:
            for batch in self._done.documents(target, detail=detail, as_read=True):
                rows = np.empty(len(batch), self.row_type(column))
                rows["place"] = np.arange(place, place + len(batch))
                rows["order"] = order_of(batch["input"], batch["line"])
                rows["size"] = np.diff(batch.bounds()[Per.SEQUENCE :]).T
                rows["value"] = batch[column.column]
                place += len(batch)
                yield rows
                self.phase.tick()

    def new_path(self) -> str:
        self._files += 1
        return os.path.join(self.folder, str(self._files))

    def start_exchange(self, positions: int, bytes_each: int, items_each: int = 1) -> Exchange:
        """For about `items_each` items of `bytes_each` for each document."""
        cost = self.total * items_each * (ITEM_COST + bytes_each)
        return Exchange(
            self.phase, positions=positions, cost=cost, memory=self._memory, folder=self.new_path()
        )

    def exchange(
        self, source: Iterable[Items], positions: int, bytes_each: int, items_each: int = 1
    ) -> list[Bucket]:
        """A whole exchange. Collective."""
        exchange = self.start_exchange(positions, bytes_each, items_each)
        exchange.send(source)
        return exchange.finish()

    def most_items_each(self, bytes_each: int) -> int:
        """How many items for each document an exchange can take and stay in memory.

        All ranks get the same answer, so it may decide how many exchanges they make.
        """
        cost = max(self.total, 1) * (ITEM_COST + bytes_each)
        return min(room_in(self._memory), _WORTH_HOLDING) * self.comm.size // cost

    def by_place(self, verdicts: Iterable[Array]) -> list[Bucket]:
        """Take verdicts to the ranks that hold their documents. Collective."""
        items = (as_items(rows["place"], rows) for rows in verdicts)
        return self.exchange(items, self._places_each * self.comm.size, VERDICT.itemsize)

    def _entry_ends(self) -> Callable[[int, int], str]:
        names = [dataset.input_names() for _, dataset in self._earlier]
        compared = self._setup.settings.compared_by

        @lru_cache(maxsize=1024)
        def input_of(item: int) -> tuple[str, str]:
            """Its dataset, if that is another, and its name."""
            if item >= 0:
                return "", self._setup.catalog.name(item)
            number = bisect_right(self._first_inputs, item) - 1
            return self._earlier[number][0], names[number][item - self._first_inputs[number]]

        @lru_cache(maxsize=1024)
        def end(order: int, percent: int) -> str:
            item, line = divmod(order, 1 << LINE_BITS)
            dataset, name = input_of(item)
            if item >= 0 and self._setup.settings.parents:
                name, line = self._setup.origin_of(item, line)
            match = {"input": name, "line": line} | ({"dataset": dataset} if dataset else {})
            where = f"{name}:{line} in {dataset}" if dataset else f"{name}:{line}"
            if percent == SAME_TEXT:
                cause = f"the same {compared or 'text'} as {where}"
                return entry_end(DUPLICATE.label, cause, json.dumps({"match": match}))
            details = json.dumps({"match": match, "similarity": percent / 100})
            cause = f"about {percent}% the same {compared + ' ' if compared else ''}as {where}"
            return entry_end(NEAR_DUPLICATE.label, cause, details)

        return end

    def without(self, verdicts: list[Bucket]) -> Finished:
        """All that is done, less the documents of the verdicts from `by_place`. Collective."""
        done, chunks = self._done, len(self._done.inputs)
        lost = np.zeros((len(self._targets) * chunks, len(Extent())), np.int64)
        exact = np.zeros(len(lost), np.int64)
        with self.phase:
            file, end = File(self.new_path(), "create"), 0
            for rows in (rows_in(some, VERDICT) for some in drained(verdicts)):
                at = self._firsts.searchsorted(rows["place"], "right") - 1
                rows["place"] -= self._firsts[at]
                np.add.at(lost, at, np.column_stack([np.ones(len(rows), np.int64), rows["size"]]))
                np.add.at(exact, at[rows["percent"] == SAME_TEXT], 1)
                end = file.write(end, rows.view(np.uint8))
                self.phase.tick()
        bounds, entry_ends = edges(lost[:, Per.DOCUMENT]), self._entry_ends()
        held, found, tallies = done.held, dict(done.verdicts), done.held.tallies.key(self._key)
        for number, target in enumerate(self._targets):
            some = slice(number * chunks, (number + 1) * chunks)
            found[target] = Verdicts(entry_ends, file, bounds[some.start : some.stop + 1])
            held = held._replace(sizes=held.sizes.less(target, lost[some]))
            tallies.drop(DUPLICATE, exact[some])
            tallies.drop(NEAR_DUPLICATE, lost[some, Per.DOCUMENT] - exact[some])
            tallies.listed += lost[some, Per.DOCUMENT]
        totals = totals_of(self.comm, held, self._setup.settings.targets)
        return replace(done, held=held, totals=totals, verdicts=found)
