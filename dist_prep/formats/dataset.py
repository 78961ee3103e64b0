"""A dataset: one Megatron pair, or the pairs that a manifest lists, read as one."""

import operator
import os
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import SupportsIndex, overload

import numpy as np

from dist_prep.arrays import Array, DType
from dist_prep.errors import DistPrepError, damaged
from dist_prep.formats import origins
from dist_prep.formats.documents import Documents, Extent
from dist_prep.formats.manifest import read_manifest, read_run
from dist_prep.formats.megatron import Pair
from dist_prep.formats.ragged import slabs
from dist_prep.storage import store
from dist_prep.storage.open_files import OpenFiles, changed_while_read, stamp_of
from dist_prep.storage.paths import StrPath, absolute

SLAB_DOCUMENTS, SLAB_TOKENS = 1 << 15, 1 << 19  # read at a time


def as_prefix(path: StrPath) -> str:
    """A prefix, given as itself or as one of its files."""
    path = os.fspath(path)
    stem, extension = os.path.splitext(path)
    whole = store.find(path + ".idx") or store.find(path + ".json")
    return stem if extension in (".bin", ".idx", ".json") and not whole else path


def overlaps(bounds: list[int], start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Split a range over items with edges `bounds`: (item, start in it, stop in it)."""
    item = bisect_right(bounds, start) - 1
    while start < stop:
        end = min(stop, bounds[item + 1])
        if start < end:
            yield item, start - bounds[item], end - bounds[item]
        start, item = end, item + 1


def position(index: SupportsIndex, count: int, noun: str) -> int:
    """A Python index as a number in `range(count)`."""
    number = operator.index(index)
    if not -count <= number < count:
        raise IndexError(f"{noun} {number} is out of range: there are {count}")
    return number % count


def narrowed(name: str, tokens: Array, dtype: DType) -> Array:
    """`tokens` as `dtype`, which must hold every one."""
    if len(tokens) and not np.can_cast(tokens.dtype, dtype):
        for value in (int(tokens.min()), int(tokens.max())):
            if not 0 <= value <= min(np.iinfo(dtype).max, 2**31 - 1):
                raise DistPrepError(
                    f"{name}: holds the id {value}, which the output's {dtype.name} tokens cannot "
                    "hold. Run `dist-prep verify`."
                )
    return tokens.astype(dtype, copy=False)


class Dataset:
    def __init__(self, path: StrPath) -> None:
        self.prefix = prefix = absolute(as_prefix(path))
        self._files = OpenFiles()
        self.manifest = manifest = read_manifest(prefix)
        first = prefix + (manifest.shards[0].suffix if manifest else "")
        if not store.find(first + ".idx"):
            advice = "Give the prefix that was passed to -o."
            if store.is_folder(prefix + ".work"):
                advice = "Its job has not finished: run the same command again."
            raise DistPrepError(f"{path}: no dataset here: {first}.idx is missing. {advice}")
        if manifest:
            self.dtype: DType = manifest.token_type
            self.shards = {prefix + shard.suffix: shard.size for shard in manifest.shards}
        else:
            pair = Pair(prefix)
            self.dtype, self.shards = pair.dtype, {prefix: pair.size}
        self._names = list(self.shards)
        self._stamps: dict[int, str] = {}
        self.starts = list(accumulate(self.shards.values(), Extent.plus, initial=Extent()))
        self.size = self.starts[-1]
        self.document_edges = [start.documents for start in self.starts]
        self.token_edges = [start.tokens for start in self.starts]

    def pair(self, shard: int) -> Pair:
        return self._files.get(shard, self._open_pair)

    def _open_pair(self, shard: int) -> Pair:
        name = self._names[shard]
        pair = Pair(name)
        stamp = stamp_of(pair.index, pair.bin)
        if self._stamps.setdefault(shard, stamp) != stamp:
            raise changed_while_read(name)
        if (pair.size, pair.dtype) != (self.shards[name], self.dtype):
            raise damaged(
                name + ".idx",
                f"it holds {pair.size.documents} documents and {pair.size.tokens} "
                f"{pair.dtype.name} tokens, but {self.prefix}.json says otherwise; "
                "are they from different runs?",
            )
        return pair

    def stamps(self) -> list[str]:
        """Open every shard. From now on, one that changes is refused."""
        for shard in range(len(self.shards)):
            self.pair(shard)
        return [self._stamps[shard] for shard in range(len(self.shards))]

    def check_counts(self) -> None:
        if counts := self.manifest and self.manifest.counts:
            placed = self.size.documents + counts.elsewhere + sum(counts.skipped.values())
            if counts.records != placed:
                raise damaged(self.prefix + ".json", "its counts of records do not add up")

    def span(self, document: int) -> tuple[int, int]:
        """Where a document starts and stops, in tokens."""
        shard = bisect_right(self.document_edges, document) - 1
        start, stop = self.pair(shard).span(document - self.document_edges[shard])
        return start + self.token_edges[shard], stop + self.token_edges[shard]

    def pieces(self, start: int, stop: int) -> list[tuple[int, int, int]]:
        """The documents that a range of tokens touches, each with a start and stop in it."""
        return [
            (self.document_edges[shard] + document, low, high)
            for shard, a, b in overlaps(self.token_edges, start, stop)
            for document, low, high in self.pair(shard).pieces(a, b)
        ]

    def tokens_at(self, places: Array) -> Array:
        """The tokens at some rising places."""
        found, cuts = np.empty(len(places), self.dtype), np.searchsorted(places, self.token_edges)
        for shard in np.flatnonzero(np.diff(cuts)).tolist():
            pair, some = self.pair(shard), slice(cuts[shard], cuts[shard + 1])
            tokens = np.frombuffer(pair.bin.mapped(), self.dtype, pair.size.tokens)
            found[some] = tokens[places[some] - self.token_edges[shard]]
        return found

    def tokens(self, start: int, stop: int) -> Array:
        parts = [self.pair(n).tokens(a, b) for n, a, b in overlaps(self.token_edges, start, stop)]
        return parts[0] if len(parts) == 1 else np.concatenate([np.zeros(0, self.dtype), *parts])

    def bounds(self, start: int, stop: int) -> Array:
        """The edges of one or more documents, in tokens."""
        parts = [
            self.pair(shard).bounds(a, b) + self.token_edges[shard]
            for shard, a, b in overlaps(self.document_edges, start, stop)
        ]
        return np.concatenate([parts[0], *(part[1:] for part in parts[1:])])

    def document(self, number: int) -> Array:
        return self.tokens(*self.span(number))

    def regions(self) -> list[origins.Region]:
        return origins.regions(self.prefix, self.shards, self.dtype)

    def document_at(self, token: int) -> int:
        shard = bisect_right(self.token_edges, token) - 1
        return self.document_edges[shard] + self.pair(shard).document_at(
            token - self.token_edges[shard]
        )

    def extent_at(self, document: int) -> Extent:
        """All that comes before a document."""
        for shard, inside, _ in overlaps(
            self.document_edges, document, min(document + 1, self.size.documents)
        ):
            sequence = int(self.pair(shard).sequence_bounds(inside, inside)[0])
            token = int(self.pair(shard).token_bounds(sequence, sequence)[0])
            return self.starts[shard].plus(Extent(inside, sequence, token))
        return self.size

    def batches(self, start: int, stop: int) -> Iterator[Documents]:
        for shard, low, high in overlaps(self.document_edges, start, stop):
            pair = self.pair(shard)
            for first in range(low, high, SLAB_DOCUMENTS):
                sequences = pair.sequence_bounds(first, min(first + SLAB_DOCUMENTS, high))
                tokens = pair.token_bounds(int(sequences[0]), int(sequences[-1]))
                sequences, number = sequences - sequences[0], self.document_edges[shard] + first
                found = self.origins_of(number, number + len(sequences) - 1)
                for a, b in slabs(tokens[sequences], SLAB_TOKENS):
                    bounds = tokens[sequences[a] : sequences[b] + 1]
                    columns = {
                        "sequences": np.diff(sequences[a : b + 1]),
                        "lengths": np.diff(bounds).astype("<i4"),
                        "tokens": pair.tokens(int(bounds[0]), int(bounds[-1])),
                    }
                    yield Documents(
                        columns | {name: found[name][a:b] for name in ("input", "line")}
                    )

    def _open_origins(self, _: object) -> origins.Origins | None:
        path = self.prefix + ".src"
        if not self.manifest or not store.find(path):
            return None
        blocks = self.regions()[-1].blocks.stop
        return origins.Origins(path, self.size.documents, blocks, len(self.manifest.inputs))

    def origins(self) -> origins.Origins | None:
        """None for a pair with no manifest or no `.src`. Such a pair counts as its own input."""
        return self._files.get("origins", self._open_origins)

    def origins_of(self, start: int, stop: int) -> Array:
        if stored := self.origins():
            return stored.read(start, stop)
        found = np.zeros(stop - start, origins.ORIGIN)
        found["line"] = np.arange(start, stop) + 1
        return found

    def input_names(self) -> list[str]:
        if self.manifest and self.origins():
            return [item.name for item in self.manifest.inputs]
        return [os.path.basename(self.prefix) + ".bin"]

    def input_paths(self, data_root: str | None) -> list[str]:
        """Each input's path: under `data_root`, or else where its run found it."""
        names = self.input_names()
        roots = [os.path.dirname(self.prefix)]
        if self.origins():
            try:
                roots = [
                    str(root or "")
                    for root, count in read_run(self.prefix)["roots"]
                    for _ in range(count)
                ]
            except (KeyError, TypeError, ValueError):
                roots = []
        if data_root or len(roots) != len(names):
            roots = [data_root or ""] * len(names)
        encoded = (os.fsdecode(name.encode("utf-8", "surrogateescape")) for name in names)
        return [os.path.join(root, name) for root, name in zip(roots, encoded, strict=True)]


class TokenDataset:
    """The documents of a dataset that `encode` wrote, or of any Megatron pair.

        >>> documents = TokenDataset("out/web")
        >>> documents[7]
        array([ 415, 2936, 9060,    2], dtype=uint16)

    It can be pickled, and used from forked or spawned workers.
    """

    def __init__(self, prefix: StrPath) -> None:
        self._dataset = Dataset(prefix)
        self._dataset.pair(0)

    @property
    def dtype(self) -> DType:
        return self._dataset.dtype

    @property
    def num_tokens(self) -> int:
        return self._dataset.size.tokens

    def __len__(self) -> int:
        return self._dataset.size.documents

    @overload
    def __getitem__(self, index: SupportsIndex) -> Array: ...
    @overload
    def __getitem__(self, index: slice) -> list[Array]: ...
    def __getitem__(self, index: SupportsIndex | slice) -> Array | list[Array]:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        return self._dataset.document(position(index, len(self), "document"))

    def __iter__(self) -> Iterator[Array]:
        return (self[number] for number in range(len(self)))
