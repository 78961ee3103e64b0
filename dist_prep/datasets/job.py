"""A job of `encode` as one value. A dataset stores it once, in its run record.

A rerun, an append, `verify --source`, `show` and `info --config` all start from it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from dist_prep.datasets.job_file import with_paths
from dist_prep.datasets.manifest import TokenizerFacts
from dist_prep.options import Options


@dataclass(frozen=True)
class TokenizerSource:
    """What the user said about the tokenizer."""

    name: str  # a file, a folder, or a hub id with or without @REVISION
    preset: str | None = None
    merges: str | None = None  # for a vocab.json, if not the merges.txt beside it
    lowercase: bool | None = None  # for a vocab.txt, if its files are not to decide
    alone: bool = False  # without what a model's other files add, as older datasets may have it


@dataclass(frozen=True)
class Job:
    inputs: tuple[str, ...]  # as they were named, but absolute; none if that is not known
    options: Options  # with the hashes of the outside files that it reads
    tokenizer: TokenizerSource
    tokenizer_facts: TokenizerFacts
    dtype: str
    revisions: dict[str, int]  # of the rules that it uses, as in `options.revisions`
    sentence_model_hash: str | None = None

    def with_paths(self, change: Callable[[str], str]) -> Self:
        options = Options(**with_paths(vars(self.options), change))
        return replace(self, inputs=tuple(map(change, self.inputs)), options=options)
