"""Random access to a dataset's documents, their texts, their origins and their kept fields."""

import os
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex, overload

from dist_prep.arrays import Array, DType
from dist_prep.datasets.dataset import Dataset, position
from dist_prep.storage.paths import StrPath

if TYPE_CHECKING:
    from dist_prep.recipe.decoding import Decoder


class Origin(NamedTuple):
    path: str
    line: int  # from 1


class TokenDataset:
    """The documents of a dataset that `encode` wrote, or of any Megatron pair.

        >>> documents = TokenDataset("out/web")
        >>> documents[7]
        array([ 415, 2936, 9060,    2], dtype=uint16)

    It can be pickled, and used from forked or spawned workers. `text` needs `tokenizer` only if
    that is no longer where the dataset's run found it.
    """

    def __init__(self, prefix: StrPath, *, tokenizer: StrPath | None = None) -> None:
        self._dataset, self._tokenizer = Dataset(prefix), os.fspath(tokenizer or "") or None
        self._dataset.pair(0)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_decoder"}

    @property
    def dtype(self) -> DType:
        return self._dataset.dtype

    @property
    def num_tokens(self) -> int:
        return self._dataset.size.tokens

    def __len__(self) -> int:
        return self._dataset.size.documents

    @overload
    def __getitem__(self, index: SupportsIndex) -> Array: ...
    @overload
    def __getitem__(self, index: slice) -> list[Array]: ...
    def __getitem__(self, index: SupportsIndex | slice) -> Array | list[Array]:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        return self._dataset.document(position(index, len(self), "document"))

    @property
    def prefix(self) -> str:
        return self._dataset.prefix

    def mask(self, index: SupportsIndex) -> Array:
        """Which of a document's tokens are trained on: all, where no mask is stored."""
        return self._dataset.mask(*self._dataset.span(position(index, len(self), "document")))

    @cached_property
    def _decoder(self) -> "Decoder":
        from dist_prep.recipe.decoding import Decoder
        from dist_prep.recipe.recorded import tokenizer_files

        return Decoder(self._dataset, tokenizer_files(self._dataset, self._tokenizer))

    def text(self, index: SupportsIndex) -> str:
        """A document decoded, without the BOS and EOD that were put around it."""
        return self._decoder.text(self[index])

    @cached_property
    def _input_paths(self) -> list[str]:
        return self._dataset.input_paths(None)

    def origin(self, index: SupportsIndex) -> Origin:
        """The input and the line that a document was made from."""
        number = position(index, len(self), "document")
        item, line = self._dataset.origins_of(number, number + 1)[0].tolist()
        return Origin(self._input_paths[item], line)

    def fields(self, index: SupportsIndex) -> dict[str, Any]:
        """What `--keep` stored for a document."""
        number = position(index, len(self), "document")
        return self._dataset.fields(number, number + 1)[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[number] for number in range(len(self)))
