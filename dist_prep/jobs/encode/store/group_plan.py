"""`--group-by`, without the tokens: which members each joined document has, and where in it.

The members arrive sorted by a part of their value's hash, and then by their records. So a group's
members come in input order, among those of the few groups that share that part. They pass through
as a stream, and only the documents that are being joined are held.
"""

import json
from array import array
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import orjson

from dist_prep.arrays import Array
from dist_prep.columns.documents import Documents, Per
from dist_prep.columns.marks import Marks
from dist_prep.datasets.members import GROUP, MEMBERS
from dist_prep.inputs.fields import PATH
from dist_prep.inputs.readers.converting import json_line
from dist_prep.jobs.encode.prepare.setup import Setup
from dist_prep.jobs.encode.verdicts.search import scrambled
from dist_prep.recipe.headers import Headers

POSITION_BITS = 62
_ALONE = bytes(16)  # the hash of a null value
# Where the tokens of the member at a `place` go: into the document of the `first` record, from
# `start` on. The member that `closes` a document keeps its EOD.
SEAT = np.dtype([("place", "<i8"), ("first", "<i8"), ("start", "<i4"), ("closes", "<i4")])


class Joined:
    """A document that is being joined."""

    def __init__(self, opening: Array, origin: tuple[int, int, int], fields: bytes) -> None:
        """`origin` is the first member's input, line and record."""
        self.opening, self.size, self.origin = opening, len(opening), origin
        self._fields: dict[str, Any] = json.loads(fields)
        self._first_fields = fields
        self._members = array("q")  # for each: its place, and then what `Member` has

    def add(
        self, place: int, item: int, line: int, size: int, fields: bytes, differing: set[str]
    ) -> None:
        start, self.size = self.size, self.size + size
        self._members.extend((place, item - self.origin[0], line, start, self.size))
        if item != self.origin[0]:
            differing.add(PATH)
        if fields != self._first_fields:
            for name, value in json.loads(fields).items():
                if (type(value), value) != (type(self._fields[name]), self._fields[name]):
                    self._fields[name] = None
                    differing.add(name)

    def members(self) -> Array:
        return np.frombuffer(self._members, np.int64).reshape(-1, 5)

    def kept_fields(self) -> bytes:
        """A huge group's members would take far more room as objects."""
        members = orjson.dumps(self.members()[:, 1:].copy(), option=orjson.OPT_SERIALIZE_NUMPY)
        return b'%b,"%b":%b}\n' % (json_line(self._fields, 0)[:-1], MEMBERS.encode(), members)


def seats_in(some: list[Joined]) -> Array:
    each = [joined.members() for joined in some]
    members, counts = np.concatenate(each), np.array(list(map(len, each)))
    seats = np.zeros(len(members), SEAT)
    seats["place"], seats["start"] = members[:, 0], members[:, 3]
    seats["first"] = np.repeat([joined.origin[2] for joined in some], counts)
    seats["closes"][counts.cumsum() - 1] = 1
    return seats


class GroupPlan:
    def __init__(self, setup: Setup, marks: Marks, records: int, differing: set[str]) -> None:
        """It adds to `differing` the fields that are not common to some document's members."""
        recipe, options = setup.recipe, setup.settings.options
        self._before, self._marks = np.array(marks.before, recipe.dtype), marks
        self._headers = Headers(recipe, options, setup.catalog[0]) if options.group_header else None
        self._room = options.group_tokens - len(marks.after)
        self.record_bits, self._differing = records.bit_length(), differing
        self._open: dict[bytes, Joined] = {}  # by the hash of the value
        self._part = -1  # of a hash, which all the open groups share

    def positions(self, batch: Documents) -> Array:
        """By which the members are to be sorted."""
        hashes, records = batch["group"].copy().view("<u8")[::2], batch["record"]
        hashes = np.where(hashes, hashes, scrambled(records, 0).astype(np.uint64))
        parts = (hashes % (1 << POSITION_BITS - self.record_bits)).astype(np.int64)
        return np.asarray(parts << self.record_bits | records)

    def _openings(self, hashes: list[bytes], fields: list[bytes]) -> dict[bytes, Array]:
        """For each group, the BOS and the header."""
        if not self._headers:
            return dict.fromkeys(hashes, self._before)
        some_line = dict(zip(hashes, fields, strict=True))
        headers = self._headers.of([json.loads(line)[GROUP] for line in some_line.values()])
        openings = (np.concatenate([self._before, each]) for each in headers)
        return dict(zip(some_line, openings, strict=True))

    def _add(self, positions: Array, batch: Documents) -> Iterator[Joined]:
        """Gives the documents that are complete."""
        hashes, fields = batch["group"].tolist(), batch["fields"].tobytes().splitlines()
        openings, differing = self._openings(hashes, fields), self._differing
        parts, records = np.divmod(positions, 1 << self.record_bits)
        sizes = np.diff(batch.bounds()[Per.TOKEN]) - len(self._marks)
        columns = parts, records, batch["record"], batch["input"], batch["line"], sizes
        rows = zip(hashes, fields, *(each.tolist() for each in columns), strict=True)
        for group, kept, part, record, place, item, line, size in rows:
            if part != self._part:
                yield from self._open.values()
                self._open, self._part = {}, part
            joined = self._open.get(group)
            if not joined or group == _ALONE or joined.size + size > self._room:
                yield from [joined] if joined else ()
                joined = self._open[group] = Joined(openings[group], (item, line, record), kept)
            joined.add(place, item, line, size, kept, differing)

    def joined(self, members: Iterable[tuple[Array, Documents]]) -> Iterator[list[Joined]]:
        """The members come after their positions, and their column "record" has their places."""
        yield from filter(None, (list(self._add(*each)) for each in members))
        if self._open:
            yield list(self._open.values())
