"""OLMo: raw tokens, and each document's place and origin."""

import os
import re
import shlex
from collections.abc import Iterator
from functools import partial

import numpy as np

from dist_prep.arrays import Array, DType
from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase, Tick, on_root
from dist_prep.columns.marks import Marks
from dist_prep.columns.ragged import steps
from dist_prep.datasets.dataset import TOKENS_AT_ONCE, Dataset
from dist_prep.encoders.load import open_tokenizer
from dist_prep.errors import DistPrepError
from dist_prep.formats import flat
from dist_prep.jobs.export.trainer import DocumentTrainer
from dist_prep.recipe.recorded import tokenizer_files

# No tokenizer has more ids. Tokens from `PackedDatasetBuilder` may come with no count of them.
_MOST_IDS = 1 << 21


def _id_counts(comm: Communicator, dataset: Dataset, vocab_size: int) -> Array:
    """How often each id occurs. Collective."""
    counts = np.zeros(min(max(vocab_size, 1 << 16), _MOST_IDS), np.int64)
    with Phase(comm, "plan") as phase:
        mine = comm.share(dataset.size.tokens)
        for start, stop in steps(mine, TOKENS_AT_ONCE):
            tokens = dataset.tokens(start, stop)
            counts += np.bincount(
                tokens[(tokens >= 0) & (tokens < len(counts))], minlength=len(counts)
            )
            phase.tick()
    return comm.reduce(counts)


def _unused_special(dataset: Dataset, counts: Array) -> tuple[str, int] | None:
    """A special token that the dataset lacks: if possible, one that is meant to end a text."""
    try:
        specials = open_tokenizer(tokenizer_files(dataset, None), True).specials
    except DistPrepError:
        return None
    unused = [(text, n) for text, n in specials.items() if n < len(counts) and not counts[n]]
    return min(
        unused, key=lambda each: (not re.search("end|eos|</s>", each[0]), each[1]), default=None
    )


class Olmo(DocumentTrainer):
    carries_mask = True

    def marks(self) -> Marks:
        """Any BOS that the dataset has stays. The EOS is needed: OLMo finds documents by it."""
        return Marks(self.request.stored.before, self._eod())

    def dtype(self) -> DType:
        return np.dtype("u1") if self.request.vocab_size <= 256 else super().dtype()

    def check(self, comm: Communicator) -> None:
        """OLMo-core starts a new document after every EOS, which would split a conversation."""
        dataset, (eod,) = self.stream.dataset, self._eod()
        if not dataset.masked:
            return
        counts = _id_counts(comm, dataset, self.request.vocab_size)
        documents_end_in_eod = bool(self.request.stored.after)
        at_ends = dataset.size.documents if documents_end_in_eod else 0
        if eod < len(counts) and counts[eod] > at_ends:
            on_root(comm, "plan", partial(self._refuse_inner_eod, counts))

    def _refuse_inner_eod(self, counts: Array) -> None:
        dataset, advice = self.stream.dataset, "Choose a special token that no conversation holds."
        if found := _unused_special(dataset, counts):
            text, number = found
            advice = f"Pass --eod-id {number}, which is {text}, and give OLMo the same EOS."
            if self.request.stored.after:
                advice = f"Encode it again with --eod-token {shlex.quote(text)}."
        raise DistPrepError(
            f"{dataset.prefix}: its EOD, the id {self.request.eod}, also stands inside documents, "
            f"and OLMo-core would split them there. {advice}"
        )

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
        yield f"the files do not state their type: tell OLMo {self.stream.dtype.name}"
        if self.stream.dataset.masked:
            yield "give OLMo the .mask files as label_mask_paths, or it trains on every token"
        yield self._windows(sizes, self.request.seq_len)
