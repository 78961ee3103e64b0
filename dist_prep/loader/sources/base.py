"""A source: numbered documents that can be read in slices."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain, islice, product
from typing import Any

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from dist_prep.arrays import Array
from dist_prep.formats.dataset import overlaps
from dist_prep.formats.manifest import TokenizerFacts
from dist_prep.formats.ragged import edges
from dist_prep.loader.sources.scans import scanned
from dist_prep.recipe.marks import Marks

Piece = tuple[int, int, int]  # a document, and a start and stop in it


def digest(*values: object) -> str:
    return xxhash.xxh3_64_hexdigest(repr(values).encode())


class Source(ABC):
    """Subclass this for a source of your own: `__len__` and `__getitem__` are enough.

    Override `lengths` and `read` to avoid loading whole documents, and `fingerprint` to say
    exactly when two sources hold the same data. The names with an underscore may change.
    """

    _tokenizer: TokenizerFacts | None = None
    _stamp: str | None = None  # changes with the files, and keys cached scans
    _marks_known = False  # whether `_tokenizer` names every BOS and EOS in it
    _prepacked = False  # its "documents" are whole files with no boundaries in them
    _remote = False  # each read waits for a server
    _lacks_separators = False  # its format leaves it to the loader to end each document
    _eod: int | None = None  # for such a source, the id that was meant to, if that is recorded
    _masked = False  # some of its tokens are not to be trained on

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
        samples = [np.asarray(self.read(n, 0, min(self._length(n), 64))).tolist() for n in some]
        return digest(xxhash.xxh3_64_hexdigest(self._edges.astype("<i8").tobytes()), samples)

    def _scan_key(self, what: str) -> str | None:
        return self._stamp and f"{what} {self._stamp}"

    @cached_property
    def _edges(self) -> Array:
        return scanned(self._scan_key("edges"), lambda: edges(np.asarray(self.lengths(), np.int64)))

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out what can be mapped from the cache again."""
        return {name: v for name, v in vars(self).items() if not (self._stamp and name == "_edges")}

    def _tokens(self) -> int:
        return int(self._edges[-1])

    def _length(self, document: int) -> int:
        return int(self._edges[document + 1] - self._edges[document])

    def _stretch(self, start: int, stop: int) -> tuple[Array, list[Piece]]:
        """Tokens `start` to `stop` of all the documents joined, and the pieces that they are."""
        first, last = np.searchsorted(self._edges, [start, stop - 1], "right").tolist()
        found = overlaps(self._edges[first - 1 : last + 1].tolist(), start, stop)
        pieces = [(first - 1 + n, a, b) for n, a, b in found]
        return np.concatenate([self.read(*piece) for piece in pieces]), pieces

    def _tokens_at(self, places: Array) -> Array:
        """The tokens at some rising places in all the documents joined."""
        documents = np.searchsorted(self._edges, places, "right") - 1
        wanted = zip(documents.tolist(), (places - self._edges[documents]).tolist(), strict=True)
        return np.array([np.asarray(self.read(n, at, at + 1))[0] for n, at in wanted], np.int64)

    def _fingerprints(self) -> list[str]:
        """One for each of its files, so that it makes no difference how they are grouped."""
        return [self.fingerprint()]

    def _template(self, tokenizer: str | None) -> Marks:
        """What a tokenizer's template put around its documents, inside any BOS and EOD."""
        return Marks()

    def _mask(self, pieces: Sequence[Piece]) -> Array:
        """Which tokens of some pieces, joined, are trained on."""
        return np.ones(sum(stop - start for _, start, stop in pieces), bool)

    def _earlier(self) -> Iterator["Source"]:
        """What it has been, as before an append, the latest first."""
        return iter(())

    def _as_saved(self, fingerprint: str) -> "Source":
        """This source as a saved state had it, if it can be that again; otherwise itself."""
        return next((each for each in self._earlier() if each.fingerprint() == fingerprint), self)

    def _origin(self, document: int) -> tuple[str | None, int]:
        """The file or dataset that a document is in, and its number there."""
        return None, document


