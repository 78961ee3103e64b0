"""llm.c and modded-nanogpt: EOT in front, and a first file that validates."""

import os
from collections.abc import Iterator
from itertools import chain

from dist_prep.arrays import Array
from dist_prep.cluster.phase import Tick
from dist_prep.formats import flat
from dist_prep.jobs.export.trainer import Trainer
from dist_prep.recipe.marks import Marks
from dist_prep.storage.files import write_stream

_NANOGPT_VALIDATION = 10_485_760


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
        needs = {
            "two training files (pass --shards 2)": len(sizes) > 2,
            f"{_NANOGPT_VALIDATION:,} validation tokens": sizes[0, 1] > _NANOGPT_VALIDATION,
            "GPT-2's ids": (self.request.vocab_size, self.request.eod) == (50257, 50256),
        }
        if lacking := [need for need, met in needs.items() if not met]:
            yield f"modded-nanogpt cannot train on this: it needs {', and '.join(lacking)}"
        if self.stream.dtype.itemsize > 2:
            yield "the ids need 32 bits, which llm.c's C loader and modded-nanogpt do not read"
