"""Sources whose rows cannot be addressed, and which are read a chunk at a time in lanes."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from dist_prep.cluster.comm import Array, OneProcess
from dist_prep.encoders.base import TokenizerFiles
from dist_prep.encoders.encoder import Encoder, Policy, TextError
from dist_prep.errors import InputError, UsageError
from dist_prep.formats import accessory
from dist_prep.formats.dataset import overlaps
from dist_prep.formats.manifest import TokenizerFacts
from dist_prep.formats.ragged import edges, gather
from dist_prep.inputs.batch import MAX_RECORD, Batch, Text
from dist_prep.inputs.catalog import Catalog, Kind
from dist_prep.inputs.indexing import ensure_indexes, open_index
from dist_prep.inputs.plain import PlainReader
from dist_prep.inputs.table import TableReader
from dist_prep.loader.edited import Edits
from dist_prep.loader.source import Flat, Source, digest

CHUNK_BYTES = 1 << 20  # a saved cursor depends on this
Order = Callable[[int], Array]  # from a count of documents to their order


@lru_cache(maxsize=2)
def _encoder(files: TokenizerFiles, policy: Policy, process: int) -> Encoder:
    return Encoder(files, policy)


def shared_encoder(files: TokenizerFiles, policy: Policy) -> Encoder:
    """One for all of a process's sources. A fork makes its own, since threads do not survive it."""
    return _encoder(files, policy, os.getpid())


class Chunked(ABC):
    _tokenizer: TokenizerFacts | None = None
    _prepacked = False
    reads_ahead = False  # whether `load` has a use for `soon`

    @abstractmethod
    def fingerprint(self) -> str: ...

    @abstractmethod
    def chunks(self, lanes: int) -> int:
        """How many chunks it is cut into: at least `lanes`."""

    @abstractmethod
    def load(
        self, chunk: int, chunks: int, seq_len: int, order: Order, soon: Sequence[int]
    ) -> Source:
        """One chunk's documents. `soon` are chunks that will be wanted next."""


