"""`PREFIX.json`, which depends only on the input and the options, and `PREFIX.run.json`."""

import json
import types
import typing
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from dist_prep.errors import check_version, damaged
from dist_prep.formats.documents import Extent
from dist_prep.formats.megatron import DType

FORMAT = "dist_prep"
VERSION = 1
_MARKS = (b'"format": "dist_prep"', b'"format":"dist_prep"', b'"idx_checksum"')  # any one will do


@dataclass(frozen=True)
class TokenizerFacts:
    sha256: str
    vocab_size: int
    bos: int | None  # added in front of each document
    eod: int | None  # added after each document
    special_tokens: str  # "text" or "parse"
    template: bool  # whether the tokenizer's own template surrounds each sequence


@dataclass(frozen=True)
class Options:
    """The settings, beyond the tokenizer's, that decide the tokens."""

    key: str
    seed: int | None  # None if not shuffled
    partitions: int  # above 1 for the order of Megatron's --partitions
    count: int | None
    holdout: float | None
    split: str  # "train" or "valid"
    sentences: str | None  # the language of the sentence splitter
    keep_newlines: bool


@dataclass(frozen=True)
class Counts:
    """records = documents + elsewhere + the sum of skipped."""

    records: int
    elsewhere: int  # documents on the other side of a holdout
    skipped: dict[str, int]
    repaired: int  # texts in which a lone surrogate became U+FFFD


@dataclass(frozen=True)
class Shard:
    suffix: str  # follows the dataset's prefix: "" or "-00000"
    documents: int
    sequences: int
    tokens: int
    bin_checksum: str
    idx_checksum: str

    @property
    def size(self) -> Extent:
        return Extent(self.documents, self.sequences, self.tokens)


@dataclass(frozen=True)
class InputFacts:
    name: str  # relative to the inputs' common root
    format: str
    size: int
    sample: str  # the sampled hash


@dataclass(frozen=True)
class Manifest:
    dtype: str
    documents: int
    sequences: int
    tokens: int
    tokenizer: TokenizerFacts | None  # None for tokens that were made elsewhere
    options: Options | None
    counts: Counts
    shards: list[Shard]
    origins_checksum: str
    inputs: list[InputFacts]

    @property
    def token_type(self) -> DType:
        return np.dtype(self.dtype).newbyteorder("<")

    @cached_property
    def marks_known(self) -> bool:
        """Whether `tokenizer` tells all: a builder's user may have put in a BOS or EOS."""
        return bool(self.tokenizer) and all(item.format != "builder" for item in self.inputs)

    def to_bytes(self) -> bytes:
        named = {field.name: getattr(self, field.name) for field in fields(self)}
        return _dump({"format": FORMAT, "version": VERSION, **named})


def _dump(value: dict[str, Any]) -> bytes:
    return json.dumps(value, indent=1, default=vars).encode() + b"\n"


def _build(kind: Any, value: Any, where: str) -> Any:
    """`value` as the annotated type `kind`; a ValueError says what does not fit."""
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if value is None else _build(inner[0], value, where)
    if type(value) is not (dict if is_dataclass(kind) else origin or kind):
        raise ValueError(f"{where} is missing or has the wrong type")
    if origin is list:
        return [_build(inner[0], item, where) for item in value]
    if origin is dict:
        return {name: _build(inner[1], item, name) for name, item in value.items()}
    if is_dataclass(kind):
        parts = [
            _build(field.type, value.get(field.name, ...), field.name) for field in fields(kind)
        ]
        return cast(Any, kind)(*parts)
    if isinstance(value, int) and where != "seed" and not 0 <= value < 1 << 62:
        raise ValueError(f"{where} is {value}")
    return value


def read_manifest(prefix: str) -> Manifest | None:
    """None if there is no manifest of ours."""
    path = prefix + ".json"
    try:
        with open(path, "rb") as file:
            data = file.read(4096)
            if not any(mark in data for mark in _MARKS):
                return None  # another tool's file, or the corpus itself, under the same name
            data += file.read()
    except FileNotFoundError:
        return None
    try:
        raw = json.loads(data)
        if type(raw) is not dict or raw.get("format") != FORMAT:
            raise ValueError("it does not name its format")
        check_version(path, _build(int, raw.get("version"), "version"), VERSION)
        manifest: Manifest = _build(Manifest, raw, "the manifest")
        total = [sum(shard.size[n] for shard in manifest.shards) for n in range(3)]
        if total != [manifest.documents, manifest.sequences, manifest.tokens]:
            raise ValueError("its shards do not add up to its totals")
        if [shard.suffix for shard in manifest.shards] not in (
            [""],
            [shard_suffix(n) for n in range(len(manifest.shards) or 1)],
        ):
            raise ValueError("its shards are misnamed")
        if manifest.dtype not in ("uint16", "int32"):
            raise ValueError(f"dtype is {manifest.dtype!r}")
    except (ValueError, RecursionError) as error:
        raise damaged(path, str(error)) from None
    return manifest


def shard_suffix(number: int) -> str:
    return f"-{number:05d}"


def run_bytes(facts: dict[str, Any]) -> bytes:
    return _dump({"format": FORMAT + ".run", "version": VERSION, **facts})


def read_run(prefix: str) -> dict[str, Any]:
    """What is known of the run that wrote a dataset. The file is optional, so this may be empty."""
    try:
        with open(prefix + ".run.json", "rb") as file:
            facts = json.load(file)
    except (FileNotFoundError, ValueError):
        return {}
    return facts if type(facts) is dict and facts.get("version") == VERSION else {}