class Sliced(Source):
    """A source whose `read` comes first."""

    def __getitem__(self, document: int) -> ArrayLike:
        return self.read(range(len(self))[document], 0, self._length(range(len(self))[document]))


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
        self._data, self._edges, self._origins = tokens, edges(lengths), origins

    def __len__(self) -> int:
        return len(self._edges) - 1

    def lengths(self) -> Array:
        return np.diff(self._edges)

    def read(self, document: int, start: int, stop: int) -> Array:
        return self._data[self._edges[document] + start : self._edges[document] + stop]

    def _tokens_at(self, places: Array) -> Array:
        return np.asarray(self._data[places])

    def _origin(self, document: int) -> tuple[str | None, int]:
        return self._origins[document]


class Joined(Sliced):
    """Several sources, one after another."""

    def __init__(self, parts: Sequence[Source]) -> None:
        self._parts = parts
        self._firsts = list(accumulate(map(len, parts), initial=0))
        self._tokenizer = next(filter(None, (part._tokenizer for part in parts)), None)
        self._marks_known = all(part._marks_known for part in parts)
        self._prepacked = any(part._prepacked for part in parts)
        self._stamp = digest(*(part._stamp for part in parts))
        self._remote = any(part._remote for part in parts)
        self._masked = any(part._masked for part in parts)
        self._lacks_separators = any(part._lacks_separators for part in parts)
        self._eod = parts[0]._eod if len({part._eod for part in parts}) == 1 else None

    def _earlier(self) -> Iterator[Source]:
        forms = product(*([part, *part._earlier()] for part in self._parts))
        all_at_once = [next(part._earlier(), part) for part in self._parts]
        return map(Joined, chain([all_at_once], islice(forms, 1, 1000)))

    def _mask(self, pieces: Sequence[Piece]) -> Array:
        found = ((*self._find(document), a, b) for document, a, b in pieces)
        return np.concatenate(
            [np.zeros(0, bool), *(part._mask([(n, a, b)]) for part, n, a, b in found)]
        )

    @cached_property
    def _starts(self) -> list[int]:
        return list(accumulate((part._tokens() for part in self._parts), initial=0))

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
        return digest(*(each for part in self._parts for each in part._fingerprints()))

    def _template(self, tokenizer: str | None) -> Marks:
        return max((part._template(tokenizer) for part in self._parts), key=len)

    def _tokens(self) -> int:
        return self._starts[-1]

    def _length(self, document: int) -> int:
        part, number = self._find(document)
        return part._length(number)

    def _stretch(self, start: int, stop: int) -> tuple[Array, list[Piece]]:
        arrays, pieces = [], []
        for part, a, b in overlaps(self._starts, start, stop):
            tokens, found = self._parts[part]._stretch(a, b)
            arrays.append(tokens)
            pieces += [(self._firsts[part] + number, c, d) for number, c, d in found]
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays), pieces

    def _tokens_at(self, places: Array) -> Array:
        some = np.split(places, np.searchsorted(places, self._starts[1:-1]))
        found = zip(self._parts, some, self._starts, strict=False)
        return np.concatenate([part._tokens_at(at - start) for part, at, start in found])

    def _origin(self, document: int) -> tuple[str | None, int]:
        part, number = self._find(document)
        return part._origin(number)


Order = Callable[[int], Array]  # from a count of documents to their order


class Chunked(ABC):
    """A source whose rows cannot be addressed, and which is read a chunk at a time in lanes."""

    _tokenizer: TokenizerFacts | None = None
    _prepacked = False
    reads_ahead = False  # whether `load` has a use for `soon`

    @abstractmethod
    def fingerprint(self) -> str: ...

    def _as_saved(self, fingerprint: str) -> "Chunked":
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
