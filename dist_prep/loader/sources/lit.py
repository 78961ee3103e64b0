"""A LITPKDS chunk as a source."""

from collections.abc import Iterator

from dist_prep.arrays import Array
from dist_prep.formats import lit
from dist_prep.loader.sources.base import Source, Traits, digest
from dist_prep.loader.sources.token_file import FileSource


class LitChunk(FileSource):
    source_traits = Traits(prepacked=True)

    def __init__(self, path: str, *, with_fill: bool = False) -> None:
        super().__init__(lit.Chunk, path)
        self._fill = 0 if with_fill else lit.fill_of(path, self._open())

    def __len__(self) -> int:
        return 1

    def lengths(self) -> list[int]:
        return [self._open().size - self._fill]

    def fingerprint(self) -> str:
        whole = super().fingerprint()
        return digest(whole, self._fill) if self._fill else whole

    def earlier_forms(self) -> Iterator[Source]:
        if self._fill:  # a state may be older than the rule that leaves it out
            yield LitChunk(self._path, with_fill=True)

    def read(self, document: int, start: int, stop: int) -> Array:
        chunk: lit.Chunk = self._open()
        return chunk.tokens(start, stop)
