"""OLMo: raw tokens, and each document's place and origin."""

import os
from collections.abc import Iterator

import numpy as np

from dist_prep.arrays import Array, DType
from dist_prep.cluster.phase import Tick
from dist_prep.formats import flat
from dist_prep.jobs.export.trainer import DocumentTrainer
from dist_prep.recipe.marks import Marks


class Olmo(DocumentTrainer):
    NAMES = r"part-0-\d{5,}\.(npy|csv\.gz|mask)"
    carries_mask = True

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
        self._write_mask(stem + ".mask", number)
        return self._write_tokens(stem + ".npy", number, tick)

    def notes(self, sizes: Array) -> Iterator[str]:
        yield f"the files do not state their type: tell OLMo {self.stream.dtype.name}; no fill"
        if self.stream.dataset.masked:
            yield "give OLMo the .mask files as label_mask_paths, or it trains on every token"
        yield self._windows(sizes, self.request.seq_len)
