"""The settings of `encode`, checked once."""

import re
from dataclasses import dataclass, replace
from typing import Any

from dist_prep.encoders.encoder import Policy
from dist_prep.encoders.load import TokenizerSource
from dist_prep.errors import UsageError, check_choice
from dist_prep.formats.manifest import Options
from dist_prep.formats.shard_files import ShardFile, files_for
from dist_prep.inputs.names import ALL_FILES, Choice
from dist_prep.inputs.readers import MAX_RECORD, TEXT_UNITS, Reading
from dist_prep.jobs.options import MEMORY, SHARD_BYTES, parse_size
from dist_prep.recipe.functions import Function
from dist_prep.recipe.recipe import fields_read
from dist_prep.storage.paths import is_url


def key_suffix(key: str) -> str:
    return "_" + re.sub(r"[/\0]", "_", key)


@dataclass(frozen=True)
class EncodeSettings:
    inputs: tuple[str, ...]
    output: str  # names the work folder
    prefixes: dict[str, str]  # each key's dataset
    tokenizer: TokenizerSource
    policy: Policy
    options: Options  # as the manifest records them, but for each dataset's key and split
    keep_empty: bool = False  # write a document with no tokens, as Megatron does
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
    choice: Choice = ALL_FILES
    shard_input: int | None = None
    append: bool = False
    assume: str | None = None  # the user's word on an input that cannot be told from an old one
    function: str | Function | None = None  # --map
    chat_template: str | None = None
    dataset: Any = None  # a `datasets.Dataset`, which then stands for standard input

    def __post_init__(self) -> None:
        options = self.options
        check_choice("--on-error", self.on_error, "fail", "skip")
        check_choice("--assume", self.assume or "new", "unchanged", "new")
        check_choice("--quoting", options.quoting or "on", "on", "off")
        check_choice("--dtype", self.dtype, "auto", "uint16", "int32")
        check_choice("--merge", self.merge, "auto", "parallel", "serial")
        check_choice("--engine", self.policy.engine, "auto", "reference")
        check_choice("--special-tokens", self.policy.special_tokens, "text", "parse")
        check_choice("--text-unit", options.text_unit or "file", *TEXT_UNITS)
        if options.count is not None and options.count >= 1 << 62:  # no corpus has so many
            object.__setattr__(self, "options", replace(options, count=None))
        if len(self.prefixes) > 1 and options.holdout and not options.aligned_with:
            first = next(iter(self.prefixes))
            object.__setattr__(self, "options", replace(self.options, holdout_key=first))
        if self.shard_size and (self.shard_input or self.append or is_url(self.output)):
            raise UsageError(
                "--shard-size does not go with --shard-input, --append or a bucket, since its cuts "
                "depend on every earlier document. Use --shard-input."
            )
        if is_url(self.output) and not self.shard_input:
            object.__setattr__(self, "shard_input", SHARD_BYTES)
        if self.append and (self.overwrite or options.count or options.max_tokens):
            raise UsageError("--append does not go with --overwrite, --count or --max-tokens.")
        if options.sample is not None and not 0 < options.sample <= 1:
            raise UsageError(f"--sample is {options.sample}. Give a fraction, such as 0.1.")
        if options.train_on:
            check_choice("--train-on", options.train_on, "assistant", "last", "all")
        if options.sentences and (
            options.train_on or (options.text_template and self.policy.special_tokens == "parse")
        ):
            raise UsageError(
                "--split-sentences does not go with masks, or a template's special tokens."
            )
        if len(self.prefixes) > 1 and (
            options.max_tokens or (options.dedup and options.aligned_with)
        ):
            raise UsageError("--max-tokens, and --dedup with --align-keys, need a single --key.")
        if "-" in self.inputs and not self.from_stdin:
            raise UsageError("standard input, -, must be the only input.")
        if options.aligned_with and len(self.prefixes) < 2:
            raise UsageError("--align-keys needs two or more --key.")
        if options.count is not None and options.count < 1:
            raise UsageError(f"--count is {options.count}. Give 1 or more.")
        if options.partitions < 1:
            raise UsageError(f"--partitions is {options.partitions}. Give 1 or more.")
        if options.holdout is not None and not 0 < options.holdout < 1:
            raise UsageError(f"--holdout is {options.holdout}. Give a fraction, such as 0.001.")
        if self.policy.eod_token is not None and not self.policy.eod:
            raise UsageError("--eod-token and --no-eod contradict each other. Give one.")
        if options.keep_newlines and not options.sentences:
            raise UsageError("--keep-newlines needs --split-sentences.")
        if not self.prefixes or not all(self.prefixes):
            raise UsageError("--key is empty. Name the field that holds the text.")
        if len(set(self.datasets)) < len(self.datasets):
            raise UsageError("two keys would write the same dataset. Encode them separately.")

    @property
    def from_stdin(self) -> bool:
        return self.inputs == ("-",)

    @property
    def direct(self) -> bool:
        """Whether a document's shard and fate are known as soon as it is encoded."""
        options = self.options
        return bool(self.shard_input) and not (
            options.reorders or options.dedup or options.max_tokens
        )

    @property
    def exchanges(self) -> bool:
        """Whether documents travel between ranks on their way to the output."""
        return self.options.reorders or (bool(self.shard_input) and not self.direct)

    @property
    def files(self) -> list[ShardFile]:
        return files_for(
            mask=bool(self.options.chat or self.options.prompt), hashes=self.options.dedup
        )

    @property
    def reading(self) -> Reading:
        keys = () if self.function else fields_read(list(map(self.options_of, self.prefixes)))
        how = self.max_record, self.index_dir, self.options.text_unit, self.choice
        serial, whole = self.merge == "serial", bool(self.function)
        return Reading(keys, *how, serial=serial, whole=whole, quoting=self.options.quoting)

    def splits(self, key: str) -> list[str]:
        """The prefix of a key's training set, then of its held-out set if there is one."""
        return [self.prefixes[key]] + [self.prefixes[key] + "_valid"] * bool(self.options.holdout)

    def options_of(self, key: str, split: str = "train") -> Options:
        return replace(self.options, key=key, split=split)

    @property
    def datasets(self) -> list[str]:
        return [prefix for key in self.prefixes for prefix in self.splits(key)]
