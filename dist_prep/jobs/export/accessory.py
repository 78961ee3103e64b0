"""LLaMA2-Accessory: pickled rows, of which the last file validates."""

import os
from collections.abc import Iterator

from dist_prep.arrays import Array
from dist_prep.cluster.phase import Tick
from dist_prep.formats import accessory
from dist_prep.jobs.export.trainer import Trainer
from dist_prep.recipe.marks import Marks
from dist_prep.storage.files import write_stream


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
