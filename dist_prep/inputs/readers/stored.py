"""Reading a shard of a dataset. A record is a document, with its kept fields and its text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import compress
from typing import Any, Self

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.phase import Tick
from dist_prep.columns.documents import Documents, Per, join_documents
from dist_prep.columns.texts import Texts
from dist_prep.inputs.batch import Batch, Place, Setting
from dist_prep.inputs.catalog import Input
from dist_prep.inputs.column import Column, to_column
from dist_prep.inputs.fields import column_of
from dist_prep.inputs.parents import Parent, Parents
from dist_prep.inputs.readers import NO_LIMIT, Reading

_TOKEN_COLUMNS = ("sequences", "lengths", "tokens", "mask", "hash", "sketch")


@dataclass(frozen=True)
class StoredBatch(Batch):
    documents: list[Documents]  # for each key
    kept: list[dict[str, Any]]  # each record's fields
    origins: Array  # each record's input, among those of `parents`
    parent: Parent
    parents: Parents

    def take(self, chosen: Array) -> Self:
        if chosen.all():
            return self
        taken = {name: getattr(self, name)[chosen] for name in ("records", "lines", "origins")}
        documents = [each.take(chosen) for each in self.documents]
        return replace(
            self, documents=documents, kept=list(compress(self.kept, chosen.tolist())), **taken
        )

    @property
    def _setting(self) -> Setting:
        return Setting({}, is_csv=False)

    @cached_property
    def texts(self) -> list[Texts]:
        assert self.parent.texts
        return list(map(self.parent.texts.of, self.documents))

    @property
    def sizes(self) -> Array:
        return np.diff(self.documents[0].bounds()[Per.TOKEN]) * self.documents[0]["tokens"].itemsize

    def paths(self) -> list[str]:
        return list(map(cache(self.parents.named_path), self.origins.tolist()))

    def opening(self) -> int:
        return 0

    def _own_values(self) -> list[Any]:
        by_record = zip(self.kept, *self.texts, strict=True)
        return [
            kept | dict(zip(self.parents.text_fields, texts, strict=True))
            for kept, *texts in by_record
        ]

    def _own_fields(self, keys: Sequence[str]) -> list[list[Any]]:
        names = self.parents.text_fields
        return [
            list(self.texts[names.index(key)])
            if key in names and self.parent.texts
            else column_of(self.kept, key)
            for key in keys
        ]

    def _own_columns(self, keys: Sequence[str]) -> list[Column]:
        names = self.parents.text_fields
        return [
            Column(self.texts[names.index(key)])
            if key in names
            else to_column(self._own_fields([key])[0], key)
            for key in keys
        ]


def only_tokens(documents: Documents) -> Documents:
    """With their mask and their fingerprints."""
    return Documents(
        {name: each for name, each in documents.columns.items() if name in _TOKEN_COLUMNS}
    )


class ShardReader:
    """Its pieces have about as many tokens each."""

    def __init__(self, item: Input, reading: Reading, limit: int = NO_LIMIT) -> None:
        assert reading.parents
        self.item, self._parents = item, reading.parents
        self._tokens_at_once = reading.batch_bytes // 2
        self._parent, documents = reading.parents.shards[item.path]
        self._documents, self._dataset = documents[:limit], self._parent.datasets[0]

    def _cut(self, piece: int, pieces: int) -> int:
        start, stop = self._documents.start, self._documents.stop
        if piece in (0, pieces):
            return stop if piece else start
        first, last = (self._dataset.extent_at(each).tokens for each in (start, stop))
        return max(self._dataset.document_at(first + (last - first) * piece // pieces), start)

    def piece(self, piece: int, pieces: int, step: int, tick: Tick) -> Iterator[Batch]:
        wanted = range(self._cut(piece, pieces), self._cut(piece + 1, pieces))
        first = self._documents.start
        for start, stop in self._dataset.in_spans(wanted, self._tokens_at_once):
            read = (
                each.batches(start, stop, self._parents.fingerprints, self._tokens_at_once)
                for each in self._parent.datasets
            )
            documents = [join_documents(list(each)) for each in read]
            records = np.arange(start, stop) - first
            yield StoredBatch(
                self.item,
                records,
                records + 1,
                documents[0]["tokens"].nbytes,
                list(map(only_tokens, documents)),
                self._dataset.fields(start, stop),
                documents[0]["input"] + self._parent.first_input,
                self._parent,
                self._parents,
                start=Place(wanted.start - first, wanted.start - first),
                end=Place(stop - first, stop - first),
            )

    def checksum(self, piece: int, pieces: int, step: int, tick: Tick) -> int:
        """A dataset has its own."""
        return 0

    def near(self, lines: Sequence[int], tick: Tick) -> Iterator[Batch]:
        return self.piece(0, 1, 0, tick)

    def count(self) -> Iterator[tuple[int, int]]:
        yield len(self._documents), self.item.stamp.size
