"""lit-gpt and TinyLlama: equal chunks of whole rows."""

import os
from collections.abc import Iterator
from itertools import chain

import numpy as np

from dist_prep.arrays import Array, DType
from dist_prep.cluster.phase import Tick
from dist_prep.formats import lit
from dist_prep.formats.megatron import NARROW_VOCAB
from dist_prep.jobs.export.trainer import Trainer
from dist_prep.storage.files import write_stream


class Lit(Trainer):
    def dtype(self) -> DType:
        return np.dtype("<u2" if self.request.vocab_size < NARROW_VOCAB else "<i4")

    def token_cuts(self) -> list[int]:
        block = self.request.seq_len + 1
        rows = -(-self.stream.size // block)
        files = self._files(rows, lit.ROWS, "rows")
        (self._fill,) = self._eod()
        return [n * -(-rows // files) * block for n in range(files + 1)]

    def write(self, folder: str, number: int, tick: Tick) -> tuple[int, int]:
        header = lit.header(self.stream.dtype, self._span(number))
        path = lit.chunk_path(os.path.join(folder, self.request.name), number)
        write_stream(path, chain([header], self._tokens(number, tick, self._fill)))
        return 0, self._span(number)

    def notes(self, sizes: Array) -> Iterator[str]:
        fill = self.cuts[-1] - self.stream.size
        yield f"the tail is {fill:,} fill tokens (id {self._fill}), which TinyLlama trains on"
        yield self._dealing(len(sizes))
        yield "TinyLlama takes 8 files at a time: for it, --shards must be 8 x ranks x workers"
        yield "LitGPT since February 2024 does not read this format: for it, use --format litdata"
