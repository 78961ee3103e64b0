"""A batch of documents, as it moves between layers and lies in parts."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from dist_prep.cluster.comm import Array
from dist_prep.formats.ragged import edges, gather

# For each document: its count of sequences, its input and line, and its place in a shuffle.
FACTS = np.dtype([("sequences", "<u4"), ("input", "<u4"), ("line", "<i8"), ("position", "<i8")])


class Extent(NamedTuple):
    """An amount of output, or the place in the output that follows that amount."""

    documents: int = 0
    sequences: int = 0
    tokens: int = 0

    def plus(self, other: Self) -> "Extent":
        return Extent(*(a + b for a, b in zip(self, other, strict=True)))

    def minus(self, other: Self) -> "Extent":
        return Extent(*(a - b for a, b in zip(self, other, strict=True)))


@dataclass(frozen=True)
class Documents:
    """A document is a run of sequences: one as a rule, several as sentences, none if empty."""

    facts: Array  # FACTS, per document
    lengths: Array  # int32, per sequence
    tokens: Array

    def __len__(self) -> int:
        return len(self.facts)

    @property
    def extent(self) -> Extent:
        return Extent(len(self.facts), len(self.lengths), len(self.tokens))

    def bounds(self) -> tuple[Array, Array]:
        """The edges of the documents, in sequences and in tokens."""
        sequences = edges(self.facts["sequences"])
        return sequences, edges(self.lengths)[sequences]

    def take(self, chosen: Array) -> "Documents":
        """The documents that a mask or a list of numbers picks."""
        sequences, tokens = self.bounds()
        return Documents(
            self.facts[chosen],
            gather(self.lengths, sequences[:-1][chosen], np.diff(sequences)[chosen]),
            gather(self.tokens, tokens[:-1][chosen], np.diff(tokens)[chosen]),
        )
