"""What a trainer's conventions settle: separators, token type, files, and what is left out."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from dist_prep.arrays import Array, DType
from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Tick
from dist_prep.columns.marks import Marks
from dist_prep.columns.ragged import edges
from dist_prep.errors import UsageError
from dist_prep.jobs.export.token_stream import TokenStream
from dist_prep.storage.files import write_stream

FILE_TOKENS = 1 << 27


@dataclass(frozen=True)
class Request:
    name: str
    seq_len: int
    shards: int | None
    vocab_size: int
    stored: Marks
    eod: int | None
    tokenizer: str | None
    # Its side of a holdout. With none, a format that needs a validation file cuts one from it.
    role: Literal["train", "valid"] | None = None


class Trainer(ABC):
    """Its files are the ranges between `cuts`: of tokens, or with `by_document` of documents."""

    by_document = False
    carries_mask = False
    listing: str | None = None  # the file that its reader opens first, if there is one
    holds_validation = False  # whether the validation set lies in the training set's folder
    stream: TokenStream
    cuts: list[int]

    def __init__(self, request: Request) -> None:
        self.request = request
        self.listed: dict[int, Any] = {}  # what `write` keeps for `finish`, by file

    def marks(self) -> Marks:
        stored = self.request.stored
        return stored if self.request.eod is None else Marks(stored.before, self._eod())

    def dtype(self) -> DType:
        return np.dtype("<u2" if self.request.vocab_size <= 1 << 16 else "<u4")

    def check(self, comm: Communicator) -> None:  # noqa: B027
        """Refuse a stream that the trainer would read wrongly. Collective."""

    def token_cuts(self) -> list[int]:
        """For files of whole documents, the cuts then move to the documents' edges."""
        return self._even(0, self.stream.size, FILE_TOKENS, "tokens")

    @abstractmethod
    def write(self, folder: str, number: int, tick: Tick) -> tuple[int, int]:
        """Write one file. Returns its documents, where they are counted, and its tokens."""

    def finish(self, folder: str, sizes: Array) -> None:  # noqa: B027
        """Write what lists the files, given what `write` returned for each."""

    @abstractmethod
    def notes(self, sizes: Array) -> Iterator[str]:
        """The tail, and what the trainer's reader would leave out."""

    def validation_notes(self) -> Iterator[str]:
        """What is to be said of a holdout that is exported with its dataset."""
        return iter(())

    def splits(self) -> dict[str, str]:
        """The split of its files, by patterns for their names, as far as that is known."""
        return {"*": self.request.role} if self.request.role else {}

    def padding(self) -> dict[str, int]:
        """By file, the tokens at its end that cannot be told from data, and are not data."""
        return {}

    def _eod(self) -> tuple[int]:
        if self.request.eod is None:
            raise UsageError("this format needs an EOD, and the dataset names none. Pass --eod-id.")
        return (self.request.eod,)

    def _files(self, units: int, usual: int, noun: str) -> int:
        multiple = self.request.shards or 1
        if units < multiple:
            raise UsageError(
                f"the dataset gives {units:,} training {noun}, too few for {multiple:,} file(s). "
                "Lower --shards or --seq-len."
            )
        return multiple * -(-units // (multiple * usual))

    def _even(self, start: int, stop: int, usual: int, noun: str) -> list[int]:
        files = self._files(stop - start, usual, noun)
        return [start + (stop - start) * n // files for n in range(files + 1)]

    def _tokens(self, number: int, tick: Tick, fill: int = 0) -> Iterator[Array]:
        return self.stream.tokens(self.cuts[number], self.cuts[number + 1], tick, fill)

    def _span(self, number: int) -> int:
        return self.cuts[number + 1] - self.cuts[number]

    def _dealing(self, files: int) -> str:
        if self.request.shards:
            return f"{self.request.shards:,} readers (ranks x workers) leave out no file"
        return (
            f"R readers (ranks x workers) leave out the last {files:,} mod R files, so "
            f"{files % 8:,} for R = 8; pass --shards R to leave out none"
        )

    def _windows(self, sizes: Array, window: int) -> str:
        lost = int((sizes[:, 1] % window).sum())
        return f"reading windows of {window:,} leaves out {lost:,} tokens at the files' ends"


class DocumentTrainer(Trainer):
    by_document = True

    def _documents(self, number: int, tick: Tick) -> Iterator[tuple[Array, Array]]:
        return self.stream.documents(self.cuts[number], self.cuts[number + 1], tick)

    def _write_tokens(self, path: str, number: int, tick: Tick) -> tuple[int, int]:
        size = write_stream(path, (tokens for _, tokens in self._documents(number, tick)))
        return 0, size // self.stream.dtype.itemsize

    def _write_mask(self, path: str, number: int) -> None:
        if self.stream.dataset.masked:
            write_stream(path, self.stream.masks(self.cuts[number], self.cuts[number + 1]))

    def _bounds(self, number: int) -> Iterator[tuple[Array, Array, Array]]:
        """The numbers, starts and ends in its file of the documents that are not empty."""
        at = 0
        for first, lengths in self.stream.lengths(self.cuts[number], self.cuts[number + 1]):
            bounds, kept = edges(lengths) + at, np.flatnonzero(lengths)
            yield kept + first, bounds[kept], bounds[kept + 1]
            at = int(bounds[-1])
