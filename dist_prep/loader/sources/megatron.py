"""One of our datasets, or any Megatron pair, as a source."""

from collections.abc import Iterator, Sequence

import numpy as np

from dist_prep.arrays import Array
from dist_prep.columns.marks import Marks
from dist_prep.datasets.dataset import Dataset
from dist_prep.datasets.group.opening import Member
from dist_prep.datasets.manifest import Shard
from dist_prep.loader.sources.base import (
    Joined,
    Piece,
    Sliced,
    Source,
    Traits,
    check_number,
    check_path,
    digest,
)
from dist_prep.loader.sources.token_file import sample_of
from dist_prep.recipe.recorded import recorded_template, warn_of_inner_templates

_AT_ONCE = 1 << 20


def _fingerprint(shard: Shard) -> str:
    return digest(shard.bin_checksum, shard.idx_checksum, *filter(None, [shard.mask_checksum]))


class DatasetSource(Sliced):
    """`concat` and `pad` need no scan of it, and no memory per document."""

    def __init__(self, dataset: Dataset, shard_of: Dataset | None = None) -> None:
        if shard_of and shard_of.masked:
            dataset = shard_of.one_shard(dataset.prefix)  # only the manifest knows of its mask
        self._dataset = dataset
        self._whole = shard_of or dataset
        self._first = shard_of.first_document_of(dataset.prefix) if shard_of else 0
        manifest = self._whole.manifest
        # A bucket's shards are opened as they are needed.
        lazy = dataset.remote and dataset.manifest
        self.source_traits = Traits(
            tokenizer=manifest.tokenizer if manifest else None,
            stamp=digest(*(self.file_fingerprints() if lazy else dataset.stamps())),
            marks_known=bool(manifest and manifest.marks_known),
            remote=dataset.remote,
            masked=dataset.masked,
        )

    def __len__(self) -> int:
        return self._dataset.size.documents

    def lengths(self) -> Array:
        firsts = range(0, len(self), _AT_ONCE)
        spans = (self._dataset.bounds(at, min(at + _AT_ONCE, len(self))) for at in firsts)
        return np.concatenate([np.zeros(0, np.int64), *map(np.diff, spans)])

    def read(self, document: int, start: int, stop: int) -> Array:
        base = self._dataset.span(document)[0]
        return self._dataset.tokens(base + start, base + stop)

    def file_fingerprints(self) -> list[str]:
        if manifest := self._dataset.manifest:
            return list(map(_fingerprint, manifest.shards))
        pair = self._dataset.pair(0)
        return [sample_of(pair.index, pair.bin)]

    def fingerprint(self) -> str:
        each = self.file_fingerprints()
        return each[0] if len(each) == 1 else digest(*each)

    def earlier_forms(self) -> Iterator[Source]:
        if manifest := self._dataset.manifest:
            for count in range(len(manifest.generations), 0, -1):
                yield DatasetSource(Dataset(self._dataset.prefix, manifest.earlier(count)))

    def mask_of(self, pieces: Sequence[Piece]) -> Array:
        starts = (self._dataset.span(document)[0] for document, _, _ in pieces)
        found = (
            self._dataset.mask(at + a, at + b) for at, (_, a, b) in zip(starts, pieces, strict=True)
        )
        return np.concatenate([np.zeros(0, bool), *found])

    def template_marks(self, tokenizer: str | None) -> Marks:
        if template := recorded_template(self._whole, tokenizer, "tokenizer="):
            warn_of_inner_templates(self._dataset)
        return template

    def joined_size(self) -> int:
        return self._dataset.size.tokens

    def length_of(self, document: int) -> int:
        start, stop = self._dataset.span(document)
        return stop - start

    def start_of(self, document: int) -> int:
        return self._dataset.span(document)[0]

    def read_joined(self, start: int, stop: int) -> tuple[Array, list[Piece]]:
        pieces = self._dataset.pieces(start, stop)
        return self._dataset.tokens(start, stop), pieces

    def joined_tokens_at(self, places: Array) -> Array:
        return self._dataset.tokens_at(places)

    def origin_of(self, document: int) -> tuple[str | None, int]:
        return self._whole.prefix, self._first + document

    def number_from_origin(self, path: str | None, number: int) -> int | None:
        check_number(number, self._whole.size.documents)
        check_path(path, self._whole.prefix)
        return number - self._first if 0 <= number - self._first < len(self) else None


class GroupSource(Joined):
    """Some datasets of one group."""

    def __init__(self, members: Sequence[Member], with_the_rest: Sequence[Member] = ()) -> None:
        super().__init__([DatasetSource(each.dataset) for each in members])
        self._members, self._with_the_rest = members, with_the_rest

    def earlier_forms(self) -> Iterator[Source]:
        """An append gives each partition one more generation, and may add partitions."""
        manifests = {each.prefix: each.manifest for each in self._members if each.manifest}
        for appends in range(1, max(len(each.generations) for each in manifests.values()) + 1):
            yield GroupSource(
                [
                    Member(prefix, each.earlier(len(each.generations) + 1 - appends))
                    for prefix, each in manifests.items()
                    if len(each.generations) >= appends
                ]
            )
        if len(self._with_the_rest) > len(self._members):  # a state may count a partition twice
            yield GroupSource(self._with_the_rest)
