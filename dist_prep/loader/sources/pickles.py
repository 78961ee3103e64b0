"""LLaMA2-Accessory's pickled rows as a source."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from dist_prep.arrays import Array
from dist_prep.columns.ragged import edges
from dist_prep.datasets.dataset import overlaps
from dist_prep.formats import accessory
from dist_prep.inputs.catalog import Catalog
from dist_prep.loader.sources.base import Chunked, Flat, Order, Source, Traits, digest


@lru_cache(maxsize=1)
def _unpickled(path: str, mtime_ns: int, padded: bool) -> Array:
    tokens = accessory.read_tokens(path)
    return tokens if padded else accessory.without_padding(path, tokens)


class Pickles(Chunked):
    """The files are joined and cut evenly by bytes, into chunks of about one file or less."""

    source_traits = Traits(prepacked=True)

    def __init__(self, catalog: Catalog, *, padded: bool = False) -> None:
        self._catalog, self._padded = catalog, padded
        self._bytes: list[int] = edges(np.maximum(catalog.sizes, 1)).tolist()

    def fingerprint(self) -> str:
        files = self._catalog.sizes.tolist(), self._catalog.samples.tolist()
        return digest(*files) if self._padded else digest(*files, "without padding")

    def as_saved(self, fingerprint: str) -> "Pickles":
        """A state may be older than the rule that leaves the padding out."""
        earlier = Pickles(self._catalog, padded=True)
        return earlier if earlier.fingerprint() == fingerprint else self

    def chunks(self, lanes: int) -> int:
        return lanes * -(-len(self._catalog) // lanes)

    def load(
        self, chunk: int, chunks: int, seq_len: int, order: Order, soon: Sequence[int]
    ) -> Source:
        parts, origins = [np.zeros(0, np.uint16)], []
        span = (self._bytes[-1] * n // chunks for n in (chunk, chunk + 1))
        for file, low, high in overlaps(self._bytes, *span):
            item, size = self._catalog[file], self._bytes[file + 1] - self._bytes[file]
            item.check_unchanged()
            tokens = _unpickled(item.path, item.stamp.mtime_ns, self._padded)
            rows = -(-len(tokens) // seq_len)  # cut between rows, so that little is padded
            start, stop = rows * low // size * seq_len, rows * high // size * seq_len
            parts.append(tokens[start : stop + (stop > start or len(parts) > 1)])  # and a label
            origins.append((item.path, 0))
        source = Flat(np.concatenate(parts), np.array(list(map(len, parts[1:]))), origins)
        source.source_traits = self.source_traits
        return source
