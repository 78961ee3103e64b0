"""llm.c and modded-nanogpt: EOT in front, and files for training and for validation."""

import os
from collections.abc import Iterator
from itertools import chain

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.phase import Tick
from dist_prep.columns.marks import Marks
from dist_prep.formats import flat
from dist_prep.jobs.export.trainer import Trainer
from dist_prep.storage.files import write_stream

_NANOGPT_VALIDATION = 10_485_760
_NANOGPT_ROW = 2048  # the longest that it cuts a document to
_NANOGPT_LEAST_MEAN = 384  # its largest batch of 49,152 tokens has room for 128 documents
_FILE_TOKENS = 10**8


class Llmc(Trainer):
    holds_validation = True

    def marks(self) -> Marks:
        return Marks(self._eod())

    def token_cuts(self) -> list[int]:
        size = self.stream.size
        if self.request.role:
            return self._even(0, size, _FILE_TOKENS, "tokens")
        validation = min(_FILE_TOKENS, -(-size // 100))
        return [0, *self._even(validation, size, _FILE_TOKENS, "tokens")]

    def _name(self, number: int) -> str:
        role = self.request.role
        if role == "valid" or (role is None and number == 0):
            return f"{self.request.name}_val_{number:06d}.bin"
        first = 1 if role == "train" else 0  # as llm.c's own script counts them
        return f"{self.request.name}_train_{first + number:06d}.bin"

    def splits(self) -> dict[str, str]:
        numbers, role = range(len(self.cuts) - 1), self.request.role
        return {self._name(n): role or ("valid" if n == 0 else "train") for n in numbers}

    def write(self, folder: str, number: int, tick: Tick) -> tuple[int, int]:
        name = self._name(number)
        header = flat.llmc_header(self.stream.dtype, self._span(number))
        write_stream(os.path.join(folder, name), chain([header], self._tokens(number, tick)))
        return 0, self._span(number)

    def _what_nanogpt_does(self) -> Iterator[str]:
        """From the lengths of the first documents."""
        _, lengths = next(self.stream.lengths(0, self.stream.count))
        used = np.minimum(lengths[lengths > 0], _NANOGPT_ROW)
        if lost := 1 - used.sum() / lengths.sum():
            yield (
                f"modded-nanogpt trains on at most the first {_NANOGPT_ROW:,} tokens of each "
                f"document, which leaves out {lost:.0%} of these tokens or more"
            )
        if used.mean() < _NANOGPT_LEAST_MEAN:
            yield (
                f"modded-nanogpt fails if a batch's documents have under {_NANOGPT_LEAST_MEAN} "
                f"tokens on average, and these have {used.mean():,.0f}"
            )

    def validation_notes(self) -> Iterator[str]:
        if self.stream.size <= _NANOGPT_VALIDATION:
            yield f"modded-nanogpt needs {_NANOGPT_VALIDATION:,} validation tokens"

    def notes(self, sizes: Array) -> Iterator[str]:
        needs = {"GPT-2's ids": (self.request.vocab_size, self.request.eod) == (50257, 50256)}
        if self.request.role is None:
            yield f"the first file, {sizes[0, 1]:,} tokens, is the validation set"
            needs = {
                "two training files (pass --shards 2)": len(sizes) > 2,
                f"{_NANOGPT_VALIDATION:,} validation tokens": sizes[0, 1] > _NANOGPT_VALIDATION,
            } | needs
        elif self.request.role == "train":
            needs = {"two training files (pass --shards 2)": len(sizes) > 1} | needs
        yield "llm.c leaves out less than one global batch at each file's end"
        yield from self._what_nanogpt_does()
        if lacking := [need for need, met in needs.items() if not met]:
            yield f"modded-nanogpt cannot train on this: it needs {', and '.join(lacking)}"
        if self.stream.dtype.itemsize > 2:
            yield "the ids need 32 bits, which llm.c's C loader and modded-nanogpt do not read"
