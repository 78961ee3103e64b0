"""How one named source gives rows: by number if it is tokenized, and otherwise by lane."""

import logging
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from dist_prep.arrays import Array
from dist_prep.errors import UsageError
from dist_prep.loader.packing import Concat, Key, Pad, Row, Rows, Tally, epoch_shift, pack
from dist_prep.loader.sources.base import Chunked, Source
from dist_prep.permutation import Permutation

log = logging.getLogger(__name__)
_permutation = lru_cache(maxsize=256)(Permutation)
_shift = lru_cache(maxsize=256)(epoch_shift)


@dataclass(frozen=True)
class Shape:
    """The settings that decide the rows, and that a resume must keep."""

    seed: int
    seq_len: int
    packing: str
    shuffle: bool

    def order(self, size: int, numbers: Array, *key: int | str) -> Array:
        return _permutation(size, self.seed, *key)(numbers) if self.shuffle else numbers


class Served(NamedTuple):
    row: Row
    source: Source  # what the row's pieces refer to
    epoch: int


class Cursor(NamedTuple):
    """A lane's place in one source."""

    epoch: int = 0
    turn: int = 0  # which of the lane's chunks in that epoch
    row: int = 0


class RowReader(ABC):
    remote = False  # if so, many rows are read at once
    chunked = False  # if so, batches carry their rows' locations

    def __init__(self, name: str, shape: Shape) -> None:
        self.name, self.shape = name, shape

    @abstractmethod
    def size(self) -> int:
        """Rows in an epoch."""

    @abstractmethod
    def tally(self) -> tuple[int, Tally]:
        """Some rows, all if that is cheap, and their tally."""


class NumberedRows(RowReader):
    """The source's row number k, counted over endless epochs, can be read at once."""

    @abstractmethod
    def places(self, epoch: int, numbers: Array) -> Array:
        """Where the rows at these numbers in an epoch are; `read` takes each."""

    @abstractmethod
    def read(self, epoch: int, place: int) -> Served: ...


def longer_than(source: Source, length: int) -> int:
    """How many of a source's documents have more tokens than this."""
    return int(np.count_nonzero(np.diff(source.joined_edges) > length))


