"""The settings of `encode`, checked once."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass

from dist_prep.cluster.paths import StrPath, absolute
from dist_prep.encoders.encoder import Policy
from dist_prep.encoders.load import TokenizerSource
from dist_prep.errors import UsageError, check_choice
from dist_prep.inputs.batch import MAX_RECORD

MEMORY = "1G"
LEAST_MEMORY = 1 << 16


def parse_size(name: str, value: int | str, least: int = 1) -> int:
    """Bytes, from a number or from text such as 64M or 1.5G. The units are powers of 1024."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])i?)?b?", str(value).strip().lower())
    if not match:
        raise UsageError(f"{name} is {value!r}. Give a size such as 64M or 2G.")
    size = int(float(match[1]) * (1 << 10 * " kmgt".index(match[2] or " ")))
    if size < least:
        raise UsageError(f"{name} is {value!r}. Give at least {least:,} bytes, as in 64M or 2G.")
    return size


def as_paths(paths: StrPath | Iterable[StrPath]) -> tuple[str, ...]:
    several = [paths] if isinstance(paths, str | os.PathLike) else paths
    return tuple(str(os.fspath(path)) for path in several)


def as_folder(path: StrPath | None) -> str | None:
    return None if path is None else absolute(path)


def as_output(path: StrPath, example: str = "web") -> str:
    path = os.fspath(path)
    if os.path.basename(path) in ("", ".", ".."):
        raise UsageError(f"-o {path} is a folder. Add a name, as in {os.path.join(path, example)}.")
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def key_suffix(key: str) -> str:
    return "_" + re.sub(r"[/\0]", "_", key)


@dataclass(frozen=True)
class EncodeSettings:
    inputs: tuple[str, ...]
    output: str  # names the work folder
    prefixes: dict[str, str]  # each key's dataset
    tokenizer: TokenizerSource
    policy: Policy
    sentences: str | None = None  # the language to split by
    keep_newlines: bool = False
    keep_empty: bool = False  # write a document with no tokens, as Megatron does
    seed: int | None = None  # None if not shuffled
    partitions: int = 1  # records are dealt to this many piles, which are then joined
    count: int | None = None
    holdout: float | None = None
    on_error: str = "fail"
    dtype: str = "auto"
    max_record: int = MAX_RECORD
    shard_size: int | None = None
    memory: int = parse_size("--memory", MEMORY)
    merge: str = "auto"
    scratch: str | None = None
    index_dir: str | None = None
    data_root: str | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        check_choice("--on-error", self.on_error, "fail", "skip")
        check_choice("--dtype", self.dtype, "auto", "uint16", "int32")
        check_choice("--merge", self.merge, "auto", "parallel", "serial")
        check_choice("--engine", self.policy.engine, "auto", "reference")
        check_choice("--special-tokens", self.policy.special_tokens, "text", "parse")
        if self.count is not None and self.count < 1:
            raise UsageError(f"--count is {self.count}. Give 1 or more.")
        if self.partitions < 1:
            raise UsageError(f"--partitions is {self.partitions}. Give 1 or more.")
        if self.holdout is not None and not 0 < self.holdout < 1:
            raise UsageError(f"--holdout is {self.holdout}. Give a fraction, such as 0.001.")
        if self.policy.eod_token is not None and not self.policy.eod:
            raise UsageError("--eod-token and --no-eod contradict each other. Give one.")
        if self.keep_newlines and not self.sentences:
            raise UsageError("--keep-newlines needs --split-sentences.")
        if not self.prefixes or not all(self.prefixes):
            raise UsageError("--key is empty. Name the field that holds the text.")
        if len(set(self.datasets)) < len(self.datasets):
            raise UsageError("two keys would write the same dataset. Encode them separately.")

    def splits(self, key: str) -> list[str]:
        """The prefix of a key's training set, then of its held-out set if there is one."""
        return [self.prefixes[key]] + [self.prefixes[key] + "_valid"] * bool(self.holdout)

    @property
    def datasets(self) -> list[str]:
        return [prefix for key in self.prefixes for prefix in self.splits(key)]
