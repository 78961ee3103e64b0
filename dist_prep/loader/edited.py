"""A source with BOS and EOS added or stripped, and short documents left out."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dist_prep.cluster.comm import Array
from dist_prep.loader.cache import scanned
from dist_prep.loader.source import Sliced, Source, digest


@dataclass(frozen=True)
class Edits:
    """An id that is given is stripped where it stands, and then added to every document or none."""

    bos: int | None = None
    eos: int | None = None
    add_bos: bool = False
    add_eos: bool = False
    min_length: int = 0  # after the edits

    def apply(self, source: Source) -> Source:
        return source if self == Edits() else Edited(source, self)


class Edited(Sliced):
    def __init__(self, inner: Source, edits: Edits) -> None:
        self._inner, self._edits, self._tokenizer = inner, edits, inner._tokenizer
        self._stamp = inner._stamp and digest(inner._stamp, *vars(edits).values())
        self._before = [edits.bos] * edits.add_bos
        self._after = [edits.eos] * edits.add_eos

    @cached_property
    def _table(self) -> Array:
        """For each document that is kept: its number, and the start and size of its body."""
        return scanned(self._scan_key("edits"), self._scan).reshape(-1, 3)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_table"}

    def _scan(self) -> Array:
        edits, sizes = self._edits, np.array(self._inner.lengths(), np.int64)
        starts = np.zeros_like(sizes)
        if edits.bos is not None or edits.eos is not None:
            firsts, lasts = self._inner._ends()
            starts += firsts == edits.bos
            sizes -= starts + (lasts == edits.eos)
        kept = np.flatnonzero(
            (sizes > 0) & (sizes + edits.add_bos + edits.add_eos >= edits.min_length)
        )
        return np.stack([kept, starts[kept], sizes[kept]], axis=1).ravel()

    def __len__(self) -> int:
        return len(self._table)

    def lengths(self) -> Array:
        return self._table[:, 2] + len(self._before + self._after)

    def read(self, document: int, start: int, stop: int) -> Array:
        number, skip, size = self._table[document].tolist()
        start, stop = start - len(self._before), stop - len(self._before)
        low, high = min(max(start, 0), size), max(min(stop, size), 0)
        body: Any = self._inner.read(number, skip + low, skip + high) if low < high else []
        parts: list[Any] = [self._before * (start < 0), body, self._after * (stop > size)]
        return np.concatenate([np.asarray(part, np.int64) for part in parts])

    def fingerprint(self) -> str:
        return digest(self._inner.fingerprint(), *vars(self._edits).values())

    def _origin(self, document: int) -> tuple[str | None, int]:
        return self._inner._origin(int(self._table[document, 0]))