class RawText(Chunked):
    """JSONL, Parquet and Arrow text. The files are joined, and cut into even runs of records."""

    def __init__(
        self,
        catalog: Catalog,
        encoder: Encoder,
        edits: Edits,
        *,
        key: str,
        on_error: str,
        index_dir: str | None,
    ) -> None:
        self._catalog, self._edits, self._key, self._on_error = catalog, edits, key, on_error
        self._index_dir, self._tokenizer = index_dir, encoder.facts
        self._recipe = encoder.files, encoder.policy
        self._ahead: dict[tuple[int, int], list[Batch]] = {}
        ensure_indexes(OneProcess(), catalog, index_dir)
        sizes = catalog.sizes.copy()
        for item in catalog:
            if item.kind.is_stream:
                raise InputError(
                    f"{item.path}: is {item.kind.name.lower()}, which cannot be read from the "
                    "middle. Unpack it, or run `dist-prep encode` first."
                )
            if item.kind.is_table:
                catalog.records[item.number] = TableReader(item, [key], MAX_RECORD).rows
        self.reads_ahead = Kind.PARQUET in catalog.kinds
        # Parquet is packed about threefold.
        self._bytes = edges(
            sizes * np.where(catalog.kinds == Kind.PARQUET, 3, 1) * (catalog.records > 0)
        )
        self._firsts: list[int] = edges(catalog.records).tolist()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_ahead": {}}

    def fingerprint(self) -> str:
        files = self._catalog.sizes.tolist(), self._catalog.samples.tolist(), self._firsts
        return digest(
            *files, self._key, self._recipe[1].special_tokens, *vars(self._edits).values()
        )

    def chunks(self, lanes: int) -> int:
        if (records := self._firsts[-1]) < lanes:
            raise UsageError(
                f"{self._catalog.root}: has {records} records for {lanes} lanes, which would "
                "repeat each other. Pass fewer lanes (a multiple of the world size), or run "
                "`dist-prep encode` first."
            )
        return lanes * min(-(-int(self._bytes[-1]) // (lanes * CHUNK_BYTES)), records // lanes)

    def _cut(self, chunk: int, chunks: int) -> int:
        """A chunk's first record."""
        if self._bytes[-1] <= chunks * CHUNK_BYTES // 8 or chunk == chunks:
            return self._firsts[-1] * chunk // chunks  # small: by count, so that none is empty
        offset = int(self._bytes[-1]) * chunk // chunks
        file = int(np.searchsorted(self._bytes, offset, "right")) - 1
        low, high = int(self._bytes[file]), int(self._bytes[file + 1])
        return self._firsts[file] + int(self._catalog.records[file]) * (offset - low) // (
            high - low
        )

    def _spans(self, chunk: int, chunks: int) -> list[tuple[int, int, int]]:
        return list(overlaps(self._firsts, self._cut(chunk, chunks), self._cut(chunk + 1, chunks)))

    def _batches(self, chunk: int, chunks: int, soon: Sequence[int]) -> list[Batch]:
        found: list[Batch] = []
        self._ahead = {at: held for at, held in self._ahead.items() if at[0] in (chunk, *soon)}
        for file, start, stop in self._spans(chunk, chunks):
            item = self._catalog[file]
            if item.kind is Kind.JSONL:
                index = open_index(item, self._index_dir)
                found += PlainReader(item, index, MAX_RECORD).records(start, stop)
                continue
            if (chunk, file) not in self._ahead:
                # Reaching a row means decoding its row group up to there, so one pass over a
                # large group also collects what the other lanes will want from it.
                reader = TableReader(item, [self._key], MAX_RECORD)
                group = reader.group_of(start)
                for other in sorted({chunk, *(soon if len(group) > 4 * (stop - start) else ())}):
                    for same, a, b in self._spans(other, chunks):
                        if same == file and a in group and (other, file) not in self._ahead:
                            self._ahead[other, file] = list(reader.records(a, b))
            found += self._ahead.pop((chunk, file))
        return found

    def load(
        self, chunk: int, chunks: int, seq_len: int, order: Order, soon: Sequence[int]
    ) -> Source:
        texts: list[Text] = []
        origins: list[tuple[str, int]] = []
        for batch in self._batches(chunk, chunks, soon):
            (column,), lines = batch.columns([self._key]), batch.lines.tolist()
            for at, fault in column.faults.items() if self._on_error == "fail" else ():
                raise InputError(as_keywords(fault.message(batch.input.path, lines[at])))
            texts += column.texts
            origins += [(batch.input.path, line) for line in lines]
        encoder = shared_encoder(*self._recipe)
        try:
            dtype = np.dtype(np.uint16 if encoder.facts.vocab_size <= 1 << 16 else np.int32)
            counts, lengths, tokens = encoder.documents(texts, dtype)
        except TextError as error:
            raise InputError("{}:{}: {}".format(*origins[error.at], error)) from None
        bounds, chosen = edges(lengths)[edges(counts)], order(len(texts))
        sizes = np.diff(bounds)[chosen]
        flat = Flat(
            gather(tokens, bounds[chosen], sizes), sizes, [origins[n] for n in chosen.tolist()]
        )
        return self._edits.apply(flat)


def as_keywords(message: str) -> str:
    return message.replace("--on-error skip", 'on_error="skip"').replace("Pass --key ", "Pass key=")


@lru_cache(maxsize=1)
def _unpickled(path: str, mtime_ns: int) -> Array:
    return accessory.read_tokens(path)


class Pickles(Chunked):
    """The files are joined and cut evenly by bytes, into chunks of about one file or less."""

    _prepacked = True

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._bytes: list[int] = edges(np.maximum(catalog.sizes, 1)).tolist()

    def fingerprint(self) -> str:
        return digest(self._catalog.sizes.tolist(), self._catalog.samples.tolist())

    def chunks(self, lanes: int) -> int:
        return lanes * -(-len(self._catalog) // lanes)

    def load(
        self, chunk: int, chunks: int, seq_len: int, order: Order, soon: Sequence[int]
    ) -> Source:
        parts, origins = [np.zeros(0, np.uint16)], []
        span = (self._bytes[-1] * n // chunks for n in (chunk, chunk + 1))
        for file, low, high in overlaps(self._bytes, *span):
            item, size = self._catalog[file], self._bytes[file + 1] - self._bytes[file]
            item.check_unchanged()
            tokens = _unpickled(item.path, item.stamp.mtime_ns)
            rows = -(-len(tokens) // seq_len)  # cut between rows, so that little is padded
            start, stop = rows * low // size * seq_len, rows * high // size * seq_len
            parts.append(tokens[start : stop + (stop > start or len(parts) > 1)])  # and a label
            origins.append((item.path, 0))
        source = Flat(np.concatenate(parts), np.array(list(map(len, parts[1:]))), origins)
        source._prepacked = True
        return source
