"""`PREFIX.json`, the manifest. It depends only on the input and the options.

A field with a default is optional. At that default it is left out of the file and of a job's
identity, so that adding one changes neither for the jobs that do not use it.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, cast

import msgspec
import numpy as np

from dist_prep.arrays import DType
from dist_prep.columns.documents import Extent, total_extent
from dist_prep.datasets.stored_options import options_from
from dist_prep.options import Options
from dist_prep.storage import store
from dist_prep.storage.stored_json import dump, load, parsing, stated

FORMAT = "dist_prep"
VERSION = 2
Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]
SKIPPED, RUN = ".skipped.jsonl", ".run.json"
# Patterns for the names of shards. A tagged one is named by its checksums, and is written in place.
TAGGED_SUFFIX = r"-\d{5,}-[0-9a-f]{8}"
SHARD_SUFFIX = rf"(?:{TAGGED_SUFFIX}|-\d{{5,}})"
# Of a shard's files, the index first. The manifest has each one's checksum as NAME_checksum.
SHARD_ENDINGS = {
    "idx": ".idx",
    "bin": ".bin",
    "mask": ".mask",
    "hash": ".hash",
    "sketch": ".sketch",
    "fields": ".fields.jsonl",
    "ends": ".fields.ends",
}
_MARKS = (b'"format": "dist_prep"', b'"format":"dist_prep"', b'"idx_checksum"')  # any one will do
# `same_as` for the datasets and loader states that do not record it: GPT-2's tokenizer.json.
PUBLISHED_FORMS = {
    "8414cab924d8b9b33013f0d221c5862f365ee9be39c5c2bfae8a5a9e970478a6": (
        "f2ad3f7833ac0c4640cde4550d931d18dda9f91a8e2275c6303455df2d08d728"
    )
}


@dataclass(frozen=True)
class Template:
    before: tuple[Count, ...]
    after: tuple[Count, ...]


@dataclass(frozen=True)
class TokenizerFacts:
    sha256: str
    vocab_size: Count
    bos: Count | None  # added in front of each document
    eod: Count | None  # added after each document
    special_tokens: str  # "text" or "parse"
    template: bool  # whether the tokenizer's own template surrounds each sequence
    # These follow from the above. Release 0.1 did not record them.
    template_ids: Template | None = None
    same_as: str | None = None  # the hash of a vocab.json and merges.txt that give the same ids

    @property
    def identity(self) -> dict[str, Any]:
        """What decides a job's tokens, without what only describes them."""
        return stated(replace(self, template_ids=None, same_as=None))

    def is_same_tokenizer(self, other: "TokenizerFacts") -> bool:
        """Whether the same text gives the same ids, whatever was added around them."""
        ours, theirs = (
            each.same_as or PUBLISHED_FORMS.get(each.sha256, each.sha256) for each in (self, other)
        )
        return self.sha256 == other.sha256 or ours == theirs


@dataclass(frozen=True)
class Counts:
    """records = documents + elsewhere + the sum of skipped."""

    records: Count
    elsewhere: Count  # documents on the other side of a holdout, or in other partitions
    skipped: dict[str, Count]
    repaired: Count  # texts in which a lone surrogate became U+FFFD


@dataclass(frozen=True)
class Shard:
    suffix: str  # follows the dataset's prefix: "", "-00000" or "-00000-1f2e3d4c"
    documents: Count
    sequences: Count
    tokens: Count
    bin_checksum: str
    idx_checksum: str
    mask_checksum: str | None = None
    hash_checksum: str | None = None
    # For a shard with a `.src` of its own, which counts inputs and its first one's lines from here.
    origins_checksum: str | None = None
    first_input: Count = 0
    first_line: Count = 0
    sketch_checksum: str | None = None
    fields_checksum: str | None = None
    ends_checksum: str | None = None
    field_bytes: Count = 0

    @property
    def size(self) -> Extent:
        return Extent(self.documents, self.sequences, self.tokens, self.field_bytes)

    @property
    def number(self) -> int:
        return int(self.suffix.split("-")[1]) if self.suffix else 0

    def checksum(self, file: str) -> str | None:
        return cast(str | None, getattr(self, f"{file}_checksum"))

    @property
    def endings(self) -> list[str]:
        """Of its own files, the index first."""
        files = [ending for name, ending in SHARD_ENDINGS.items() if self.checksum(name)]
        return [*files, ".src"] if self.origins_checksum else files


@dataclass(frozen=True)
class InputFacts:
    name: str  # relative to the inputs' common root
    format: str
    size: Count
    sample: str  # the sampled hash


@dataclass(frozen=True)
class Generation:
    """What a dataset held before an append."""

    shards: Count
    inputs: Count
    counts: Counts


@dataclass(frozen=True)
class SkipList:
    size: Count
    checksum: str  # its CRC-32


@dataclass(frozen=True)
class Sketches:
    version: Count
    layout: str  # which parts a record has, such as "texts" or "pairs"


