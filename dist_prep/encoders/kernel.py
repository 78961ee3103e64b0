"""Tables for the C kernel, which runs any BPE over characters. A space stands for U+2581."""

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from types import ModuleType

import numpy as np

from dist_prep.arrays import Array
from dist_prep.encoders.base import Tokens, Unsupported

SPACE_MARK = "\u2581"
NAME = "C kernel"


class Prefix(IntEnum):
    """When a text gets a space in front."""

    NEVER = 0
    ALWAYS = 1
    UNLESS_SPACE = 2


def _compiled() -> ModuleType:
    try:
        from dist_prep.native import _bpe
    except ImportError:
        raise Unsupported(
            "the C kernel is not built; install a C compiler, then dist_prep again"
        ) from None
    return _bpe


def all_merges(symbols: dict[str, int]) -> Array:
    """A row for each two symbols that spell a third, with its rank still to be filled in."""
    return np.frombuffer(_compiled().splits(symbols), np.uint32).reshape(-1, 4).copy()


def _cuts(pieces: Iterable[str]) -> bytes:
    """For each two bytes, whether they stand together in no piece. 0xFF parts the pieces here."""
    text = np.frombuffer("\udcff".join(pieces).encode(errors="surrogateescape"), np.uint8)
    cuts = np.ones((256, 256), np.uint8)
    cuts[text[:-1], text[1:]] = 0
    return cuts.tobytes()


class Kernel:
    """`merges` has a row (left, right, rank, result) for each pair; lower ranks merge first.

    `frozen` pieces are matched first, longest first, and never merge. With no `byte_ids`, a run
    of characters outside the vocabulary becomes one `unknown`.
    """

    def __init__(
        self,
        pieces: Mapping[str, int],
        merges: Array,
        *,
        vocab_size: int,
        unknown: int,
        byte_ids: Sequence[int],
        frozen: Mapping[str, int],
        prefix: Prefix,
    ) -> None:
        if vocab_size + 0x110000 >= 1 << 21 or merges[:, 2].max(initial=0) >= (1 << 22) - 1:
            raise Unsupported("the vocabulary is too large for the kernel's tables")
        by_first_byte: list[list[tuple[bytes, int]]] = [[] for _ in range(256)]
        for piece in sorted(frozen, key=len, reverse=True):
            by_first_byte[piece.encode()[0]].append((piece.encode(), frozen[piece]))
        chars = [(ord(piece), number) for piece, number in pieces.items() if len(piece) == 1]
        self._prefix = prefix
        self._dtype = np.dtype(np.uint16 if vocab_size <= 1 << 16 else np.uint32)
        self._kernel = _compiled().Kernel(
            vocab_size,
            unknown,
            self._dtype.itemsize,
            np.array(chars, np.uint32).tobytes(),
            merges.astype(np.uint32).tobytes(),
            np.array(byte_ids, np.uint32).tobytes(),
            _cuts([*pieces, *frozen]),
            tuple(map(tuple, by_first_byte)),
        )

    def __call__(self, texts: list[str]) -> Tokens:
        tokens, lengths = self._kernel.encode(texts, self._prefix)
        return np.frombuffer(tokens, self._dtype), np.frombuffer(lengths, np.int64)
