"""A LITPKDS chunk as a source."""

from dist_prep.arrays import Array
from dist_prep.formats import lit
from dist_prep.loader.sources.token_file import FileSource


class LitChunk(FileSource):
    _prepacked = True

    def __init__(self, path: str) -> None:
        super().__init__(lit.Chunk, path)

    def __len__(self) -> int:
        return 1

    def lengths(self) -> list[int]:
        return [self._open().size]

    def read(self, document: int, start: int, stop: int) -> Array:
        chunk: lit.Chunk = self._open()
        return chunk.tokens(start, stop)
