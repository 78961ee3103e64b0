"""From documents to rows. Any row of any epoch can be read by its number."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from dist_prep.arrays import Array
from dist_prep.columns.ragged import edges
from dist_prep.errors import UsageError, check_choice
from dist_prep.loader import best_fit
from dist_prep.loader.sources.base import Listed, Piece, Source
from dist_prep.loader.sources.scans import scanned
from dist_prep.permutation import draw

PACKINGS = ("concat", "pad", "best-fit")
Key = tuple[int | str, ...]


class Row(NamedTuple):
    tokens: Array  # up to seq_len + 1: a token past seq_len serves only as the last label
    pieces: list[Piece]


class Tally(NamedTuple):
    """One epoch's tokens: all of the source's, those in rows' inputs, and those cut."""

    total: int
    used: int
    cut: int


def has_own_packing(fingerprint: str) -> bool:
    """Whether a saved fingerprint is that of `Rows`, and not of a bare source."""
    return " " in fingerprint


class Rows(ABC):
    _saved_as: str  # its name in saved states

    def __init__(self, source: Source, seq_len: int) -> None:
        self.source = source
        self.seq_len = seq_len
        self.source_traits = source.source_traits

    def fingerprint(self) -> str:
        return f"{self.source.fingerprint()} {self._saved_as}"

    def as_saved(self, fingerprint: str) -> "Rows":
        source = self.source.as_saved(fingerprint.partition(" ")[0])
        return self if source is self.source else type(self)(source, self.seq_len)

    @abstractmethod
    def __len__(self) -> int:
        """Rows in an epoch."""

    @abstractmethod
    def read(self, row: int, shift: int = 0) -> Row:
        """`shift` is any number; it moves the cuts, or changes which documents share a row."""

    @abstractmethod
    def holding(self, document: int, shift: int = 0) -> list[int]:
        """The rows that `read` gives a piece of a document in. The document is not empty."""

    @abstractmethod
    def _tally(self) -> Tally: ...

    def __getitem__(self, row: int) -> Row:
        return self.read(range(len(self))[row])

    @cached_property
    def tally(self) -> Tally:
        return self._tally()

    def _slice(self, document: int, start: int, length: int) -> Row:
        stop = min(start + self.seq_len + 1, length)
        tokens = self.source.read(document, start, stop) if stop else np.zeros(0, np.int64)
        return Row(np.asarray(tokens), [(document, start, stop)] if stop else [])


class Concat(Rows):
    """The documents joined into a ring and cut evenly; or, with `padded`, read once to the end."""

    _saved_as = "Concat"

    def __init__(self, source: Source, seq_len: int, *, padded: bool = False) -> None:
        super().__init__(source, seq_len)
        self._size, self._padded = source.joined_size(), padded

    def __len__(self) -> int:
        return (max(self._size - 1, 0) + (self.seq_len - 1) * self._padded) // self.seq_len

    def read(self, row: int, shift: int = 0) -> Row:
        start = row * self.seq_len if self._padded else (row * self.seq_len + shift) % self._size
        stop = start + self.seq_len + 1
        tokens, pieces = self.source.read_joined(start, min(stop, self._size))
        if stop > self._size and not self._padded:
            more, others = self.source.read_joined(0, stop - self._size)
            return Row(np.concatenate([tokens, more]), pieces + others)
        return Row(tokens, pieces)

    def holding(self, document: int, shift: int = 0) -> list[int]:
        start, length = self.source.start_of(document), self.source.length_of(document)
        starts = [start]
        if not self._padded:  # the ring may begin inside it, and its last row ends past its end
            starts = [(start - shift) % self._size + turn * self._size for turn in (-1, 0, 1)]
        rows = set[int]()
        for first in starts:
            low, high = (first - 1) // self.seq_len, (first + length - 1) // self.seq_len
            rows.update(range(max(low, 0), min(high + 1, len(self))))
        return sorted(rows)

    def _tally(self) -> Tally:
        used = min(len(self) * self.seq_len, self._size)
        return Tally(self._size, used, self._size - used)


class Pad(Rows):
    _saved_as = "Pad"

    def __len__(self) -> int:
        return len(self.source)

    def read(self, row: int, shift: int = 0) -> Row:
        return self._slice(row, 0, self.source.length_of(row))

    def holding(self, document: int, shift: int = 0) -> list[int]:
        return [document]

    def _tally(self) -> Tally:
        used = int(np.minimum(np.diff(self.source.joined_edges), self.seq_len).sum())
        return Tally(self.source.joined_size(), used, self.source.joined_size() - used)


