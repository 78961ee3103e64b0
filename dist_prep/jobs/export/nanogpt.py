"""nanoGPT: `train.bin` and `val.bin`, each a bare run of 16-bit ids with an EOD after each text."""

import os
import pickle
from collections.abc import Iterator

from dist_prep.arrays import Array
from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Tick
from dist_prep.columns.marks import Marks
from dist_prep.errors import UsageError
from dist_prep.jobs.export.trainer import Trainer
from dist_prep.storage.files import write_file, write_stream

_GPT2_VOCABULARY = 50257  # which the trainer assumes, unless meta.pkl says otherwise
_LEAST_VALIDATION = 1 << 16  # tokens, if that is under a tenth


class Nanogpt(Trainer):
    holds_validation = True

    def marks(self) -> Marks:
        return Marks(self.request.stored.before, self._eod())

    def check(self, comm: Communicator) -> None:
        if self.stream.dtype.itemsize > 2:
            raise UsageError(
                f"nanoGPT reads 16-bit ids, and the tokenizer has {self.request.vocab_size:,}. "
                "Use --format llmc, or the loader."
            )
        if (self.request.shards or 1) > 1:
            raise UsageError("nanoGPT reads one training file. Drop --shards.")

    def token_cuts(self) -> list[int]:
        size = self.stream.size
        validation = min(max(size // 2000, _LEAST_VALIDATION), -(-size // 10))
        return [0, size] if self.request.role else [0, size - validation, size]

    def _side(self, number: int) -> str:
        return self.request.role or ("train", "valid")[number]

    def _name(self, number: int) -> str:
        return "train.bin" if self._side(number) == "train" else "val.bin"

    def splits(self) -> dict[str, str]:
        return {self._name(n): self._side(n) for n in range(len(self.cuts) - 1)}

    def write(self, folder: str, number: int, tick: Tick) -> tuple[int, int]:
        write_stream(os.path.join(folder, self._name(number)), self._tokens(number, tick))
        return 0, self._span(number)

    def finish(self, folder: str, sizes: Array) -> None:
        if self.request.vocab_size != _GPT2_VOCABULARY and self.request.role != "valid":
            meta = pickle.dumps({"vocab_size": self.request.vocab_size}, protocol=4)
            write_file(os.path.join(folder, "meta.pkl"), meta)

    def notes(self, sizes: Array) -> Iterator[str]:
        if self.request.role is None:
            yield f"val.bin has the last {sizes[1, 1]:,} tokens"
        if self.request.vocab_size != _GPT2_VOCABULARY:
            yield "meta.pkl gives train.py the vocabulary's size; sample.py needs your tokenizer"
