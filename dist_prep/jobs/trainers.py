"""Each trainer's conventions: separators, token type, files, and what its reader leaves out."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np

from dist_prep.cluster.comm import Array
from dist_prep.cluster.files import write_file, write_stream
from dist_prep.cluster.phase import Tick
from dist_prep.errors import UsageError
from dist_prep.formats import accessory, arrow_shard, flat, lit
from dist_prep.formats.megatron import NARROW_VOCAB, DType
from dist_prep.formats.ragged import edges
from dist_prep.jobs.restyle import Marks, Restyled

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


class Trainer(ABC):
    """Its files are the ranges between `cuts`: of tokens, or with `by_document` of documents."""

    by_document = False
    NAMES: str  # a pattern for all that it writes, below the folder; NAME is the dataset's
    stream: Restyled
    cuts: list[int]

    def __init__(self, request: Request) -> None:
        self.request = request

    def marks(self) -> Marks:
        stored = self.request.stored
        return stored if self.request.eod is None else Marks(stored.before, self._eod())

    def dtype(self) -> DType:
        return np.dtype("<u2" if self.request.vocab_size <= 1 << 16 else "<u4")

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


class Lit(Trainer):
    NAMES = r"NAME_\d{10}\.bin"

    def dtype(self) -> DType:
        return np.dtype("<u2" if self.request.vocab_size < NARROW_VOCAB else "<i4")

    def token_cuts(self) -> list[int]:
        block = self.request.seq_len + 1
        rows = -(-self.stream.size // block)
        files = self._files(rows, lit.ROWS, "rows")
        self._fill = self.request.eod or 0
        return [n * -(-rows // files) * block for n in range(files + 1)]

    def write(self, folder: str, number: int, tick: Tick) -> tuple[int, int]:
        header = lit.header(self.stream.dtype, self._span(number))
        path = lit.chunk_path(os.path.join(folder, self.request.name), number)
        write_stream(path, chain([header], self._tokens(number, tick, self._fill)))
        return 0, self._span(number)

    def notes(self, sizes: Array) -> Iterator[str]:
        fill = self.cuts[-1] - self.stream.size
        yield f"the tail is {fill:,} fill tokens (id {self._fill}), which the reader serves as data"
        yield self._dealing(len(sizes))
        yield "TinyLlama takes 8 files at a time: for it, --shards must be 8 x ranks x workers"


class Accessory(Trainer):
    NAMES = r"NAME_\d{5,}\.pkl|PretrainMetaPacked\.json"

    def marks(self) -> Marks:
        return Marks((), self._eod())

    def token_cuts(self) -> list[int]:
        rows, usual = (
            -(-self.stream.size // self.request.seq_len),
            (1 << 24) // self.request.seq_len + 1,
        )
        training = rows - min(usual, -(-rows // 100))
        return [
            row * self.request.seq_len for row in [*self._even(0, training, usual, "rows"), rows]
        ]

    def _name(self, number: int) -> str:
        return f"{self.request.name}_{number:05d}.pkl"

    def write(self, folder: str, number: int, tick: Tick) -> tuple[int, int]:
        parts = accessory.pickled(self._tokens(number, tick), self.request.seq_len)
        write_stream(os.path.join(folder, self._name(number)), parts)
        return 0, self._span(number)

    def finish(self, folder: str, sizes: Array) -> None:
        accessory.write_meta(folder, [self._name(number) for number in range(len(sizes))])

    def notes(self, sizes: Array) -> Iterator[str]:
        yield f"the tail is {self.cuts[-1] - self.stream.size:,} pad tokens (id 0) in the last row"
        rows = sizes[-1, 1] // self.request.seq_len
        yield f"the last file, {rows:,} rows, is the validation set and is never trained on"
        yield self._dealing(len(sizes) - 1)


class Llmc(Trainer):
    NAMES = r"NAME_(val|train)_\d{6}\.bin"

    def marks(self) -> Marks:
        return Marks(self._eod())

    def token_cuts(self) -> list[int]:
        validation = min(10**8, -(-self.stream.size // 100))
        return [0, *self._even(validation, self.stream.size, 10**8, "tokens")]

    def write(self, folder: str, number: int, tick: Tick) -> tuple[int, int]:
        name = f"{self.request.name}_{'train' if number else 'val'}_{number:06d}.bin"
        header = flat.llmc_header(self.stream.dtype, self._span(number))
        write_stream(os.path.join(folder, name), chain([header], self._tokens(number, tick)))
        return 0, self._span(number)

    def notes(self, sizes: Array) -> Iterator[str]:
        yield f"the first file, {sizes[0, 1]:,} tokens, is the validation set; there is no fill"
        yield "the reader leaves out less than one global batch at each file's end"
        if self.stream.dtype.itemsize > 2:
            yield "the ids need 32 bits, which llm.c's C loader and modded-nanogpt do not read"


class _ByDocument(Trainer):
    by_document = True

    def _documents(self, number: int, tick: Tick) -> Iterator[tuple[Array, Array]]:
        return self.stream.documents(self.cuts[number], self.cuts[number + 1], tick)

    def _write_tokens(self, path: str, number: int, tick: Tick) -> tuple[int, int]:
        size = write_stream(path, (tokens for _, tokens in self._documents(number, tick)))
        return 0, size // self.stream.dtype.itemsize

    def _bounds(self, number: int) -> Iterator[tuple[Array, Array, Array]]:
        """The numbers, starts and ends in its file of the documents that are not empty."""
        at = 0
        for first, lengths in self.stream.lengths(self.cuts[number], self.cuts[number + 1]):
            bounds, kept = edges(lengths) + at, np.flatnonzero(lengths)
            yield kept + first, bounds[kept], bounds[kept + 1]
            at = int(bounds[-1])


class Arrow(_ByDocument):
    NAMES = r"NAME/NAME_\d{5,}\.arrow|meta/combined_counts\.csv"

    def marks(self) -> Marks:
        return Marks()  # the trainer adds its own

    def dtype(self) -> DType:
        return np.dtype("<u4")

    def _name(self, number: int) -> str:
        return f"{self.request.name}/{self.request.name}_{number:05d}.arrow"

    def write(self, folder: str, number: int, tick: Tick) -> tuple[int, int]:
        os.makedirs(os.path.join(folder, self.request.name), exist_ok=True)
        slabs = self._documents(number, tick)
        each = (
            tokens[a:b] for lengths, tokens in slabs for a, b in pairwise(edges(lengths).tolist())
        )
        return arrow_shard.write(os.path.join(folder, self._name(number)), each)

    def finish(self, folder: str, sizes: Array) -> None:
        arrow_shard.write_counts(
            folder, {self._name(n): size for n, size in enumerate(sizes.tolist())}
        )

    def notes(self, sizes: Array) -> Iterator[str]:
        yield f"the dataset is named {self.request.name!r}; no tail, and nothing is left out"


class Nanotron(_ByDocument):
    NAMES = r"(\d+_)?NAME\.ds(\.index|\.metadata)?"

    def marks(self) -> Marks:
        if self.request.tokenizer is None or "|" in self.request.tokenizer:
            raise UsageError(
                "nanotron loads the tokenizer by name. Pass --tokenizer FOLDER|HUB_ID."
            )
        return super().marks()

    def _metadata(self, path: str, tokens: int) -> None:
        text = flat.datatrove_metadata(self.request.tokenizer or "", self.stream.dtype, tokens)
        write_file(path + ".metadata", text)

    def write(self, folder: str, number: int, tick: Tick) -> tuple[int, int]:
        digits = max(3, len(str(len(self.cuts) - 2)))
        path = os.path.join(folder, f"{number:0{digits}d}_{self.request.name}.ds")
        size = self._write_tokens(path, number, tick)
        write_stream(path + ".index", (ends.astype("<u8") for _, _, ends in self._bounds(number)))
        self._metadata(path, size[1])
        return size

    def finish(self, folder: str, sizes: Array) -> None:
        self._metadata(os.path.join(folder, self.request.name + ".ds"), self.stream.size)

    def notes(self, sizes: Array) -> Iterator[str]:
        yield f"the tokenizer is named {self.request.tokenizer!r}; there is no fill"
        yield self._windows(sizes, self.request.seq_len + 1)


class Olmo(_ByDocument):
    NAMES = r"part-0-\d{5,}\.(npy|csv\.gz)"

    def marks(self) -> Marks:
        return Marks(self.request.stored.before, self._eod())  # it finds documents by their EOS

    def dtype(self) -> DType:
        return np.dtype("u1") if self.request.vocab_size <= 256 else super().dtype()

    def write(self, folder: str, number: int, tick: Tick) -> tuple[int, int]:
        stem, dataset = os.path.join(folder, f"part-0-{number:05d}"), self.stream.dataset

        def rows() -> Iterator[Array]:
            for numbers, starts, ends in self._bounds(number):
                if len(numbers):
                    first = int(numbers[0])
                    found = dataset.origins_of(first, int(numbers[-1]) + 1)[numbers - first]
                    columns = starts, ends, numbers, found["input"], found["line"].astype(np.int64)
                    yield np.stack(columns, axis=1)

        flat.write_olmo_sidecar(stem + ".csv.gz", dataset.input_names(), rows())
        return self._write_tokens(stem + ".npy", number, tick)

    def notes(self, sizes: Array) -> Iterator[str]:
        yield f"the files do not state their type: tell OLMo {self.stream.dtype.name}; no fill"
        yield self._windows(sizes, self.request.seq_len)


TRAINERS: dict[str, type[Trainer]] = {
    "lit": Lit,
    "accessory": Accessory,
    "arrow": Arrow,
    "nanotron": Nanotron,
    "llmc": Llmc,
    "olmo": Olmo,
}
