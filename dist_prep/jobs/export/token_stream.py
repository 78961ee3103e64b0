"""A dataset as another trainer wants it: with its separators moved, and in its token type."""

from collections.abc import Iterator
from itertools import compress
from typing import Any

import numpy as np

from dist_prep.arrays import Array, DType
from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase, Tick
from dist_prep.columns.marks import Marks
from dist_prep.columns.ragged import edges
from dist_prep.datasets.dataset import DOCUMENTS_AT_ONCE, TOKENS_AT_ONCE, Dataset, narrowed
from dist_prep.errors import DistPrepError


class TokenStream:
    """An empty document stays empty. The constructor is collective."""

    def __init__(
        self, comm: Communicator, dataset: Dataset, stored: Marks, wanted: Marks, dtype: DType
    ) -> None:
        self.dataset, self.dtype, self._stored, self._wanted = dataset, dtype, stored, wanted
        self.count = dataset.size.documents
        self._growth = len(wanted) - len(stored)
        self.size = dataset.size.tokens
        if self._growth:
            totals = np.zeros(-(-self.count // DOCUMENTS_AT_ONCE), np.int64)
            with Phase(comm, "plan") as phase:
                for span in comm.share(len(totals)):
                    totals[span] = self._span_lengths(span).sum()
                    phase.tick()
            self._span_edges = edges(comm.reduce(totals))
            self.size = int(self._span_edges[-1])

    def _grown(self, bounds: Array) -> Array:
        lengths = np.diff(bounds)
        return np.where(lengths > 0, lengths + self._growth, 0)

    def _span_lengths(self, span: int) -> Array:
        start = span * DOCUMENTS_AT_ONCE
        return self._grown(self.dataset.bounds(start, min(start + DOCUMENTS_AT_ONCE, self.count)))

    def document_at(self, token: int) -> tuple[int, int]:
        """The document that holds a token, and where that document starts."""
        if not self._growth:
            document = self.dataset.document_at(token)
            return document, self.dataset.extent_at(document).tokens
        span = int(np.searchsorted(self._span_edges, token, "right")) - 1
        bounds = edges(self._span_lengths(span)) + self._span_edges[span]
        inside = int(np.searchsorted(bounds, token, "right")) - 1
        return span * DOCUMENTS_AT_ONCE + inside, int(bounds[inside])

    def lengths(self, start: int, stop: int) -> Iterator[tuple[int, Array]]:
        """(first document, lengths), a span at a time."""
        for first in range(start, stop, DOCUMENTS_AT_ONCE):
            yield (
                first,
                self._grown(self.dataset.bounds(first, min(first + DOCUMENTS_AT_ONCE, stop))),
            )

    def fields(self, start: int, stop: int) -> Iterator[dict[str, Any]]:
        """The kept fields of the documents that are not empty."""
        for first, end in self.dataset.in_spans(range(start, stop)):
            lengths = np.diff(self.dataset.bounds(first, end))
            yield from compress(self.dataset.fields(first, end), lengths.tolist())

    def _spans(self, start: int, stop: int) -> Iterator[Array]:
        """The edges of the documents that are not empty."""
        for first, end in self.dataset.in_spans(range(start, stop)):
            yield np.unique(self.dataset.bounds(first, end))

    def masks(self, start: int, stop: int) -> Iterator[Array]:
        """A byte for each token of `documents`, for a trainer that changes only their ends.

        A new EOD is trained on if the last token is, but not after an assistant's end of turn.
        """
        options = self.dataset.manifest and self.dataset.manifest.made_with
        in_turns = bool(options and options.chat and options.train_on != "all")
        for bounds in self._spans(start, stop):
            mask = self.dataset.mask(int(bounds[0]), int(bounds[-1])).view(np.uint8)
            if self._stored != self._wanted:
                ends = bounds - bounds[0]
                # An EOD that is added after a conversation's last turn is not trained on.
                last = mask[ends[1:] - 1] if self._stored.after or not in_turns else 0
                stops = ends[1:] - len(self._stored.after)
                mask = Marks((), (0,)).around(mask, ends[:-1], stops, np.uint8)
                mask[self._grown(bounds).cumsum() - 1] = last
            yield mask

    def documents(self, start: int, stop: int, tick: Tick) -> Iterator[tuple[Array, Array]]:
        """(lengths, tokens) of the documents that are not empty, a span at a time."""
        for bounds in self._spans(start, stop):
            tokens = self.dataset.tokens(int(bounds[0]), int(bounds[-1]))
            tokens = narrowed(self.dataset.prefix, tokens, self.dtype)
            if self._stored != self._wanted:
                tokens = self._moved(tokens, bounds - bounds[0])
            lengths = self._grown(bounds)
            yield lengths[lengths > 0], tokens
            tick(tokens.nbytes)

    def _moved(self, tokens: Array, bounds: Array) -> Array:
        starts, stops = self._stored.bodies(bounds, tokens.take)
        if (np.diff(bounds) - (stops - starts) != len(self._stored)).any():
            marks = ", ".join(map(str, self._stored.before + self._stored.after))
            raise DistPrepError(
                f"{self.dataset.prefix}: some documents have the ids {marks} at their ends and "
                "some do not. Check --eod-id, and run `dist-prep verify`."
            )
        return self._wanted.around(tokens, starts, stops, self.dtype)

    def tokens(self, start: int, stop: int, tick: Tick, fill: int = 0) -> Iterator[Array]:
        """A range of the joined documents; past their end comes `fill`."""
        end = min(stop, self.size)
        if self._stored == self._wanted:
            for at in range(start, end, TOKENS_AT_ONCE):
                tokens = self.dataset.tokens(at, min(at + TOKENS_AT_ONCE, end))
                yield narrowed(self.dataset.prefix, tokens, self.dtype)
                tick(len(tokens) * self.dtype.itemsize)
        elif start < end:
            (first, at), last = self.document_at(start), self.document_at(end - 1)[0]
            for _, tokens in self.documents(first, last + 1, tick):
                yield tokens[max(start - at, 0) : end - at]
                at += len(tokens)
        for at in range(max(start, end), stop, TOKENS_AT_ONCE):
            yield np.full(min(TOKENS_AT_ONCE, stop - at), fill, self.dtype)
