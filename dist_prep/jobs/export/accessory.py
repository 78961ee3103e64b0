"""LLaMA2-Accessory: files of pickled rows. The trainer takes the last file for validation."""

import os
from collections.abc import Iterator

from dist_prep.arrays import Array
from dist_prep.cluster.phase import Tick
from dist_prep.columns.marks import Marks
from dist_prep.datasets.group import names
from dist_prep.formats import accessory
from dist_prep.jobs.export.trainer import Trainer
from dist_prep.storage.files import write_stream


class Accessory(Trainer):
    listing = "PretrainMetaPacked.json"
    holds_validation = True

    def marks(self) -> Marks:
        return Marks((), self._eod())

    def token_cuts(self) -> list[int]:
        length = self.request.seq_len
        rows, usual = -(-self.stream.size // length), (1 << 24) // length + 1
        if self.request.role == "valid":
            cuts = [0, rows]
        elif self.request.role == "train":
            cuts = self._even(0, rows, usual, "rows")
        else:
            training = rows - min(usual, -(-rows // 100))
            cuts = [*self._even(0, training, usual, "rows"), rows]
        return [row * length for row in cuts]

    @property
    def _holdout_name(self) -> str:
        return names.held_out(self.request.name) + ".pkl"

    def _name(self, number: int) -> str:
        if self.request.role == "valid":
            return self._holdout_name
        return f"{self.request.name}_{number:05d}.pkl"

    def splits(self) -> dict[str, str]:
        numbers, role = range(len(self.cuts) - 1), self.request.role
        return {self._name(n): role or ("valid" if n == numbers[-1] else "train") for n in numbers}

    def write(self, folder: str, number: int, tick: Tick) -> tuple[int, int]:
        parts = accessory.pickled(self._tokens(number, tick), self.request.seq_len)
        write_stream(os.path.join(folder, self._name(number)), parts)
        return 0, self._span(number)

    def finish(self, folder: str, sizes: Array) -> None:
        names = [self._name(number) for number in range(len(sizes))]
        if self.request.role == "train":
            names.append(self._holdout_name)
        accessory.write_meta(folder, names)

    def padding(self) -> dict[str, int]:
        return {self._name(len(self.cuts) - 2): self.cuts[-1] - self.stream.size}

    def notes(self, sizes: Array) -> Iterator[str]:
        yield f"the tail is {self.cuts[-1] - self.stream.size:,} pad tokens (id 0) in the last row"
        if self.request.role is None:
            rows = sizes[-1, 1] // self.request.seq_len
            yield f"the last file, {rows:,} rows, is the validation set and is never trained on"
            yield self._dealing(len(sizes) - 1)
        elif self.request.role == "train":
            yield self._dealing(len(sizes))
