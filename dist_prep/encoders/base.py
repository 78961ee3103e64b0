"""What every kind of tokenizer offers."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from dist_prep.arrays import Array
from dist_prep.columns.texts import Texts
from dist_prep.datasets.manifest import TokenizerFacts
from dist_prep.errors import DistPrepError, InputError, UsageError

Tokens = tuple[Array, Array]  # all texts' ids back to back, and each text's count as int64
Engine = Callable[[Sequence[str]], Tokens]
_SURELY_FITS, _LIBRARY_FACTOR = 4 << 20, 80  # a library takes up to this many times a text's size


class Unsupported(Exception):
    """Why a fast engine cannot serve a tokenizer."""


@dataclass(frozen=True)
class TokenizerFiles:
    """A tokenizer in memory: rank 0 reads it once and sends it to the others."""

    source: str  # an absolute path or a hub id
    kind: str  # "sentencepiece", "tokenizers", "tiktoken" or "tekken"
    data: bytes
    preset: str | None = None  # for tiktoken ranks, which lack their pattern and special tokens
    # The spellings or ids that configuration files beside the tokenizer give.
    bos: tuple[str | int, ...] = ()
    eos: tuple[str | int, ...] = ()
    same_as: str | None = None  # as in TokenizerFacts

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.data + (self.preset or "").encode()).hexdigest()

    def made(self, facts: TokenizerFacts) -> bool:
        """Whether this is the tokenizer that `facts` describe."""
        return facts.is_same_tokenizer(replace(facts, sha256=self.sha256, same_as=self.same_as))


@contextmanager
def loading(files: TokenizerFiles) -> Iterator[None]:
    """Words a library's refusal of a tokenizer."""
    try:
        yield
    except (DistPrepError, MemoryError):
        raise
    except Exception as error:
        remedy = "Fetch the file again"
        if "v1 cannot load" in str(error):
            remedy = "An earlier version can: pip install 'tokenizers<1'"
        raise InputError(
            f"{files.source}: {files.kind} cannot load it: {error}. {remedy}."
        ) from None


def check_room(texts: Texts) -> None:
    """A library ends the process when its memory runs out, so find out first."""
    if (size := int(texts.sizes.max(initial=0))) > _SURELY_FITS:
        if size * _LIBRARY_FACTOR > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
            raise MemoryError
        np.empty(size * _LIBRARY_FACTOR, np.uint8)  # untouched, this costs only address space


class Tokenizer(ABC):
    """A tokenizer on its own library, the reference that every fast engine must equal."""

    library: str  # name and version
    vocab_size: int  # the highest id, plus one
    specials: dict[str, int]
    # The spellings that the tokenizer's own file suggests. One settles it; several do not.
    bos: Sequence[str]
    eos: Sequence[str]
    check_cost = 0  # loading the library takes about as long as the kernel does for this many bytes

    @abstractmethod
    def encode(self, texts: Sequence[str]) -> Tokens:
        """Ids with no template around them."""

    def encode_if_room(self, texts: Sequence[str]) -> Tokens:
        """For the texts that the kernel leaves to the library. Raises MemoryError."""
        check_room(Texts.of(texts))
        return self.encode(texts)

    @abstractmethod
    def fast_engine(self) -> tuple[str, Engine]:
        """A faster equal of `encode`, and its name. Raises Unsupported."""

    @abstractmethod
    def decode(self, ids: list[int]) -> str: ...

    @abstractmethod
    def token_id(self, spelling: str) -> int | None: ...

    @abstractmethod
    def spelling(self, number: int) -> str | None: ...

    def template(self) -> tuple[list[int], list[int]]:
        """The ids that the library puts before and after a text by default."""
        raise UsageError(
            "a Hugging Face tokenizer type needs the model's tokenizer.json, which holds its "
            "template. For a bare SentencePiece model, use --tokenizer-type SentencePieceTokenizer."
        )


def flatten(rows: Sequence[Sequence[int]]) -> Tokens:
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    return np.fromiter(chain.from_iterable(rows), np.uint32, int(lengths.sum())), lengths


def concatenate(rows: Sequence[Array]) -> Tokens:
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    return np.concatenate(rows) if rows else np.zeros(0, np.uint32), lengths
