"""One of our datasets, or any Megatron pair, as a source."""

import numpy as np

from dist_prep.arrays import Array
from dist_prep.errors import UsageError
from dist_prep.formats.dataset import Dataset
from dist_prep.loader.sources.base import Piece, Sliced, digest
from dist_prep.loader.sources.token_file import sample_of
from dist_prep.recipe.marks import Marks
from dist_prep.recipe.recorded import recorded_template, warn_of_inner_templates

_SLAB = 1 << 20


class DatasetSource(Sliced):
    """`concat` and `pad` need no scan of it, and no memory per document."""

    def __init__(self, prefix: str, shard_of: Dataset | None = None) -> None:
        self._dataset = dataset = Dataset(prefix)
        self._stamp = digest(*dataset.stamps())
        self._whole = shard_of or dataset
        manifest = self._whole.manifest
        self._tokenizer = manifest.tokenizer if manifest else None
        self._marks_known = bool(manifest and manifest.marks_known)

    def __len__(self) -> int:
        return self._dataset.size.documents

    def lengths(self) -> Array:
        firsts = range(0, len(self), _SLAB)
        slabs = (self._dataset.bounds(at, min(at + _SLAB, len(self))) for at in firsts)
        return np.concatenate([np.zeros(0, np.int64), *map(np.diff, slabs)])

    def read(self, document: int, start: int, stop: int) -> Array:
        base = self._dataset.span(document)[0]
        return self._dataset.tokens(base + start, base + stop)

    def _fingerprints(self) -> list[str]:
        if manifest := self._dataset.manifest:
            return [digest(shard.bin_checksum, shard.idx_checksum) for shard in manifest.shards]
        pair = self._dataset.pair(0)
        return [sample_of(pair.index, pair.bin)]

    def fingerprint(self) -> str:
        each = self._fingerprints()
        return each[0] if len(each) == 1 else digest(*each)

    def _template(self, tokenizer: str | None) -> Marks:
        try:
            template = recorded_template(self._whole, tokenizer)
        except UsageError as error:
            raise UsageError(str(error).replace("Pass --tokenizer", "Pass tokenizer=")) from None
        if template:
            warn_of_inner_templates(self._dataset)
        return template

    def _tokens(self) -> int:
        return self._dataset.size.tokens

    def _length(self, document: int) -> int:
        start, stop = self._dataset.span(document)
        return stop - start

    def _stretch(self, start: int, stop: int) -> tuple[Array, list[Piece]]:
        pieces = self._dataset.pieces(start, stop)
        return self._dataset.tokens(start, stop), pieces

    def _tokens_at(self, places: Array) -> Array:
        return self._dataset.tokens_at(places)

    def _origin(self, document: int) -> tuple[str | None, int]:
        return self._dataset.prefix, document
