"""A file of tokens back to back as a source: its documents if they are listed, or else one."""

from functools import cached_property, partial

import numpy as np

from dist_prep.arrays import Array, DType
from dist_prep.formats import flat_reader
from dist_prep.loader.sources.base import Traits, digest
from dist_prep.loader.sources.scans import scanned
from dist_prep.loader.sources.token_file import FileSource
from dist_prep.storage import store
from dist_prep.storage.open_files import stamp_of


class FlatFile(FileSource):
    def __init__(self, path: str, dtype: DType | None) -> None:
        self._listed = flat_reader.edges_path(path)
        self.source_traits = Traits(prepacked=self._listed is None)
        count = int(self.joined_edges[-1]) if self._listed else None
        super().__init__(partial(flat_reader.Tokens, dtype=dtype, count=count), path)
        self._size: int = self._open().size

    @cached_property
    def joined_edges(self) -> Array:
        if not self._listed:
            return np.array([0, self._size], np.int64)
        key = f"listed edges {stamp_of(store.open_file(self._listed))}"
        return scanned(key, partial(flat_reader.read_edges, self._listed))

    def __len__(self) -> int:
        return len(self.joined_edges) - 1

    def lengths(self) -> Array:
        return np.diff(self.joined_edges)

    def read(self, document: int, start: int, stop: int) -> Array:
        file: flat_reader.Tokens = self._open()
        base = int(self.joined_edges[document])
        return file.tokens(base + start, base + stop)

    def fingerprint(self) -> str:
        return digest(super().fingerprint(), self._size, len(self))