@dataclass(frozen=True)
class Manifest:
    dtype: str
    documents: Count
    sequences: Count
    tokens: Count
    tokenizer: TokenizerFacts | None  # None for tokens that were made elsewhere
    options: dict[str, Any] | None  # see `stored_options`
    counts: Counts
    shards: list[Shard]
    origins_checksum: str  # of PREFIX.src, which serves the shards that have no `.src`
    inputs: list[InputFacts]
    generations: tuple[Generation, ...] = ()  # the earlier ones
    field_bytes: Count = 0
    skip_list: SkipList | None = None  # before release 0.4, None even if there is a list
    compared_by: str | None = None  # what the hashes and sketches are of, if not of the texts
    sketches: Sketches | None = None  # None if there are none, or they are of version 1

    @property
    def size(self) -> Extent:
        return Extent(self.documents, self.sequences, self.tokens, self.field_bytes)

    @property
    def masked(self) -> bool:
        return bool(self.shards[0].mask_checksum)

    @property
    def is_held_out(self) -> bool:
        return self.options is not None and self.options["split"] == "valid"

    @property
    def has_only_held_out(self) -> bool:
        """It is a holdout, or was made from one."""
        return self.is_held_out or bool((self.options or {}).get("of_held_out"))

    @property
    def partition(self) -> str | None:
        """Its value of --partition-by, as JSON."""
        return (self.options or {}).get("partition")

    @property
    def was_split(self) -> bool:
        """Whether it is one side of a holdout."""
        return self.options is not None and self.options["holdout"] is not None

    @cached_property
    def made_with(self) -> Options | None:
        return options_from(self.options) if self.options else None

    def endings(self, *, with_skips: bool = False) -> list[str]:
        """What follows the prefix in the name of each of the dataset's files, this one first."""
        endings = [".json", RUN]
        if not self.shards[0].origins_checksum:
            endings.append(".src")
        if with_skips and (self.skip_list or (self.counts.skipped and not self.is_held_out)):
            endings.append(SKIPPED)
        return endings + [shard.suffix + each for shard in self.shards for each in shard.endings]

    def holding(self, shards: list[Shard], **others: Any) -> "Manifest":
        sizes: dict[str, Any] = total_extent(each.size for each in shards)._asdict()
        return replace(self, shards=shards, **(sizes | others))

    def earlier(self, generations: int) -> "Manifest":
        """As it was with only its first `generations`."""
        if generations > len(self.generations):
            return self
        *before, last = self.generations[:generations]
        rest = {"inputs": self.inputs[: last.inputs], "counts": last.counts, "skip_list": None}
        return self.holding(self.shards[: last.shards], generations=tuple(before), **rest)

    @property
    def token_type(self) -> DType:
        return np.dtype(self.dtype).newbyteorder("<")

    @cached_property
    def marks_known(self) -> bool:
        """Whether `tokenizer` tells all: a builder's user may have put in a BOS or EOS."""
        return bool(self.tokenizer) and all(item.format != "builder" for item in self.inputs)

    def to_bytes(self) -> bytes:
        return dump({"format": FORMAT, "version": VERSION, **stated(self)})


def other_tokenizer(named: Mapping[str, TokenizerFacts | None]) -> tuple[str, str] | None:
    """Two names whose tokenizers differ, if there are such. An unknown one differs from none."""
    known = [(name, facts) for name, facts in named.items() if facts]
    others = (name for name, facts in known if not facts.is_same_tokenizer(known[0][1]))
    return next(((known[0][0], name) for name in others), None)


def _well_named(shards: list[Shard]) -> bool:
    """Those that share PREFIX.src come first, and are numbered without gaps."""
    shared = [each.suffix for each in shards if not each.origins_checksum]
    own = [each.suffix for each in shards[len(shared) :] if each.origins_checksum]
    return (shared == [""] and len(shards) == 1) or (
        0 < len(shards) == len({*shared, *own})
        and shared == [shard_suffix(n) for n in range(len(shared))]
        and all(re.fullmatch(SHARD_SUFFIX, suffix) for suffix in own)
    )


def is_manifest(path: str) -> bool:
    """Another tool's file, or the corpus itself, may have a manifest's name."""
    head = store.read(path, 4096)
    return any(mark in head for mark in _MARKS)


def parse_manifest(path: str, data: bytes) -> Manifest:
    manifest = load(path, data, Manifest, FORMAT, VERSION)
    with parsing(path):
        if manifest.options is not None:
            options_from(manifest.options)
        if total_extent(shard.size for shard in manifest.shards) != manifest.size:
            raise ValueError("its shards do not add up to its totals")
        if not _well_named(manifest.shards):
            raise ValueError("its shards are misnamed")
        if any(not 0 < each.shards <= len(manifest.shards) for each in manifest.generations):
            raise ValueError("a generation has shards that it lacks")
        if manifest.dtype not in ("uint16", "int32"):
            raise ValueError(f"dtype is {manifest.dtype!r}")
    return manifest


def read_manifest(prefix: str) -> Manifest | None:
    """None if there is no manifest of ours."""
    path = prefix + ".json"
    try:
        return parse_manifest(path, store.read(path)) if is_manifest(path) else None
    except (FileNotFoundError, NotADirectoryError):
        return None


def shard_suffix(number: int) -> str:
    return f"-{number:05d}"
