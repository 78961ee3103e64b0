"""Datasets as the inputs of a job, which is then their *child*.

To the job, each shard is an input, and a document's line is its place there. Only when the child is
stored are these turned back into origins, which name the first source's file and line.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from dist_prep.arrays import Array
from dist_prep.datasets.dataset import Dataset
from dist_prep.datasets.input_records import InputRecord
from dist_prep.datasets.job import Ancestor
from dist_prep.datasets.shard_files import TOKENS, Sidecar
from dist_prep.inputs.catalog import Catalog
from dist_prep.inputs.file_formats import FORMATS, SHARD
from dist_prep.inputs.stored_texts import StoredTexts
from dist_prep.storage import store
from dist_prep.storage.paths import path_below


@dataclass(frozen=True)
class Parent:
    """A dataset; or one for each key, if document N of each is from the same record."""

    datasets: tuple[Dataset, ...]
    is_held_out: bool = False
    partition: bytes = b""
    first_input: int = 0  # where its source files start in `Parents.inputs`
    texts: StoredTexts | None = None  # only if the job needs them


@dataclass(frozen=True, eq=False)
class Parents:
    each: Sequence[Parent]
    text_fields: Sequence[str]  # the name of each key's text in a record
    inputs: Sequence[InputRecord]  # the raw files of all the parents, which the child lists too
    named_folders: frozenset[str]  # those that the first jobs were given; `_path` starts there
    ancestors: tuple[Ancestor, ...]  # the parents' jobs, and those of their own parents
    fingerprints: Sequence[Sidecar] = ()  # the hashes and sketches that are copied

    @property
    def first(self) -> Dataset:
        return self.each[0].datasets[0]

    @cached_property
    def shards(self) -> dict[str, tuple[Parent, range]]:
        """By the path of its tokens: whose it is, and its documents."""
        return {
            TOKENS.path(name): (parent, range(*span))
            for parent in self.each
            for name, span in zip(
                parent.datasets[0].shards, pairwise(parent.datasets[0].document_edges), strict=True
            )
        }

    def catalog(self) -> Catalog:
        found = store.each(store.stat, self.shards, remote=self.first.remote)
        catalog = Catalog(list(zip(self.shards, found, strict=True)))
        catalog.formats[:] = FORMATS.index(SHARD)
        return catalog

    def origins(self, shard: str, lines: Array) -> Array:
        """For some documents of a shard that lie close together."""
        parent, documents = self.shards[shard]
        numbers = documents.start + lines - 1
        first = int(numbers.min())
        found = parent.datasets[0].origins_of(first, int(numbers.max()) + 1)[numbers - first]
        found["input"] += parent.first_input
        return np.asarray(found)

    def origin(self, shard: str, line: int) -> tuple[str, int]:
        """The name of its input, and its line there."""
        item, line = self.origins(shard, np.array([line]))[0].tolist()
        return self.inputs[item].facts.name, line

    def named_path(self, item: int) -> str:
        record = self.inputs[item]
        return (
            path_below(record.recorded_path, self.named_folders)
            if self.named_folders
            else record.facts.name
        )
