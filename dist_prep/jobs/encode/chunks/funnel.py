"""The funnel of a job, from a note that each chunk leaves of what it dropped.

A note has, for each reason, the records, their bytes, and those examples that may be among the
job's. Reasons that the skip list has get their examples from there, as it is written.
"""

import heapq
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import xxhash

from dist_prep.arrays import Array
from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase
from dist_prep.datasets.funnel import EXAMPLES, KEPT, Example, Funnel, Removed, joined_funnels
from dist_prep.inputs.batch import Batch
from dist_prep.jobs.encode.chunks.counts import Totals
from dist_prep.jobs.encode.prepare.setup import GROUPED, LATE_REASONS, Setup
from dist_prep.jobs.encode.verdicts.search import scrambled
from dist_prep.output.skip_list import Entries
from dist_prep.recipe.outcome import Outcome
from dist_prep.recipe.quality.masking import Masker, masker_for
from dist_prep.recipe.steps import Evidence
from dist_prep.recipe.steps.map import DECLINED

_LABEL = re.compile(r"[\w.+-]{0,24}")  # a longer text might be the record's own
_LEAK = b', "reference": {'  # a text cannot hold this, since its quotation marks are escaped
_MOST_MATCHED = 5
# The input of a note's chunk, the lines of that input before it, and the note.
PlacedNote = tuple[int, int, dict[str, Any]]


def _shown(value: Any, masker: Masker) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float):
        return float(f"{value:.5g}") if math.isfinite(value) else None
    if isinstance(value, str) and _LABEL.fullmatch(value):
        return masker.value(value)
    return value if value is None or (isinstance(value, int) and abs(value) < 1 << 63) else "..."


class ChunkNote:
    def __init__(self, setup: Setup, item: int, piece: int) -> None:
        options = setup.settings.options
        self._seed = xxhash.xxh3_64_intdigest(f"{setup.catalog.name(item)!a} {piece}".encode())
        self._keys, self._never_shown = len(options.counted_keys), {*options.keys, "text"}
        self._masker = masker_for(options.hidden_kinds)
        self.reasons = defaultdict[str, list[Any]](lambda: [0, 0, []])

    def _details(self, evidence: Evidence | None, places: Array) -> list[dict[str, Any]]:
        details: list[dict[str, Any]] = [{} for _ in places]
        if not evidence:
            return details
        rows = evidence.places.searchsorted(places).tolist()
        for name, values in evidence.values.items():
            if name not in self._never_shown:
                for each, row in zip(details, rows, strict=True):
                    if row < len(values):
                        each[name] = _shown(values[row], self._masker)
        return details

    def see(self, batch: Batch, outcome: Outcome) -> None:
        sizes, lines = batch.sizes, batch.lines - batch.start.lines
        for fates in (key.fates for key in outcome.keys[: self._keys]):
            for reason, places in fates.by_reason():
                entry = self.reasons[reason.label if reason else KEPT]
                entry[0] += len(places)
                entry[1] += int(sizes[places].sum())
                if reason and places[0] not in fates.faults and places[0] not in fates.matches:
                    orders = scrambled(lines[places], self._seed) >> 10
                    first = np.argsort(orders)[:EXAMPLES]
                    details = self._details(fates.evidence.get(reason), places[first])
                    entry[2] += zip(
                        orders[first].tolist(), lines[places[first]].tolist(), details, strict=True
                    )


class FunnelCounter:
    """One rank's share."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._counts = setup, defaultdict[str, Array](lambda: np.zeros(2, np.int64))
        # For each reason, a heap of the examples so far, the worst first.
        self._best = defaultdict[str, list[tuple[int, int, Callable[[], Example]]]](list)
        self._leaks, self._offers = Counter[tuple[str, int]](), count()

    def _offer(self, reason: str, order: int, make: Callable[[], Example]) -> None:
        best = self._best[reason]
        (heapq.heappush if len(best) < EXAMPLES else heapq.heappushpop)(
            best, (-order, next(self._offers), make)
        )

    def _of_a_note(self, order: int, item: int, line: int, details: dict[str, Any]) -> Example:
        return Example(order, *self._setup.origin_of(item, line), details)

    def add(self, notes: Iterable[PlacedNote]) -> None:
        for item, before, note in notes:
            for reason, (records, size, examples) in note.items():
                self._counts[reason] += records, size
                best = self._best[reason]
                for order, line, details in examples:
                    if len(best) < EXAMPLES or order < -best[0][0]:
                        self._offer(
                            reason,
                            order,
                            partial(self._of_a_note, order, item, before + line, details),
                        )

    def _of_an_entry(self, order: int, line: bytes) -> Example:
        entry = json.loads(line)
        return Example(order, entry.pop("input"), entry.pop("line"), entry)

    def watching(self, entries: Entries) -> Entries:
        def lines(at: int) -> Iterator[bytes]:
            for text in entries.lines(at):
                for line in text.splitlines():
                    reason = line.partition(b', "reason": "')[2].partition(b'"')[0].decode()
                    order, best = xxhash.xxh3_64_intdigest(line) >> 12, self._best[reason]
                    if len(best) < EXAMPLES or order < -best[0][0]:
                        self._offer(reason, order, partial(self._of_an_entry, order, line))
                    if _LEAK in line:
                        reference = json.loads(line)["reference"]
                        self._leaks[reference["input"], reference["line"]] += 1
                yield text

        return Entries(entries.numbers, lines)

    def most_matched(self, comm: Communicator) -> dict[str, Any]:
        """The items of the benchmarks that dropped most records, on rank 0. Collective."""
        counts = sum(comm.gather(self._leaks), Counter[tuple[str, int]]())
        most = sorted(counts.items(), key=lambda each: (-each[1], each[0]))[:_MOST_MATCHED]
        items = [{"input": name, "line": line, "dropped": count} for (name, line), count in most]
        return {"most_matched": items} if items else {}

    def funnel(self, comm: Communicator, totals: Totals) -> Funnel:
        """On rank 0. Collective."""
        with Phase(comm, "merge"):
            mine = Funnel()
            for reason in {*self._counts, *self._best}:
                records, size = self._counts[reason].tolist()
                examples = tuple(make() for *_, make in self._best[reason])
                mine[reason] = Removed(records, size, examples)
        found = joined_funnels(comm.gather(mine))
        kept, left = (found.get(KEPT, Removed()),) * 2
        # These come when the records' sizes are no longer known, so they get the mean size.
        for late in LATE_REASONS:
            keys = range(len(self._setup.settings.options.counted_keys))
            if records := sum(totals.tally.key(key).dropped().get(late, 0) for key in keys):
                size = 0 if late is GROUPED else kept.bytes * records // max(kept.records, 1)
                found[late.label] = replace(
                    found.get(late.label, Removed()), records=records, bytes=size
                )
                left = Removed(left.records - records, left.bytes - size)
        return in_order_of_steps(self._setup, found | {KEPT: left})


def in_order_of_steps(setup: Setup, funnel: Funnel) -> Funnel:
    """Without the reasons that removed nothing."""
    known = [each.label for each in (*setup.recipe.reasons_in_order, *LATE_REASONS)]
    at = known.index(DECLINED.label) if DECLINED.label in known else 0
    known[at:at] = sorted(funnel.keys() - {*known, KEPT})  # those that --map gave
    used = {reason: funnel[reason] for reason in known if funnel.get(reason, Removed()).records}
    return used | {KEPT: funnel.get(KEPT, Removed())}
