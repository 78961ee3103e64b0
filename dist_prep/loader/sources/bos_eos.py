"""A source with BOS and EOS added or stripped, and short or long documents left out."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from dist_prep.arrays import Array
from dist_prep.columns.marks import Marks
from dist_prep.loader.sources.base import Piece, Sliced, Source, Traits, digest
from dist_prep.loader.sources.scans import scanned


@dataclass(frozen=True)
class Edits:
    """An id that is given is stripped where it stands, and then added to every document or none."""

    bos: int | None = None
    eos: int | None = None
    add_bos: bool = False
    add_eos: bool = False
    min_length: int = 0  # after the edits
    template: Marks = field(default_factory=Marks)  # more to strip, inside those two
    max_length: int | None = None

    @property
    def identity(self) -> tuple[object, ...]:
        """Saved states hold a hash of these, in this order."""
        more = (self.template.before, self.template.after) if self.template else ()
        return (
            self.bos,
            self.eos,
            self.add_bos,
            self.add_eos,
            self.min_length,
            *more,
            *filter(None, [self.max_length]),
        )

    @property
    def stripped(self) -> Marks:
        return Marks.of(self.bos, self.eos).outside(self.template)

    @property
    def added(self) -> Marks:
        return Marks.of(self.bos if self.add_bos else None, self.eos if self.add_eos else None)

    def apply(self, source: Source) -> Source:
        return source if self == Edits() else Edited(source, self)


class Edited(Sliced):
    without_eos: Edits | None = None  # if its EOS is a default: the edits that were asked for

    def __init__(self, inner: Source, edits: Edits) -> None:
        self._inner = inner
        self._edits = edits
        self._added = edits.added
        traits = inner.source_traits
        self.source_traits = Traits(
            tokenizer=traits.tokenizer,
            stamp=traits.stamp and digest(traits.stamp, *edits.identity),
            remote=traits.remote,
            masked=traits.masked,
        )

    @cached_property
    def _table(self) -> Array:
        """For each document that is kept: its number, and the start and size of its body."""
        return scanned(self.scan_key("edits"), self._scan).reshape(-1, 3)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_table"}

    def _scan(self) -> Array:
        bounds = self._inner.joined_edges
        starts, stops = self._edits.stripped.bodies(bounds, self._inner.joined_tokens_at)
        sizes = stops - starts
        lengths, most = sizes + len(self._added), self._edits.max_length or np.inf
        kept = np.flatnonzero((sizes > 0) & (lengths >= self._edits.min_length) & (lengths <= most))
        return np.stack([kept, (starts - bounds[:-1])[kept], sizes[kept]], axis=1).ravel()

    def __len__(self) -> int:
        return len(self._table)

    def lengths(self) -> Array:
        return self._table[:, 2] + len(self._added)

    def read(self, document: int, start: int, stop: int) -> Array:
        number, skip, size = self._table[document].tolist()
        return self._added.slice(
            lambda low, high: self._inner.read(number, skip + low, skip + high), size, start, stop
        )

    def fingerprint(self) -> str:
        return digest(self._inner.fingerprint(), *self._edits.identity)

    def earlier_forms(self) -> Iterator[Source]:
        yield from map(self._edits.apply, self._inner.earlier_forms())
        if self.without_eos is not None:  # a state may be older than that default
            yield self.without_eos.apply(self._inner)
        # Release 0.1 left a template's tokens in. Its runs go on that way.
        if self.source_traits.tokenizer and not self.source_traits.tokenizer.template_ids:
            forms = chain([self._inner], self._inner.earlier_forms())
            yield from map(replace(self._edits, template=Marks()).apply, forms)

    def mask_of(self, pieces: Sequence[Piece]) -> Array:
        """An added BOS is not trained on, and an added EOS is if the token before it is."""
        found = [np.zeros(0, bool)]
        for document, start, stop in pieces:
            number, skip, size = self._table[document].tolist()
            body = self._inner.mask_of([(number, skip, skip + size)])
            before = np.zeros(len(self._added.before), bool)
            after = [body[-1:]] * len(self._added.after)
            found.append(np.concatenate([before, body, *after])[start:stop])
        return np.concatenate(found)

    def origin_of(self, document: int) -> tuple[str | None, int]:
        return self._inner.origin_of(int(self._table[document, 0]))

    def number_from_origin(self, path: str | None, number: int) -> int | None:
        if (inner := self._inner.number_from_origin(path, number)) is None:
            return None
        kept = self._table[:, 0]
        at = bisect_left(range(len(kept)), inner, key=lambda place: int(kept[place]))
        return at if at < len(kept) and kept[at] == inner else None
