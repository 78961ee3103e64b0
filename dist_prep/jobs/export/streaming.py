"""litdata and Mosaic's MDS: rows of tokens, written by those libraries, under one index.json."""

import json
import os
import shutil
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from dist_prep.arrays import Array, DType
from dist_prep.cluster.phase import Tick
from dist_prep.columns.marks import Marks
from dist_prep.errors import require
from dist_prep.jobs.export.trainer import Request, Trainer
from dist_prep.storage import store
from dist_prep.storage.files import File, write_file

_FILE_TOKENS = 1 << 24  # 64 MiB, which both libraries advise


class _Streaming(Trainer):
    """The library writes each file in a folder of its own, and their indexes are then joined."""

    listing = "index.json"
    entries: str  # the index's list of files
    extra = 0  # tokens in a row, beyond the sequence length

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.row, self._library = request.seq_len + self.extra, self.library()

    @abstractmethod
    def library(self) -> Any: ...

    @abstractmethod
    def write_rows(self, folder: str, rows: Iterator[Array]) -> str:
        """As one file. Returns the name of its index."""

    @abstractmethod
    def rename(self, entry: dict[str, Any], number: int) -> tuple[str, str]:
        """Change the file's name in its entry. Returns the old name and the new."""

    def marks(self) -> Marks:
        return Marks(self.request.stored.before, self._eod())

    def dtype(self) -> DType:
        return np.dtype("<i4")  # torch has few operations on unsigned types

    def token_cuts(self) -> list[int]:
        rows = self._even(0, -(-self.stream.size // self.row), _FILE_TOKENS // self.row + 1, "rows")
        return [row * self.row for row in rows]

    def write(self, folder: str, number: int, tick: Tick) -> tuple[int, int]:
        os.mkdir(own := os.path.join(folder, str(number)))
        tokens = np.concatenate(list(self._tokens(number, tick, self._eod()[0])))
        name = self.write_rows(own, iter(tokens.reshape(-1, self.row)))
        self.listed[number] = index = json.loads(store.read(os.path.join(own, name)))
        (entry,) = index[self.entries]
        old, new = self.rename(entry, number)
        with File(os.path.join(own, old)) as file:
            file.sync()
        os.rename(file.path, os.path.join(folder, new))
        shutil.rmtree(own)
        return 0, self._span(number)

    def finish(self, folder: str, sizes: Array) -> None:
        entries = [self.listed[number][self.entries][0] for number in range(len(sizes))]
        index = json.dumps(self.listed[0] | {self.entries: entries}, sort_keys=True)
        write_file(os.path.join(folder, "index.json"), index.encode())

    def notes(self, sizes: Array) -> Iterator[str]:
        fill = self.cuts[-1] - self.stream.size
        yield f"rows have {self.row:,} tokens; the last is filled with {fill:,} EOD tokens"


class Litdata(_Streaming):
    entries, extra = "chunks", 1

    def library(self) -> Any:
        return require("litdata.streaming.writer", "litdata", "--format litdata")

    def write_rows(self, folder: str, rows: Iterator[Array]) -> str:
        import torch
        from litdata.streaming import TokensLoader

        writer = self._library.BinaryWriter(folder, chunk_bytes=1 << 31, item_loader=TokensLoader())
        for number, row in enumerate(rows):
            writer.add_item(number, torch.from_numpy(row))
        writer.done()
        return f"{writer.rank}.index.json"

    def rename(self, entry: dict[str, Any], number: int) -> tuple[str, str]:
        old, entry["filename"] = entry["filename"], f"chunk-0-{number}.bin"
        return old, entry["filename"]

    def notes(self, sizes: Array) -> Iterator[str]:
        yield from super().notes(sizes)
        yield f"read it with item_loader=TokensLoader(block_size={self.row})"


class Mds(_Streaming):
    entries = "shards"

    def library(self) -> Any:
        return require("streaming", "mds", "--format mds", "mosaicml-streaming")

    def write_rows(self, folder: str, rows: Iterator[Array]) -> str:
        columns = {"tokens": "ndarray:int32"}
        with self._library.MDSWriter(out=folder, columns=columns, size_limit=None) as writer:
            for row in rows:
                writer.write({"tokens": row})
        return "index.json"

    def rename(self, entry: dict[str, Any], number: int) -> tuple[str, str]:
        data = entry["raw_data"]
        old, data["basename"] = data["basename"], f"shard.{number:05d}.mds"
        return old, data["basename"]
