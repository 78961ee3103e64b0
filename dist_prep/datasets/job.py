"""A job of `encode` as one value. A dataset stores it once, in its run record.

A rerun, an append, `verify --source`, `show` and `info --config` all start from it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from dist_prep.datasets.job_file import with_paths
from dist_prep.datasets.manifest import Counts, TokenizerFacts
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


@dataclass(frozen=True)
class Ancestor:
    """A dataset or a group that was an input of a job, as it was then."""

    output: str
    identity: str
    job: Job | None  # None unless `encode` made all of it alike
    counts: Counts
    inputs: tuple[int, int]  # the start and the stop of its inputs among its child's
    chat: dict[str, Any] | None = None  # as in the run record
    parents: tuple["Ancestor", ...] = ()

    def with_paths(self, change: Callable[[str], str]) -> Self:
        job = self.job and self.job.with_paths(change)
        job = job and replace(
            job, tokenizer=replace(job.tokenizer, name=change(job.tokenizer.name))
        )
        parents = tuple(each.with_paths(change) for each in self.parents)
        return replace(self, output=change(self.output), job=job, parents=parents)


def line_of_descent(parents: Sequence[Ancestor]) -> list[Ancestor]:
    """From the oldest to the parent. It is empty unless each had just one parent."""
    if len(parents) != 1:
        return []
    older = line_of_descent(parents[0].parents)
    return [*older, parents[0]] if older or not parents[0].parents else []
