"""A source: numbered documents that can be read in slices."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain, islice, product
from typing import Any

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from dist_prep.arrays import Array
from dist_prep.columns.marks import Marks
from dist_prep.columns.ragged import edges
from dist_prep.datasets.dataset import overlaps
from dist_prep.datasets.manifest import TokenizerFacts
from dist_prep.errors import UsageError
from dist_prep.loader.sources.scans import scanned

Piece = tuple[int, int, int]  # a document, and a start and stop in it


def digest(*values: object) -> str:
    return xxhash.xxh3_64_hexdigest(repr(values).encode())


def check_number(document: int, count: int) -> None:
    if not 0 <= document < count:
        raise UsageError(f"there is no document {document}; they run from 0 to {count - 1}.")


def check_path(given: str | None, own: str | None) -> None:
    if given not in (None, own):
        raise UsageError(f"{given} is not part of this source. Check path=.")


@dataclass(frozen=True)
class Traits:
    """What the loader must know of a source, apart from its tokens."""

    tokenizer: TokenizerFacts | None = None
    stamp: str | None = None  # changes with the files, and keys cached scans
    marks_known: bool = False  # whether `tokenizer` names every BOS and EOS in it
    prepacked: bool = False  # its "documents" are whole files with no boundaries in them
    remote: bool = False  # each read waits for a server
    lacks_separators: bool = False  # its format leaves it to the loader to end each document
    eod: int | None = None  # for such a source, the id that was meant to, if that is recorded
    masked: bool = False  # some of its tokens are not to be trained on
    pairs: bool = False  # its documents are the two sides of preference pairs, in turn

    @classmethod
    def joined(cls, parts: Sequence["Traits"]) -> "Traits":
        eods = {part.eod for part in parts}
        return cls(
            tokenizer=next((part.tokenizer for part in parts if part.tokenizer), None),
            stamp=digest(*(part.stamp for part in parts)),
            marks_known=all(part.marks_known for part in parts),
            prepacked=any(part.prepacked for part in parts),
            remote=any(part.remote for part in parts),
            lacks_separators=any(part.lacks_separators for part in parts),
            eod=eods.pop() if len(eods) == 1 else None,
            masked=any(part.masked for part in parts),
        )


class Source(ABC):
    """Subclass this for a source of your own: `__len__` and `__getitem__` are enough.

    Override `lengths` and `read` to avoid loading whole documents, and `fingerprint` to say
    exactly when two sources hold the same data. The members after those are the loader's inner
    interface, and may change. They have long names, to stay clear of a subclass's own.
    """

    source_traits = Traits()

    @abstractmethod
    def __len__(self) -> int:
        """The number of documents."""

    @abstractmethod
    def __getitem__(self, document: int) -> ArrayLike:
        """One document's token ids."""

    def lengths(self) -> ArrayLike:
        """Every document's length. Called at most once."""
        return [np.size(self[document]) for document in range(len(self))]

    def read(self, document: int, start: int, stop: int) -> ArrayLike:
        return np.asarray(self[document])[start:stop]

    def fingerprint(self) -> str:
        """A saved state is refused if this has changed."""
        some = range(0, len(self), max(len(self) // 16, 1))
        samples = [np.asarray(self.read(n, 0, min(self.length_of(n), 64))).tolist() for n in some]
        return digest(xxhash.xxh3_64_hexdigest(self.joined_edges.astype("<i8").tobytes()), samples)

    def scan_key(self, what: str) -> str | None:
        return self.source_traits.stamp and f"{what} {self.source_traits.stamp}"

    @cached_property
    def joined_edges(self) -> Array:
        """Where each document starts in all the documents joined, and where the last ends."""
        return scanned(self.scan_key("edges"), lambda: edges(np.asarray(self.lengths(), np.int64)))

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out what can be mapped from the cache again."""
        attributes = dict(vars(self))
        if self.source_traits.stamp:
            attributes.pop("joined_edges", None)
        return attributes

    def joined_size(self) -> int:
        return int(self.joined_edges[-1])

    def length_of(self, document: int) -> int:
        return int(self.joined_edges[document + 1] - self.joined_edges[document])

    def start_of(self, document: int) -> int:
        """Its place in all the documents joined."""
        return int(self.joined_edges[document])

    def read_joined(self, start: int, stop: int) -> tuple[Array, list[Piece]]:
        """Tokens `start` to `stop` of all the documents joined, and the pieces that they are."""
        first, last = np.searchsorted(self.joined_edges, [start, stop - 1], "right").tolist()
        found = overlaps(self.joined_edges[first - 1 : last + 1].tolist(), start, stop)
        pieces = [(first - 1 + n, a, b) for n, a, b in found]
        return np.concatenate([self.read(*piece) for piece in pieces]), pieces

    def joined_tokens_at(self, places: Array) -> Array:
        """The tokens at some rising places in all the documents joined."""
        documents = np.searchsorted(self.joined_edges, places, "right") - 1
        wanted = zip(
            documents.tolist(), (places - self.joined_edges[documents]).tolist(), strict=True
        )
        return np.array([np.asarray(self.read(n, at, at + 1))[0] for n, at in wanted], np.int64)

    def file_fingerprints(self) -> list[str]:
        """One for each of its files, so that it makes no difference how they are grouped."""
        return [self.fingerprint()]

    def template_marks(self, tokenizer: str | None) -> Marks:
        """What a tokenizer's template put around its documents, inside any BOS and EOD."""
        return Marks()

    def mask_of(self, pieces: Sequence[Piece]) -> Array:
        """Which tokens of some pieces, joined, are trained on."""
        return np.ones(sum(stop - start for _, start, stop in pieces), bool)

    def earlier_forms(self) -> Iterator["Source"]:
        """What it has been, as before an append, the latest first."""
        return iter(())

    def as_saved(self, fingerprint: str) -> "Source":
        """This source as a saved state had it, if it can be that again; otherwise itself."""
        return next(
            (each for each in self.earlier_forms() if each.fingerprint() == fingerprint), self
        )

    def origin_of(self, document: int) -> tuple[str | None, int]:
        """The file or dataset that a document is in, and its number there."""
        return None, document

    def number_from_origin(self, path: str | None, number: int) -> int | None:
        """The inverse of `origin_of`; None for a document that it leaves out."""
        check_number(number, len(self))
        check_path(path, self.origin_of(number)[0])
        return number


class Sliced(Source):
    """A source whose `read` comes first."""

    def __getitem__(self, document: int) -> ArrayLike:
        return self.read(range(len(self))[document], 0, self.length_of(range(len(self))[document]))


class Listed(Source):
    """Any sequence of token sequences."""

    def __init__(self, documents: Any) -> None:
        self._documents = documents

    def __len__(self) -> int:
        return len(self._documents)

    def __getitem__(self, document: int) -> ArrayLike:
        return np.asarray(self._documents[document], np.int64)


class Flat(Sliced):
    """Documents that lie back to back in one array."""

    def __init__(self, tokens: Array, lengths: Array, origins: Sequence[tuple[str, int]]) -> None:
        self._data, self.joined_edges, self._origins = tokens, edges(lengths), origins

    def __len__(self) -> int:
        return len(self.joined_edges) - 1

    def lengths(self) -> Array:
        return np.diff(self.joined_edges)

    def read(self, document: int, start: int, stop: int) -> Array:
        return self._data[self.joined_edges[document] + start : self.joined_edges[document] + stop]

    def joined_tokens_at(self, places: Array) -> Array:
        return np.asarray(self._data[places])

    def origin_of(self, document: int) -> tuple[str | None, int]:
        return self._origins[document]


class Joined(Sliced):
    """Several sources, one after another."""

    def __init__(self, parts: Sequence[Source]) -> None:
        self._parts = parts
        self._firsts = list(accumulate(map(len, parts), initial=0))
        self.source_traits = Traits.joined([part.source_traits for part in parts])

    def earlier_forms(self) -> Iterator[Source]:
        forms = product(*([part, *part.earlier_forms()] for part in self._parts))
        all_at_once = [next(part.earlier_forms(), part) for part in self._parts]
        return map(Joined, chain([all_at_once], islice(forms, 1, 1000)))

    def mask_of(self, pieces: Sequence[Piece]) -> Array:
        found = ((*self._find(document), a, b) for document, a, b in pieces)
        return np.concatenate(
            [np.zeros(0, bool), *(part.mask_of([(n, a, b)]) for part, n, a, b in found)]
        )

    @cached_property
    def _starts(self) -> list[int]:
        return list(accumulate((part.joined_size() for part in self._parts), initial=0))

    def _find(self, document: int) -> tuple[Source, int]:
        part = bisect_right(self._firsts, document) - 1
        return self._parts[part], document - self._firsts[part]

    def __len__(self) -> int:
        return self._firsts[-1]

    def lengths(self) -> Array:
        return np.concatenate([np.asarray(part.lengths(), np.int64) for part in self._parts])

    def read(self, document: int, start: int, stop: int) -> ArrayLike:
        part, number = self._find(document)
        return part.read(number, start, stop)

    def fingerprint(self) -> str:
        return digest(*(each for part in self._parts for each in part.file_fingerprints()))

    def template_marks(self, tokenizer: str | None) -> Marks:
        return max((part.template_marks(tokenizer) for part in self._parts), key=len)

    def joined_size(self) -> int:
        return self._starts[-1]

    def length_of(self, document: int) -> int:
        part, number = self._find(document)
        return part.length_of(number)

    def read_joined(self, start: int, stop: int) -> tuple[Array, list[Piece]]:
        arrays, pieces = [], []
        for part, a, b in overlaps(self._starts, start, stop):
            tokens, found = self._parts[part].read_joined(a, b)
            arrays.append(tokens)
            pieces += [(self._firsts[part] + number, c, d) for number, c, d in found]
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays), pieces

    def joined_tokens_at(self, places: Array) -> Array:
        some = np.split(places, np.searchsorted(places, self._starts[1:-1]))
        found = zip(self._parts, some, self._starts, strict=False)
        return np.concatenate([part.joined_tokens_at(at - start) for part, at, start in found])

    def start_of(self, document: int) -> int:
        part = bisect_right(self._firsts, document) - 1
        return self._starts[part] + self._parts[part].start_of(document - self._firsts[part])

    def number_from_origin(self, path: str | None, number: int) -> int | None:
        by_path = defaultdict(list)  # the shards of a dataset have one path
        for part, first in zip(self._parts, self._firsts, strict=False):
            if len(part):
                by_path[part.origin_of(0)[0]].append((part, first))
        if len(by_path) > 1 and path not in by_path:
            raise UsageError(
                "this source has several datasets or files. Pass path= with the one that holds "
                f"the document, such as {self.origin_of(0)[0]!r}."
            )
        for part, first in by_path.get(path) or chain(*by_path.values()):
            if (found := part.number_from_origin(path, number)) is not None:
                return first + found
        return None

    def origin_of(self, document: int) -> tuple[str | None, int]:
        part, number = self._find(document)
        return part.origin_of(number)


Order = Callable[[int], Array]  # from a count of documents to their order


class Chunked(ABC):
    """A source whose rows cannot be addressed, and which is read a chunk at a time in lanes."""

    source_traits = Traits()
    reads_ahead = False  # whether `load` has a use for `soon`

    @abstractmethod
    def fingerprint(self) -> str: ...

    def as_saved(self, fingerprint: str) -> "Chunked":
        """As for a `Source`."""
        return self

    @abstractmethod
    def chunks(self, lanes: int) -> int:
        """How many chunks it is cut into: at least `lanes`."""

    @abstractmethod
    def load(
        self, chunk: int, chunks: int, seq_len: int, order: Order, soon: Sequence[int]
    ) -> Source:
        """One chunk's documents. `soon` are chunks that will be wanted next."""
