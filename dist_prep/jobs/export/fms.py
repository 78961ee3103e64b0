"""IBM fms-fsdp: Arrow shards of bare documents, and their counts."""

import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from dist_prep.arrays import Array, DType
from dist_prep.cluster.phase import Tick
from dist_prep.columns.marks import Marks
from dist_prep.columns.ragged import edges
from dist_prep.formats import arrow_shard
from dist_prep.jobs.export.trainer import DocumentTrainer, Request


class Arrow(DocumentTrainer):
    listing = "meta/combined_counts.csv"

    def __init__(self, request: Request) -> None:
        # The trainer reads its counts as text, so even a quoted CR would come back as a newline.
        super().__init__(replace(request, name=request.name.replace("\r", "_")))

    def marks(self) -> Marks:
        return Marks()  # the trainer adds its own

    def dtype(self) -> DType:
        return np.dtype("<u4")

    def _name(self, number: int) -> str:
        return f"{self.request.name}/{self.request.name}_{number:05d}.arrow"

    def write(self, folder: str, number: int, tick: Tick) -> tuple[int, int]:
        os.makedirs(os.path.join(folder, self.request.name), exist_ok=True)
        spans = self._documents(number, tick)
        each = (
            tokens[a:b] for lengths, tokens in spans for a, b in pairwise(edges(lengths).tolist())
        )
        return arrow_shard.write(os.path.join(folder, self._name(number)), each)

    def finish(self, folder: str, sizes: Array) -> None:
        arrow_shard.write_counts(
            folder, {self._name(n): size for n, size in enumerate(sizes.tolist())}
        )

    def notes(self, sizes: Array) -> Iterator[str]:
        yield f"the dataset is named {self.request.name!r}; no tail, and nothing is left out"
