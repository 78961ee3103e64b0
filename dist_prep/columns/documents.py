"""A batch of documents as named columns, and the one way in which it is packed into bytes.

A packet is a header (its extent, and which columns it has) and then each column. It may hold a
whole batch, as in a part, or one document, as in a shuffle. Packets never outlive a job.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, reduce
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from dist_prep.arrays import Array, DType
from dist_prep.columns.ragged import edges, gather
from dist_prep.errors import DistPrepError


class Extent(NamedTuple):
    """An amount of output, or the place in the output that follows that amount."""

    documents: int = 0
    sequences: int = 0
    tokens: int = 0
    field_bytes: int = 0  # of the lines that --keep stores

    def plus(self, other: Self) -> "Extent":
        return Extent(*(a + b for a, b in zip(self, other, strict=True)))

    def minus(self, other: Self) -> "Extent":
        return Extent(*(a - b for a, b in zip(self, other, strict=True)))


def total_extent(extents: Iterable[Extent]) -> Extent:
    return reduce(Extent.plus, extents, Extent())


class Per(IntEnum):
    """What a column has one value for. It is also that count's place in an `Extent`."""

    DOCUMENT = 0
    SEQUENCE = 1
    TOKEN = 2
    FIELD_BYTE = 3


# Every batch has the first two, and as a rule the tokens. Those are "<u2" or "<i4".
COLUMNS = {
    "sequences": (Per.DOCUMENT, "<u4"),
    "lengths": (Per.SEQUENCE, "<i4"),
    "tokens": (Per.TOKEN, "<u2"),
    "input": (Per.DOCUMENT, "<u4"),
    "line": (Per.DOCUMENT, "<i8"),
    "record": (Per.DOCUMENT, "<i8"),
    "mask": (Per.TOKEN, "u1"),  # 1 where a token is trained on
    "hash": (Per.DOCUMENT, "V16"),  # of the text
    "sketch": (Per.DOCUMENT, "V512"),  # of its words; see recipe/sketches.py
    "field_sizes": (Per.DOCUMENT, "<u4"),
    "fields": (Per.FIELD_BYTE, "u1"),  # a line of JSON for each document
    "group": (Per.DOCUMENT, "V16"),  # a hash of its value of --group-by; zeros if that is null
}
_HEADER = struct.Struct(f"<{len(Per) + 1}I")  # an extent, and a bit for each column
HEADER_BYTES = _HEADER.size
_WIDE = 1 << 31


@dataclass(frozen=True)
class Documents:
    """A document is a run of sequences: one as a rule, several as sentences, none if empty."""

    columns: dict[str, Array]

    def __len__(self) -> int:
        return len(self["sequences"])

    def __getitem__(self, name: str) -> Array:
        return self.columns[name]

    @property
    def lacks_tokens(self) -> bool:
        """Whether the tokens are left out, which saves reading most of the bytes."""
        return "tokens" not in self.columns

    @property
    def extent(self) -> Extent:
        return Extent(
            len(self),
            len(self["lengths"]),
            int(self["lengths"].sum()) if self.lacks_tokens else len(self["tokens"]),
            len(self.columns.get("fields", ())),
        )

    def having(self, **columns: Array | None) -> "Documents":
        """These documents with other columns; None takes one away."""
        return Documents({n: v for n, v in (self.columns | columns).items() if v is not None})

    def bounds(self) -> tuple[Array, Array, Array, Array]:
        """The edges of the documents, for each of `Per`."""
        sequences = edges(self["sequences"])
        fields = edges(self.columns.get("field_sizes", np.zeros(len(self), np.int64)))
        return np.arange(len(self) + 1), sequences, edges(self["lengths"])[sequences], fields

    def cut(self, places: Array) -> Iterator["Documents"]:
        """The documents between each two of some rising places. Nothing is copied."""
        pers = [(name, values, COLUMNS[name][0]) for name, values in self.columns.items()]
        for start, stop in pairwise(np.stack(self.bounds(), axis=1)[places].tolist()):
            yield Documents({name: values[start[per] : stop[per]] for name, values, per in pers})

    def take(self, chosen: Array) -> "Documents":
        """The documents that a mask or a list of numbers picks."""
        spans = [(each[:-1][chosen], np.diff(each)[chosen]) for each in self.bounds()]
        return Documents({n: gather(v, *spans[COLUMNS[n][0]]) for n, v in self.columns.items()})


def join_documents(batches: Sequence[Documents]) -> Documents:
    if len(batches) == 1:
        return batches[0]
    return Documents({n: np.concatenate([b[n] for b in batches]) for n in batches[0].columns})


@cache
def _layout(flags: int) -> list[tuple[str, Per, DType]]:
    return [
        (name, per, np.dtype("<i4" if name == "tokens" and flags & _WIDE else kind))
        for bit, (name, (per, kind)) in enumerate(COLUMNS.items())
        if flags >> bit & 1
    ]


def _packed(batch: Documents, largest: int) -> tuple[int, list[tuple[Per, Array]]]:
    """The flags and the columns. `largest` is the highest count that a header must hold."""
    flags = sum(1 << bit for bit, name in enumerate(COLUMNS) if name in batch.columns)
    if not batch.lacks_tokens and batch["tokens"].itemsize == 4:
        flags |= _WIDE
    if largest >> 31:
        raise DistPrepError("a record gives 2^31 tokens or more. Lower --max-record-size.")
    return flags, [(per, np.ascontiguousarray(batch[n], t)) for n, per, t in _layout(flags)]


def pack_each(batch: Documents, cuts: Array | None = None) -> tuple[Array, Array]:
    """A packet for each document, or between each two `cuts`, back to back; and their sizes."""
    bounds = np.stack(batch.bounds(), axis=1)
    bounds = bounds if cuts is None else bounds[cuts]
    extents = np.diff(bounds, axis=0)
    flags, columns = _packed(batch, int(extents.max(initial=0)))
    headers = np.column_stack([extents, np.full(len(extents), flags)]).astype("<u4", order="C")
    arrays = [headers.view(np.uint8).ravel(), *(values.view(np.uint8) for _, values in columns)]
    of_headers = np.arange(len(bounds)) * HEADER_BYTES
    bounds = np.column_stack(
        [of_headers, *(bounds[:, per] * each.itemsize for per, each in columns)]
    )
    starts, sizes = bounds[:-1] + edges(list(map(len, arrays)))[:-1], np.diff(bounds, axis=0)
    return gather(np.concatenate(arrays), starts.ravel(), sizes.ravel()), sizes.sum(axis=1)


def _headers(data: Array, starts: Array) -> Array:
    found = gather(data, starts, np.full(len(starts), HEADER_BYTES))
    return found.view("<u4").reshape(-1, len(Per) + 1).astype(np.int64)


def packed_extents(data: Array, starts: Array) -> Array:
    """How much each of the packets at `starts` holds."""
    return _headers(data, starts)[:, :-1]


def unpack_each(data: Array, starts: Array) -> Documents:
    """The documents of the packets at `starts`, joined."""
    headers, at, columns = _headers(data, starts), starts + HEADER_BYTES, {}
    for name, per, kind in _layout(int(headers[0, -1])):
        sizes = headers[:, per] * kind.itemsize
        columns[name], at = gather(data, at, sizes).view(kind), at + sizes
    return Documents(columns)
