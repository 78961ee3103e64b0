"""Sources over files of tokens that can be read at any place. They hold no open file themselves."""

import mmap
import os
from bisect import bisect_right
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from dist_prep.cluster.comm import Array
from dist_prep.cluster.files import File
from dist_prep.errors import FormatError, InputError, damaged
from dist_prep.formats import arrow_shard, lit
from dist_prep.formats.dataset import Dataset
from dist_prep.formats.jsonl_index import sample_hash
from dist_prep.formats.manifest import Shard, TokenizerFacts
from dist_prep.formats.megatron import Pair
from dist_prep.loader.source import Piece, Sliced, Source, digest, end_tokens

_SLAB = 1 << 20


def _stamp(*paths: str) -> str:
    return digest(*((path, (s := os.stat(path)).st_size, s.st_mtime_ns) for path in paths))


def _sample(*paths: str) -> str:
    return digest(*((size := (file := File(path)).size, sample_hash(file, size)) for path in paths))


@lru_cache(maxsize=128)
def _opened(reader: Callable[[str], Any], name: str, paths: tuple[str, ...], stamp: str) -> Any:
    """A process keeps only so many files open, however many its sources have."""
    handle = reader(name)
    if _stamp(*paths) != stamp:
        raise InputError(f"{name}: changed while it was being read. Restore it, and resume.")
    return handle


class _FileSource(Sliced):
    def __init__(self, reader: Callable[[str], Any], name: str, *paths: str) -> None:
        self._stamp = _stamp(*paths)
        self._name, self._paths, self._key = name, paths, (reader, name, paths, self._stamp)

    def fingerprint(self) -> str:
        return _sample(*self._paths)

    def _origin(self, document: int) -> tuple[str | None, int]:
        return self._name, document


class _MappedPair(Pair):
    """Maps `.idx`. Its arrays are not aligned, so NumPy would copy them whole for every search."""

    def __init__(self, prefix: str) -> None:
        super().__init__(prefix)
        view = memoryview(mmap.mmap(self.index.fd, 0, access=mmap.ACCESS_READ))
        self.lengths = view[self.places[0] : self.places[1]].cast("i")
        self.pointers = view[self.places[1] : self.places[2]].cast("q")
        self.firsts = view[self.places[2] : self.places[3]].cast("q")

    def edge(self, document: int) -> int:
        sequence = self.firsts[document]
        if sequence == self.size.sequences:
            return self.size.tokens
        if 0 <= sequence < self.size.sequences:
            # The index says everything twice, so a damaged pointer shows at no great cost.
            width, pointer = self.dtype.itemsize, self.pointers[sequence]
            after = sequence and self.pointers[sequence - 1] + self.lengths[sequence - 1] * width
            if 0 <= pointer == after <= self.size.tokens * width:
                return pointer // width
        raise self.out_of_order(document)

    def out_of_order(self, document: int) -> FormatError:
        return damaged(self.index.path, f"the entry of document {document} is out of order")


class PairSource(_FileSource):
    """One Megatron pair. `concat` and `pad` need no scan of it, and no memory per document."""

    def __init__(self, dataset: Dataset, shard: int) -> None:
        prefix = list(dataset.shards)[shard]
        super().__init__(_MappedPair, prefix, prefix + ".idx", prefix + ".bin")
        self._size, manifest = dataset.pair(shard).size, dataset.manifest
        self._home = dataset.prefix, dataset.document_edges[shard]
        self._tokenizer: TokenizerFacts | None = manifest.tokenizer if manifest else None
        self._marks_known = bool(manifest and manifest.marks_known)
        self._shard: Shard | None = manifest.shards[shard] if manifest else None

    @property
    def _pair(self) -> _MappedPair:
        pair: _MappedPair = _opened(*self._key)
        return pair

    def __len__(self) -> int:
        return self._size.documents

    def lengths(self) -> Array:
        slabs = (
            self._pair.bounds(at, min(at + _SLAB, len(self))) for at in range(0, len(self), _SLAB)
        )
        return np.concatenate([np.zeros(0, np.int64), *map(np.diff, slabs)])

    def read(self, document: int, start: int, stop: int) -> Array:
        pair = self._pair
        base = pair.edge(document)
        return pair.tokens(base + start, base + stop)

    def fingerprint(self) -> str:
        if self._shard:
            return digest(self._shard.bin_checksum, self._shard.idx_checksum)
        return super().fingerprint()

    def _tokens(self) -> int:
        return self._size.tokens

    def _length(self, document: int) -> int:
        pair = self._pair
        if (length := pair.edge(document + 1) - pair.edge(document)) < 0:
            raise pair.out_of_order(document)
        return length

    def _stretch(self, start: int, stop: int) -> tuple[Array, list[Piece]]:
        pair, pieces = self._pair, []
        sequence = bisect_right(pair.pointers, start * pair.dtype.itemsize) - 1
        document = bisect_right(pair.firsts, sequence) - 1
        if (low := pair.edge(max(document, 0))) > start or document < 0:
            raise pair.out_of_order(max(document, 0))
        while low < stop:
            high = pair.edge(document + 1) if document < len(self) else -1
            if high < low:
                raise pair.out_of_order(document)
            if high > low:
                pieces.append((document, max(start - low, 0), min(stop, high) - low))
            document, low = document + 1, high
        return pair.tokens(start, stop), pieces

    def _ends(self) -> tuple[Array, Array]:
        tokens = np.memmap(self._pair.bin.path, self._pair.dtype, "r", shape=self._size.tokens)
        return end_tokens(tokens, self._edges)

    def _origin(self, document: int) -> tuple[str | None, int]:
        return self._home[0], self._home[1] + document


def dataset_parts(prefix: str) -> list[Source]:
    dataset = Dataset(prefix)
    return [PairSource(dataset, shard) for shard in range(len(dataset.shards))]


class LitChunk(_FileSource):
    _prepacked = True

    def __init__(self, path: str) -> None:
        super().__init__(lit.Chunk, path, path)

    def __len__(self) -> int:
        return 1

    def lengths(self) -> list[int]:
        return [_opened(*self._key).size]

    def read(self, document: int, start: int, stop: int) -> Array:
        chunk: lit.Chunk = _opened(*self._key)
        return chunk.tokens(start, stop)


class ArrowShard(_FileSource):
    def __init__(self, path: str) -> None:
        super().__init__(arrow_shard.Shard, path, path)
        self._count = len(self._shard)

    @property
    def _shard(self) -> arrow_shard.Shard:
        shard: arrow_shard.Shard = _opened(*self._key)
        return shard

    def __len__(self) -> int:
        return self._count

    def lengths(self) -> list[int]:
        shard = self._shard
        return [len(shard.document(number)) for number in range(len(shard))]

    def read(self, document: int, start: int, stop: int) -> Array:
        return self._shard.document(document)[start:stop].copy()
