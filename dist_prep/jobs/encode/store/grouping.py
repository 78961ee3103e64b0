"""`--group-by`: joins the documents that have one value, wherever they lie.

An exchange puts them in order by a part of their value's hash, and then by their records. So a
group's members meet on one rank, in input order, among those of the few groups that share that
part. They pass through as a stream, and only the documents that are being joined are held.
"""

import json
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.exchange import Bucket
from dist_prep.cluster.phase import Phase
from dist_prep.columns.documents import Documents, Per, unpack_each
from dist_prep.columns.marks import Marks
from dist_prep.columns.texts import Texts
from dist_prep.datasets.members import GROUP, MEMBERS
from dist_prep.inputs.fields import PATH
from dist_prep.inputs.readers.converting import json_line
from dist_prep.jobs.encode.chunks.destinations import Target
from dist_prep.jobs.encode.chunks.finished import Finished
from dist_prep.jobs.encode.prepare.setup import Setup
from dist_prep.jobs.encode.store.sorting import sort_documents
from dist_prep.jobs.encode.verdicts.search import scrambled
from dist_prep.output.work_folder import Workspace
from dist_prep.recipe.headers import Headers

_POSITION_BITS = 62
_ALONE = bytes(16)  # the hash of a null value


class _Joined:
    """A document that is being joined."""

    def __init__(self, opening: Array, origin: tuple[int, int, int], fields: bytes) -> None:
        """`origin` is the first member's input, line and record."""
        self.tokens, self.size, self.origin = bytearray(opening.data), len(opening), origin
        self._fields: dict[str, Any] = json.loads(fields)
        self._first_fields, self._members = fields, bytearray()

    def line(self) -> bytes:
        """Of its kept fields. A huge group's members would take far more room as objects."""
        start = json_line(self._fields | {MEMBERS: []}).removesuffix(b"]}\n")
        return start + self._members[1:] + b"]}\n"

    def add(
        self, tokens: memoryview, item: int, line: int, fields: bytes, differing: set[str]
    ) -> None:
        stop = self.size + len(tokens)
        self._members += b",[%d,%d,%d,%d]" % (item - self.origin[0], line, self.size, stop)
        self.tokens += tokens
        self.size = stop
        if item != self.origin[0]:
            differing.add(PATH)
        for name, value in json.loads(fields).items() if fields != self._first_fields else ():
            if (type(value), value) != (type(self._fields[name]), self._fields[name]):
                self._fields[name] = None
                differing.add(name)


class _Joining:
    def __init__(self, setup: Setup, record_bits: int, differing: set[str]) -> None:
        recipe, options = setup.recipe, setup.settings.options
        marks = Marks.of(recipe.encoder.facts.bos, recipe.encoder.facts.eod)
        self._before, self._after = (np.array(e, recipe.dtype) for e in (marks.before, marks.after))
        self._headers = Headers(recipe, options, setup.catalog[0])
        self._room = options.group_tokens - len(self._after)
        self._record_bits, self._differing = record_bits, differing
        self._open: dict[bytes, _Joined] = {}  # by the hash of the value
        self._part = -1  # of a hash, which all the open groups share

    def _openings(self, hashes: list[bytes], fields: list[bytes]) -> dict[bytes, Array]:
        """For each group, the BOS and the header."""
        some_line = dict(zip(hashes, fields, strict=True))
        headers = self._headers.of([json.loads(line)[GROUP] for line in some_line.values()])
        openings = (np.concatenate([self._before, each]) for each in headers)
        return dict(zip(some_line, openings, strict=True))

    def _add(self, batch: Documents, positions: Array) -> Iterator[_Joined]:
        """Gives the documents that are complete."""
        hashes, fields = batch["group"].tolist(), batch["fields"].tobytes().splitlines()
        bounds, openings = batch.bounds()[Per.TOKEN], self._openings(hashes, fields)
        parts, records = np.divmod(positions, 1 << self._record_bits)
        starts, stops = bounds[:-1] + len(self._before), bounds[1:] - len(self._after)
        numbers = np.column_stack([parts, starts, stops, batch["input"], batch["line"], records])
        tokens = batch["tokens"].data
        for group, kept, row in zip(hashes, fields, numbers.tolist(), strict=True):
            part, start, stop, item, line, record = row
            if part != self._part:
                yield from self._open.values()
                self._open, self._part = {}, part
            joined = self._open.get(group)
            if not joined or group == _ALONE or joined.size + stop - start > self._room:
                yield from [joined] if joined else ()
                joined = self._open[group] = _Joined(openings[group], (item, line, record), kept)
            joined.add(tokens[start:stop], item, line, kept, self._differing)

    def _documents(self, some: list[_Joined]) -> Documents:
        lines = Texts.packed([each.line() for each in some])
        inputs, line_numbers, records = np.array([each.origin for each in some]).T
        tokens = b"".join(piece for each in some for piece in (each.tokens, self._after.data))
        columns = {
            "sequences": np.ones(len(some), "<u4"),
            "lengths": np.array([each.size + len(self._after) for each in some], "<i4"),
            "tokens": np.frombuffer(tokens, self._after.dtype),
            "input": inputs.astype("<u4"),
            "line": line_numbers,
            "record": records,
            "field_sizes": lines.sizes.astype("<u4"),
            "fields": lines.data,
        }
        return Documents(columns)

    def joined(self, buckets: Iterable[Bucket]) -> Iterator[Documents]:
        for bucket in buckets:
            for items in bucket.read():
                if some := list(self._add(unpack_each(items.data, items.starts), items.positions)):
                    yield self._documents(some)
            bucket.discard()
        if self._open:
            yield self._documents(list(self._open.values()))


def grouped_documents(
    work: Workspace, setup: Setup, done: Finished, target: Target, phase: Phase
) -> Iterator[Documents]:
    """Some of a target's groups, in no order. Each has its first member's record. Collective."""
    record_bits = int(done.totals.tally.records).bit_length()

    def placed() -> Iterator[tuple[Array, Documents]]:
        for batch in done.documents(target):
            hashes, records = batch["group"].copy().view("<u8")[::2], batch["record"]
            hashes = np.where(hashes, hashes, scrambled(records, 0).astype(np.uint64))
            parts = (hashes % (1 << _POSITION_BITS - record_bits)).astype(np.int64)
            yield parts << record_bits | records, batch.having(hash=None, sketch=None)

    buckets = sort_documents(
        phase,
        placed(),
        done.totals.sizes[target.number],
        positions=1 << _POSITION_BITS,
        grain=1 << record_bits,
        memory=setup.settings.options.memory // 2,
        folder=os.path.join(work.spill_folder(), "members"),
    )
    with phase:
        return _Joining(setup, record_bits, done.differing_fields).joined(buckets)
