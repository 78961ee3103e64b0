"""What every pass needs: the documents to judge, the exchange, and a place for its verdicts."""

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
from dist_prep.formats.dataset import Dataset
from dist_prep.formats.documents import Extent, Per
from dist_prep.formats.shard_files import SKETCHES, Sidecar
from dist_prep.inputs.faults import Reason
from dist_prep.jobs.encode.finished import Finished, totals_of
from dist_prep.jobs.encode.resume.parts import Detail
from dist_prep.jobs.encode.setup import DUPLICATE, Setup
from dist_prep.jobs.encode.verdicts import CASE, LINE_BITS, VERDICT, Verdicts, order_of
from dist_prep.output.skip_list import entry_end
from dist_prep.output.work_folder import Workspace
from dist_prep.ragged import edges, steps
from dist_prep.storage.files import File

_READ_AT_ONCE = 1 << 13  # documents of an earlier dataset
_WORTH_HOLDING = 32 << 20  # of items: a rank gains no speed from more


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


class Docket:
    """One key's documents, on all its targets, since equal texts may have other destinations.

    The places of this rank's documents run through one target's chunks, and then the next's.
    """

    def __init__(self, work: Workspace, setup: Setup, done: Finished, key: int, name: str) -> None:
        self.comm, self.phase = work.comm, Phase(work.comm, name)
        self.folder = os.path.join(work.spill_folder(), f"dedup-{os.urandom(4).hex()}")
        self._setup, self._done, self._key = setup, done, key
        self._targets, self._exchanges = setup.settings.targets_of(key), 0
        # Two exchanges overlap, and sorting a bucket copies its rows a few times.
        self._memory = max(setup.settings.options.memory // 2, 1 << 16)
        sizes = [done.held.sizes.of(each)[:, Per.DOCUMENT] for each in self._targets]
        self._firsts = edges(np.concatenate(sizes))
        own = [each.prefix for each in self._targets if each.prefix in setup.old]
        self._earlier = [(each.name, Dataset(each.prefix, each.manifest)) for each in setup.against]
        self._earlier += [("", Dataset(prefix, setup.old[prefix])) for prefix in own]
        bounds = edges([len(dataset.input_names()) for _, dataset in self._earlier])
        self._first_inputs: list[int] = (bounds - bounds[-1]).tolist()
        earlier = [dataset.size.documents for _, dataset in self._earlier]
        self.held, self.held_earlier = (
            int(self._firsts[-1]),
            sum(len(self.comm.share(n)) for n in earlier),
        )
        self.total = sum(done.totals.sizes[each.number].documents for each in self._targets)
        self.total += sum(earlier)

    @staticmethod
    def row_type(column: Sidecar) -> DType:
        return np.dtype([*CASE, ("value", column.type)])

    def earlier_cases(self, column: Sidecar) -> Iterator[Array]:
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

    def cases(self, column: Sidecar) -> Iterator[Array]:
        """The same for the documents that this rank holds, by their places."""
        place, detail = 0, Detail.OUTLINE if column is SKETCHES else Detail.BRIEF
        for target in self._targets:
            for batch in self._done.documents(target, detail=detail):
                rows = np.empty(len(batch), self.row_type(column))
                rows["place"] = np.arange(place, place + len(batch))
                rows["order"] = order_of(batch["input"], batch["line"])
                rows["size"] = np.diff(batch.bounds()[Per.SEQUENCE :]).T
                rows["value"] = batch[column.column]
                place += len(batch)
                yield rows
                self.phase.tick()

    def start_exchange(self, positions: int, bytes_each: int, items_each: int = 1) -> Exchange:
        """For about `items_each` items of `bytes_each` for each document."""
        self._exchanges += 1
        return Exchange(
            self.phase,
            positions=positions,
            cost=self.total * items_each * (ITEM_COST + bytes_each),
            memory=self._memory,
            folder=os.path.join(self.folder, str(self._exchanges)),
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

    def _entry_ends(self, reason: Reason) -> Callable[[int, int], str]:
        names = [dataset.input_names() for _, dataset in self._earlier]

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
            match = {"input": name, "line": line} | ({"dataset": dataset} if dataset else {})
            where = f"{name}:{line} in {dataset}" if dataset else f"{name}:{line}"
            if reason is DUPLICATE:
                cause, details = f"the same text as {where}", {"match": match}
                return entry_end(reason.label, cause, json.dumps(details))
            cause = f"about {percent}% the same as {where}"
            return entry_end(
                reason.label, cause, json.dumps({"match": match, "similarity": percent / 100})
            )

        return end

    def without(self, verdicts: Iterable[Array], reason: Reason) -> Finished:
        """All that is done, less the documents of these verdicts, whose places rise. Collective."""
        done, chunks = self._done, len(self._done.inputs)
        lost = np.zeros((len(self._targets) * chunks, len(Extent())), np.int64)
        with self.phase:
            file, end = File(os.path.join(self.folder, "verdicts"), "create"), 0
            for rows in verdicts:
                at = self._firsts.searchsorted(rows["place"], "right") - 1
                rows["place"] -= self._firsts[at]
                np.add.at(lost, at, np.column_stack([np.ones(len(rows), np.int64), rows["size"]]))
                end = file.write(end, rows.view(np.uint8))
                self.phase.tick()
        bounds, entry_ends = edges(lost[:, Per.DOCUMENT]), self._entry_ends(reason)
        held, found, tallies = done.held, dict(done.verdicts), done.held.tallies.key(self._key)
        for number, target in enumerate(self._targets):
            start, stop = number * chunks, (number + 1) * chunks
            more = Verdicts(entry_ends, file, bounds[start : stop + 1])
            found[target] = [*found.get(target, ()), more]
            held = held._replace(sizes=held.sizes.less(target, lost[start:stop]))
            tallies.drop(reason, lost[start:stop, Per.DOCUMENT])
            tallies.listed += lost[start:stop, Per.DOCUMENT]
        totals = totals_of(self.comm, held, self._setup.settings.targets)
        return replace(done, held=held, totals=totals, verdicts=found)


def verdicts_on(cases: Array, matches: Array, percents: Array | int) -> Array:
    found = np.empty(len(cases), VERDICT)
    for name, *_ in CASE:
        found[name] = cases[name]
    found["match"], found["percent"] = matches, percents
    return found
