"""Preference pairs as one source, so that the two sides of a pair can never drift apart."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from dist_prep.arrays import Array
from dist_prep.loader.sources.base import Piece, Sliced, Source, Traits, digest


class Pairs(Sliced):
    """Document 2n is the chosen side of pair n, and document 2n + 1 is the rejected side."""

    def __init__(self, chosen: Source, rejected: Source, max_length: int | None = None) -> None:
        self._sides, self._max_length = (chosen, rejected), max_length
        self.source_traits = replace(
            Traits.joined([chosen.source_traits, rejected.source_traits]), stamp=None, pairs=True
        )
        self._kept = np.arange(len(chosen))
        if max_length:
            self._kept = np.flatnonzero(
                np.maximum(chosen.lengths(), rejected.lengths()) <= max_length
            )

    def up_to(self, max_length: int | None) -> "Pairs":
        """Without the pairs that have a longer side."""
        return Pairs(*self._sides, max_length)

    def _find(self, document: int) -> tuple[Source, int]:
        return self._sides[document % 2], int(self._kept[document // 2])

    def __len__(self) -> int:
        return 2 * len(self._kept)

    def lengths(self) -> Array:
        return np.column_stack(
            [np.asarray(side.lengths())[self._kept] for side in self._sides]
        ).ravel()

    def read(self, document: int, start: int, stop: int) -> ArrayLike:
        side, number = self._find(document)
        return side.read(number, start, stop)

    def mask_of(self, pieces: Sequence[Piece]) -> Array:
        found = ((*self._find(document), start, stop) for document, start, stop in pieces)
        return np.concatenate([side.mask_of([(n, start, stop)]) for side, n, start, stop in found])

    def fingerprint(self) -> str:
        return digest(*(side.fingerprint() for side in self._sides), self._max_length)

    def earlier_forms(self) -> Iterator[Source]:
        forms = zip(*(side.earlier_forms() for side in self._sides), strict=True)
        return (Pairs(chosen, rejected, self._max_length) for chosen, rejected in forms)

    def origin_of(self, document: int) -> tuple[str | None, int]:
        side, number = self._find(document)
        return side.origin_of(number)

    def number_from_origin(self, path: str | None, number: int) -> int | None:
        """`path` names the dataset of a chosen side."""
        found = np.flatnonzero(self._kept == self._sides[0].number_from_origin(path, number))
        return 2 * int(found[0]) if len(found) else None
