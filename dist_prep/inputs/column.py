"""One key's text in each record of a batch."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import xxhash

from dist_prep.arrays import Array
from dist_prep.columns.ragged import edges, gather
from dist_prep.columns.texts import Texts
from dist_prep.inputs.faults import NOT_TEXT, Fault
from dist_prep.inputs.json_values import TYPE_NAMES

Text = str | list[str]  # a list is one document of several sequences
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Column:
    """A record has one sequence as a rule, several for a list, and none for a null or a fault."""

    sequences: Texts
    groups: Array | None = None  # the edges of the records, unless each has one sequence
    faults: dict[int, Fault] = field(default_factory=dict)
    repaired: int = 0

    def __len__(self) -> int:
        return len(self.sequences) if self.groups is None else len(self.groups) - 1

    @property
    def bounds(self) -> Array:
        return np.arange(len(self) + 1) if self.groups is None else self.groups

    @cached_property
    def texts(self) -> list[Text]:
        each = list(self.sequences)
        return [each[a] if b == a + 1 else each[a:b] for a, b in pairwise(self.bounds.tolist())]

    def joined(self) -> Iterator[bytes | memoryview]:
        """Each record's sequences as UTF-8, with newlines between them."""
        if self.groups is None:
            return self.sequences.views()
        views = list(self.sequences.views())
        return (b"\n".join(views[a:b]) for a, b in pairwise(self.groups.tolist()))

    @property
    def whole(self) -> Texts:
        """One text for each record."""
        return self.sequences if self.groups is None else Texts.packed([*map(bytes, self.joined())])

    @property
    def sizes(self) -> Array:
        """Each record's bytes of text."""
        return np.diff(edges(self.sequences.sizes)[self.bounds])

    def within_share(self, share: float, seed: int) -> Array:
        """A mask of about this share of the records, picked by a hash of their texts."""
        limit = share * 2**64
        hashes = (xxhash.xxh3_64_intdigest(each, seed) for each in self.joined())
        return np.array([each < limit for each in hashes], bool)

    def emptied(self, chosen: Array) -> "Column":
        """With no text for the records that a mask picks."""
        each, gone = self.sequences, np.repeat(chosen, np.diff(self.bounds))
        return replace(
            self, sequences=Texts(each.data, each.starts, np.where(gone, each.starts, each.stops))
        )

    def replacing(self, places: Array, others: "Column") -> "Column":
        """This column, which has one sequence for each record, with other values at `places`."""
        firsts, counts = np.arange(len(self)), np.ones(len(self), np.int64)
        firsts[places], counts[places] = len(self) + others.bounds[:-1], np.diff(others.bounds)
        both = self.sequences.followed_by(others.sequences)
        faults = {int(places[at]): fault for at, fault in others.faults.items()}
        sequences = both[gather(np.arange(len(both)), firsts, counts)]
        return Column(
            sequences, None if others.groups is None else edges(counts), faults, others.repaired
        )


def to_column(values: Sequence[Any], key: str = "") -> Column:
    """Sort values into texts and faults. Null is an empty text."""
    if set(map(type, values)) == {str}:
        with suppress(UnicodeEncodeError):
            return Column(Texts.of(values))
    parts, counts, faults, repaired = list[bytes](), [], {}, 0
    for at, value in enumerate(values):
        if type(value) is Fault:
            faults[at] = value
            counts.append(0)
            continue
        texts = [value] if isinstance(value, str) else value
        before = len(parts)
        if type(texts) is list and all(isinstance(text, str) for text in texts):
            try:
                parts += [text.encode() for text in texts]
            except UnicodeEncodeError:
                parts += [_SURROGATE.sub("\ufffd", text).encode() for text in texts]
                repaired += 1
        elif value is not None:
            kind = TYPE_NAMES.get(type(value), f"a {type(value).__name__}")
            inner = " (a dot reaches inside an object)" if type(value) is dict else ""
            cause = f"{json.dumps(key)} is {kind}, not text or a list of texts"
            faults[at] = Fault(NOT_TEXT, cause, f"Pass another --key{inner}")
        counts.append(len(parts) - before)
    groups = None if counts.count(1) == len(counts) else edges(counts)
    return Column(Texts.packed(parts), groups, faults, repaired)
