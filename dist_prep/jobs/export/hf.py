"""Hugging Face `datasets`: Parquet with a row for each document, as TRL's trainers take it."""

import os
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from dist_prep.arrays import Array, DType
from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Tick, on_root
from dist_prep.columns.ragged import edges
from dist_prep.datasets.dataset import Dataset
from dist_prep.datasets.group.opening import member_at, member_of
from dist_prep.errors import UsageError, require
from dist_prep.jobs.export.field_columns import field_columns, field_types, write_tables
from dist_prep.jobs.export.trainer import DocumentTrainer

_NOT_TRAINED = -100


class Hf(DocumentTrainer):
    carries_mask = True
    holds_validation = True

    def dtype(self) -> DType:
        return np.dtype("<i4")

    def check(self, comm: Communicator) -> None:
        require("pyarrow.parquet", "arrow", "--format hf")
        self._field_types = field_types(comm, on_root(comm, "plan", self._both_sides))
        if taken := self._field_types.keys() & {"input_ids", "labels"}:
            raise UsageError(
                f"the kept field {min(taken)} would be taken for the tokens. Encode with another "
                "--keep."
            )

    def _both_sides(self) -> list[Dataset]:
        """`load_dataset` needs the same columns in a dataset and in its holdout."""
        dataset = self.stream.dataset
        train = member_at(member_of(dataset).training_set)
        return [train.dataset, valid.dataset] if (valid := train.holdout()) else [dataset]

    def _name(self, number: int) -> str:
        split = "validation" if self.request.role == "valid" else "train"
        return f"data/{split}-{number:05d}-of-{len(self.cuts) - 1:05d}.parquet"

    def splits(self) -> dict[str, str]:
        return {self._name(n): self.request.role or "train" for n in range(len(self.cuts) - 1)}

    def _tables(self, number: int, tick: Tick) -> Iterator[Any]:
        import pyarrow as arrow

        masks = self.stream.masks(self.cuts[number], self.cuts[number + 1])
        fields = self.stream.fields(self.cuts[number], self.cuts[number + 1])
        for lengths, tokens in self._documents(number, tick):
            lists = {"input_ids": tokens}
            if self.stream.dataset.masked:
                lists["labels"] = np.where(next(masks), tokens, _NOT_TRAINED).astype(tokens.dtype)
            bounds = edges(lengths).astype(np.int32)
            columns = {n: arrow.ListArray.from_arrays(bounds, each) for n, each in lists.items()}
            rows = list(islice(fields, len(lengths))) if self._field_types else []
            yield arrow.table(columns | field_columns(rows, self._field_types))

    def write(self, folder: str, number: int, tick: Tick) -> tuple[int, int]:
        os.makedirs(os.path.join(folder, "data"), exist_ok=True)
        write_tables(os.path.join(folder, self._name(number)), self._tables(number, tick))
        lengths = [each for _, each in self.stream.lengths(*self.cuts[number : number + 2])]
        return sum(map(np.count_nonzero, lengths)), int(sum(map(np.sum, lengths)))

    def notes(self, sizes: Array) -> Iterator[str]:
        yield "open the folder with `load_dataset`"
        yield "SFTTrainer cuts rows at its max_length, 1,024 by default: pass max_length=None"