class TokenRows(NumberedRows):
    def __init__(self, name: str, shape: Shape, source: Source | Rows) -> None:
        super().__init__(name, shape)
        self._rows = (
            source
            if isinstance(source, Rows)
            else pack(source, shape.packing, seq_len=shape.seq_len)
        )
        self.remote = self._rows.source.source_traits.remote
        if self._rows.seq_len != shape.seq_len:
            raise UsageError(
                f"{name!r} is packed for seq_len {self._rows.seq_len}, not {shape.seq_len}."
            )
        if not len(self._rows):
            raise UsageError(
                f"the source {name!r} has {self._rows.source.joined_size()} tokens, too few "
                f"for one row of {shape.seq_len} + 1. Use a shorter seq_len, more data, or "
                'packing="pad".'
            )

    def size(self) -> int:
        return len(self._rows)

    def tally(self) -> tuple[int, Tally]:
        return len(self._rows), self._rows.tally

    def cut_notice(self) -> str | None:
        """For conversations, whose later turns make little sense without the first."""
        source, length = self._rows.source, self.shape.seq_len
        if not source.source_traits.masked:
            return None
        if isinstance(self._rows, Concat):
            most = f"{min(len(self._rows), len(source)):,} of {len(source):,}"
            return f'packing="concat" cuts up to {most} conversations; "best-fit" cuts fewer'
        if count := longer_than(source, length):
            return (
                f"{count:,} of {len(source):,} conversations are longer than a row and are cut; "
                f"max_length={length} leaves them out"
            )
        return None

    def row_after(self, taken: int, seq_len: int) -> int:
        """The row to go on from, after `taken` rows of another length."""
        size = len(type(self._rows)(self._rows.source, seq_len))
        epoch, done = divmod(taken, max(size, 1))
        if isinstance(self._rows, Pad):
            return taken
        if isinstance(self._rows, Concat) and not self.shape.shuffle:
            return epoch * self.size() + min(-(-done * seq_len // self.shape.seq_len), self.size())
        if done:
            log.warning(
                "%s: rows of another length hold other tokens, so it starts a new epoch, and the "
                "%.1f%% of it that this epoch had read will come again",
                *(self.name, 100 * done / size),
            )
        return (epoch + bool(done)) * self.size()

    def places(self, epoch: int, numbers: Array) -> Array:
        return self.shape.order(len(self._rows), numbers, self.name, epoch)

    def read(self, epoch: int, place: int) -> Served:
        return Served(self._rows.read(place, self._shift_in(epoch)), self._rows.source, epoch)

    def _shift_in(self, epoch: int) -> int:
        return _shift((self.shape.seed, self.name, epoch)) if self.shape.shuffle else 0

    def numbers_holding(self, path: str | None, document: int, epoch: int) -> list[int]:
        """The rows with a piece of a document, counted over endless epochs."""
        source, size = self._rows.source, self.size()
        number = source.number_from_origin(path, document)
        if number is None or not source.length_of(number):
            return []
        rows = self._rows.holding(number, self._shift_in(epoch))
        if self.shape.shuffle:
            rows = _permutation(size, self.shape.seed, self.name, epoch).inverse(rows).tolist()
        return [epoch * size + row for row in rows]


class _Chunk:
    """One chunk's rows in one epoch's order."""

    def __init__(self, rows: Rows, shape: Shape, key: Key, epoch: int) -> None:
        self.rows, self._epoch = rows, epoch
        self._order = shape.order(len(rows), np.arange(len(rows)), "rows", *key)

    def serve(self, row: int) -> Served:
        return Served(self.rows.read(int(self._order[row])), self.rows.source, self._epoch)


class _ChunkRows(RowReader):
    chunked = True

    def __init__(self, name: str, shape: Shape, source: Chunked, lanes: int) -> None:
        super().__init__(name, shape)
        if source.source_traits.prepacked and shape.packing != "concat":
            raise UsageError(f'{name!r} has no document boundaries. Use packing="concat".')
        self._source, self._lanes, self._count = source, lanes, source.chunks(lanes)
        self._held: dict[int, tuple[tuple[int, int], _Chunk]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_held": {}}

    def _load(self, chunk: int, epoch: int, soon: list[int]) -> _Chunk:
        shape, key = self.shape, (self.name, epoch, chunk)

        def order(count: int) -> Array:
            return shape.order(count, np.arange(count), "documents", *key)

        source = self._source.load(chunk, self._count, shape.seq_len, order, soon)
        if shape.packing == "concat":
            return _Chunk(Concat(source, shape.seq_len, padded=True), shape, key, epoch)
        return _Chunk(pack(source, shape.packing, seq_len=shape.seq_len), shape, key, epoch)

    def _measure(self, chunks: list[int]) -> list[tuple[int, Tally]]:
        loaded = (self._load(n, 0, chunks[at : at + 64]).rows for at, n in enumerate(chunks))
        return [(len(rows), rows.tally) for rows in loaded]

    @property
    @abstractmethod
    def _measured(self) -> list[tuple[int, Tally]]: ...

    def size(self) -> int:
        return max(self.tally()[0] * self._count // len(self._measured), 1)

    def tally(self) -> tuple[int, Tally]:
        rows, tallies = zip(*self._measured, strict=True)
        return sum(rows), Tally(*map(sum, zip(*tallies, strict=True)))

    def _nothing(self) -> UsageError:
        return UsageError(f"the source {self.name!r} gives no row. Check key= and min_length=.")


class LaneRows(_ChunkRows):
    """In each epoch the chunks are permuted and dealt to the lanes, and each lane reads its own."""

    @cached_property
    def _measured(self) -> list[tuple[int, Tally]]:
        return self._measure(sorted({self._count * n // 8 for n in range(8)}))

    def _slots(self, lane: int, epoch: int) -> range:
        # Turning the deal each epoch keeps an empty or extra chunk from staying with one lane.
        return range((lane + epoch) % self._lanes, self._count, self._lanes)

    def _chunk_at(self, lane: int, cursor: Cursor) -> int:
        slot = np.array([self._slots(lane, cursor.epoch)[cursor.turn]])
        return int(self.shape.order(self._count, slot, "chunks", self.name, cursor.epoch)[0])

    def _following(self, lane: int, cursor: Cursor) -> Cursor:
        last = cursor.turn + 1 == len(self._slots(lane, cursor.epoch))
        return Cursor(cursor.epoch + 1) if last else Cursor(cursor.epoch, cursor.turn + 1)

    def _upcoming(self, cursors: Mapping[int, Cursor]) -> list[int]:
        """The next chunk that each lane will load."""
        return [
            self._chunk_at(lane, self._following(lane, at) if self._holds(lane, at) else at)
            for lane, at in cursors.items()
        ]

    def _holds(self, lane: int, cursor: Cursor) -> bool:
        return lane in self._held and self._held[lane][0] == cursor[:2]

    def take(self, lane: int, cursors: dict[int, Cursor]) -> Served:
        """The lane's next row. Moves its cursor; those of the other lanes guide reading ahead."""
        at, empty = cursors[lane], set()
        while True:
            if not self._holds(lane, at):
                self._held.pop(lane, None)
                soon = self._upcoming(cursors) if self._source.reads_ahead else []
                self._held[lane] = at[:2], self._load(self._chunk_at(lane, at), at.epoch, soon)
            chunk = self._held[lane][1]
            if at.row < len(chunk.rows):
                cursors[lane] = Cursor(at.epoch, at.turn, at.row + 1)
                return chunk.serve(at.row)
            if not len(chunk.rows):
                empty.add(self._chunk_at(lane, at))
                if len(empty) == self._count:
                    raise self._nothing()
            at = self._following(lane, at)

    def epochs(self, cursors: Mapping[int, Cursor]) -> float:
        """The mean over these lanes; a chunk's rows are estimated."""
        rows = self.size() / self._count
        each = [
            at.epoch + (at.turn + min(at.row / rows, 1)) / len(self._slots(lane, at.epoch))
            for lane, at in cursors.items()
        ]
        return sum(each) / len(each)


class CountedRows(_ChunkRows, NumberedRows):
    """For a finite pass. Ranks can agree on its length only by each counting all the rows first."""

    _layout: tuple[int, list[int], list[int]] = -1, [], []  # an epoch, its chunks, their first rows

    @cached_property
    def _measured(self) -> list[tuple[int, Tally]]:
        found = self._measure(list(range(self._count)))
        if not any(rows for rows, _ in found):
            raise self._nothing()
        return found

    def places(self, epoch: int, numbers: Array) -> Array:
        return numbers

    def read(self, epoch: int, place: int) -> Served:
        if self._layout[0] != epoch:
            chunks = self.shape.order(
                self._count, np.arange(self._count), "chunks", self.name, epoch
            )
            firsts = list(accumulate((self._measured[n][0] for n in chunks.tolist()), initial=0))
            self._layout = epoch, chunks.tolist(), firsts
        _, order, firsts = self._layout
        turn = bisect_right(firsts, place) - 1
        if 0 not in self._held or self._held[0][0] != (epoch, turn):
            self._held[0] = (epoch, turn), self._load(order[turn], epoch, order[turn : turn + 64])
        return self._held[0][1].serve(place - firsts[turn])
