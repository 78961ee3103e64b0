"""A dataset: one Megatron pair, or the pairs that a manifest lists, read as one."""

import operator
import os
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from typing import Any, SupportsIndex, overload

import numpy as np

from dist_prep.cluster.comm import Array
from dist_prep.cluster.paths import StrPath, absolute
from dist_prep.errors import DistPrepError, damaged
from dist_prep.formats import origins
from dist_prep.formats.documents import FACTS, Documents, Extent
from dist_prep.formats.manifest import read_manifest
from dist_prep.formats.megatron import DType, Pair
from dist_prep.formats.ragged import slabs

_OPEN_PAIRS = 64
SLAB_DOCUMENTS, SLAB_TOKENS = 1 << 15, 1 << 19  # read at a time


def as_prefix(path: StrPath) -> str:
    """A prefix, given as itself or as one of its files."""
    path = os.fspath(path)
    stem, extension = os.path.splitext(path)
    whole = os.path.exists(path + ".idx") or os.path.exists(path + ".json")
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
        self._pairs: dict[int, Pair] = {}
        self.manifest = manifest = read_manifest(prefix)
        first = prefix + (manifest.shards[0].suffix if manifest else "")
        if not os.path.exists(first + ".idx"):
            advice = "Give the prefix that was passed to -o."
            if os.path.isdir(prefix + ".work"):
                advice = "Its job has not finished: run the same command again."
            raise DistPrepError(f"{path}: no dataset here: {first}.idx is missing. {advice}")
        if manifest:
            self.dtype: DType = manifest.token_type
            self.shards = {prefix + shard.suffix: shard.size for shard in manifest.shards}
        else:
            pair = Pair(prefix)
            self.dtype, self.shards = pair.dtype, {prefix: pair.size}
        self._names = list(self.shards)
        self.starts = list(accumulate(self.shards.values(), Extent.plus, initial=Extent()))
        self.size = self.starts[-1]
        self.document_edges = [start.documents for start in self.starts]
        self.token_edges = [start.tokens for start in self.starts]

    def __getstate__(self) -> dict[str, Any]:
        return {name: v for name, v in vars(self).items() if name != "_origins"} | {"_pairs": {}}

    def pair(self, shard: int) -> Pair:
        if (pair := self._pairs.get(shard)) is None:
            name = self._names[shard]
            pair = Pair(name)
            if (pair.size, pair.dtype) != (self.shards[name], self.dtype):
                raise damaged(
                    name + ".idx",
                    f"it holds {pair.size.documents} documents and {pair.size.tokens} "
                    f"{pair.dtype.name} tokens, but {self.prefix}.json says otherwise; "
                    "are they from different runs?",
                )
            if len(self._pairs) >= _OPEN_PAIRS:
                self._pairs = {}
            self._pairs[shard] = pair
        return pair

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
        return self.tokens(*self.bounds(number, number + 1).tolist())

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
                sequences, facts = sequences - sequences[0], np.zeros(len(sequences) - 1, FACTS)
                number = self.document_edges[shard] + first
                found = self.origins_of(number, number + len(facts))
                facts["sequences"], facts["input"], facts["line"] = (
                    np.diff(sequences),
                    found["input"],
                    found["line"],
                )
                for a, b in slabs(tokens[sequences], SLAB_TOKENS):
                    bounds = tokens[sequences[a] : sequences[b] + 1]
                    data = pair.tokens(int(bounds[0]), int(bounds[-1]))
                    yield Documents(facts[a:b], np.diff(bounds).astype("<i4"), data)

    @cached_property
    def _origins(self) -> origins.Origins | None:
        path = self.prefix + ".src"
        if not self.manifest or not os.path.exists(path):
            return None
        blocks = self.regions()[-1].blocks.stop
        return origins.Origins(path, self.size.documents, blocks, len(self.manifest.inputs))

    def origins(self) -> origins.Origins | None:
        """None for a pair with no manifest or no `.src`. Such a pair counts as its own input."""
        return self._origins

    def origins_of(self, start: int, stop: int) -> Array:
        if self._origins:
            return self._origins.read(start, stop)
        found = np.zeros(stop - start, origins.ORIGIN)
        found["line"] = np.arange(start, stop) + 1
        return found

    def input_names(self) -> list[str]:
        if self.manifest and self._origins:
            return [item.name for item in self.manifest.inputs]
        return [os.path.basename(self.prefix) + ".bin"]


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