class PairRows(Pad):
    """A row has both sides of one pair, back to back. Each is cut at seq_len."""

    _saved_as = "Pairs"

    def __len__(self) -> int:
        return len(self.source) // 2

    def read(self, row: int, shift: int = 0) -> Row:
        sides = 2 * row, 2 * row + 1
        pieces = [(each, 0, min(self.source.length_of(each), self.seq_len)) for each in sides]
        return Row(np.concatenate([self.source.read(*piece) for piece in pieces]), pieces)

    def holding(self, document: int, shift: int = 0) -> list[int]:
        return [document // 2]


def _turn(shift: int, length: int) -> int:
    """Turning each length's list by its own amount gives documents new neighbours."""
    return shift * length**3 >> 32


class BestFit(Rows):
    """A long document gives full rows, then a remainder that is packed like a short one."""

    _saved_as = "BestFit"

    def __init__(self, source: Source, seq_len: int) -> None:
        super().__init__(source, seq_len)
        counts = np.diff(self._tables[0]).tolist()
        self._full = int(self._tables[2][-1])
        self._groups = best_fit.plan(counts, seq_len)
        self._firsts = list(accumulate((group.rows for group in self._groups), initial=self._full))

    @cached_property
    def _tables(self) -> list[Array]:
        """The edges of each remainder's documents, the documents by remainder, and full rows."""

        def scan() -> Array:
            full, rest = np.divmod(np.diff(self.source.joined_edges), self.seq_len)
            counts = np.bincount(rest, minlength=self.seq_len)
            return np.concatenate([edges(counts), np.argsort(rest, kind="stable"), edges(full)])

        table = scanned(self.source.scan_key(f"best-fit {self.seq_len}"), scan)
        return np.split(table, [self.seq_len + 1, self.seq_len + 1 + len(self.source)])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_tables"}

    def __len__(self) -> int:
        return self._firsts[-1]

    def read(self, row: int, shift: int = 0) -> Row:
        classes, by_rest, full = self._tables
        if row < self._full:
            document = int(np.searchsorted(full, row, "right")) - 1
            start = (row - int(full[document])) * self.seq_len
            return self._slice(document, start, self.source.length_of(document))
        group, pieces = bisect_right(self._firsts, row) - 1, []
        for length, first, each in self._groups[group].slots:
            low, high = classes[length : length + 2].tolist()
            first += (row - self._firsts[group]) * each + _turn(shift, length)
            for number in range(first, first + each):
                document = int(by_rest[low + number % (high - low)])
                stop = self.source.length_of(document)
                pieces.append((document, stop - length, stop))
        return Row(np.concatenate([self.source.read(*piece) for piece in pieces]), pieces)

    def holding(self, document: int, shift: int = 0) -> list[int]:
        classes, by_rest, full = self._tables
        rows = list(range(int(full[document]), int(full[document + 1])))
        if not (rest := self.source.length_of(document) % self.seq_len):
            return rows
        low, high = classes[rest : rest + 2].tolist()
        number = (int(by_rest[low:high].searchsorted(document)) - _turn(shift, rest)) % (high - low)
        for group, first_row in zip(self._groups, self._firsts, strict=False):
            for length, first, each in group.slots:
                if length == rest and first <= number < first + group.rows * each:
                    rows.append(first_row + (number - first) // each)
        return rows

    def _tally(self) -> Tally:
        lengths, total = np.diff(self.source.joined_edges), self.source.joined_size()
        return Tally(total, total, int(lengths[lengths > self.seq_len].sum()))


def epoch_shift(key: Key) -> int:
    return draw(1 << 62, "shift", *key)


def pack(source: Any, packing: str = "concat", *, seq_len: int) -> Rows:
    """A tokenized source as a sequence of rows, each with its `tokens` and their `pieces`.

    >>> pack([[1, 2, 3], [4, 5]], "concat", seq_len=2)[1]
    Row(tokens=array([3, 4, 5]), pieces=[(0, 2, 3), (1, 0, 2)])
    """
    check_choice("packing", packing, *PACKINGS)
    if not hasattr(source, "__getitem__") or isinstance(source, str):
        raise UsageError("pack takes what open_source gives for tokenized files, or a sequence.")
    source = source if isinstance(source, Source) else Listed(source)
    if source.source_traits.prepacked and packing != "concat":
        raise UsageError('a pre-packed source has no document boundaries. Use packing="concat".')
    if source.source_traits.pairs:
        return PairRows(source, seq_len)
    if packing == "concat":
        return Concat(source, seq_len)
    return Pad(source, seq_len) if packing == "pad" else BestFit(source, seq_len)
