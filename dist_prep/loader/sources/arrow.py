"""An fms-fsdp Arrow shard as a source."""

import os
from dataclasses import replace

from dist_prep.arrays import Array
from dist_prep.formats import arrow_shard
from dist_prep.loader.sources.base import Traits
from dist_prep.loader.sources.token_file import FileSource
from dist_prep.storage import receipt


class ArrowShard(FileSource):
    source_traits = Traits(lacks_separators=True)

    def __init__(self, path: str) -> None:
        super().__init__(arrow_shard.Shard, path)
        self._count = len(self._shard)
        export = os.path.dirname(os.path.dirname(path))
        listing = receipt.read_receipt(receipt.of_folder(export))
        if listing and os.path.relpath(path, export) in listing.files:
            self.source_traits = replace(self.source_traits, eod=listing.eod)

    @property
    def _shard(self) -> arrow_shard.Shard:
        shard: arrow_shard.Shard = self._open()
        return shard

    def __len__(self) -> int:
        return self._count

    def lengths(self) -> list[int]:
        shard = self._shard
        return [len(shard.document(number)) for number in range(len(shard))]

    def read(self, document: int, start: int, stop: int) -> Array:
        return self._shard.document(document)[start:stop].copy()
