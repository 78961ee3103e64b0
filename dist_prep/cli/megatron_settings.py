"""A Megatron command line as settings for `encode`. docs/megatron.md gives the rules."""

import logging
import os
from typing import Any

from dist_prep.cli.megatron_flags import BERT, HUGGING_FACE, REFUSED, SENTENCEPIECE, TYPES
from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import on_root
from dist_prep.datasets.group import names
from dist_prep.datasets.job import TokenizerSource
from dist_prep.encoders.encoder import Policy
from dist_prep.errors import UsageError
from dist_prep.inputs.hub import dataset_files
from dist_prep.jobs.encode.prepare.settings import EncodeSettings
from dist_prep.jobs.paths import as_output
from dist_prep.options.parsing import parse_options

log = logging.getLogger(__name__)


def _refuse(flag: str, why: str) -> UsageError:
    return UsageError(f"{flag} is not supported: {why}.")


def _tokenizer(flags: dict[str, Any]) -> TokenizerSource:
    kind, vocab = flags["tokenizer_type"], flags.get("vocab_file")
    if kind not in TYPES:
        raise _refuse(
            f"--tokenizer-type {kind}",
            f"choose from {', '.join(TYPES)}, or give `dist-prep encode` a tiktoken rank file",
        )
    if kind in BERT:
        lowercase = kind == "BertWordPieceLowerCase"
        default = f"google-bert/bert-large-{'uncased' if lowercase else 'cased'}"
        return TokenizerSource(vocab or default, lowercase=lowercase, alone=bool(vocab))
    if kind == "GPT2BPETokenizer":
        return TokenizerSource(
            vocab or "openai-community/gpt2", merges=flags.get("merge_file"), alone=bool(vocab)
        )
    if "tokenizer_model" not in flags:
        raise UsageError(f"--tokenizer-type {kind} needs --tokenizer-model.")
    if vocab and kind in HUGGING_FACE:
        raise _refuse(f"--vocab-file with {kind}", "the model's own files define its vocabulary")
    return TokenizerSource(flags["tokenizer_model"])


def translate(comm: Communicator, flags: dict[str, Any]) -> EncodeSettings:
    """Collective."""
    for flag, (_, why) in REFUSED.items():
        if flag in flags:
            raise _refuse(flag, why)
    if flags["dataset_impl"] != "mmap":
        raise _refuse(f"--dataset-impl {flags['dataset_impl']}", "Megatron-LM reads only mmap")
    if flags["merge"] == "both":
        raise _refuse("--merge both", "both give the same bytes, so choose one")
    tokenizer, kind = _tokenizer(flags), flags["tokenizer_type"]
    eod, shuffle, split = ("append_eod" in flags, "shuffle" in flags, "split_sentences" in flags)
    policy = Policy(
        eod=eod,
        eod_token=flags.get("eod_token", "[SEP]" if kind in BERT else None) if eod else None,
        special_tokens="text" if kind in SENTENCEPIECE else "parse",
        template=kind not in SENTENCEPIECE
        and "tokenizer_hf_no_include_special_tokens" not in flags,
    )
    if shuffle and comm.rank == 0:
        log.warning("--shuffle uses dist_prep's order, which is not Megatron-DeepSpeed's")
    prefix, level = as_output(flags["output_prefix"]), "sentence" if split else "document"
    inputs = on_root(comm, "list", lambda: _inputs(flags["input"], flags.get("split")))
    return EncodeSettings(
        inputs,
        prefix,
        {key: f"{names.of_key(prefix, key)}_{level}" for key in flags["json_keys"]},
        tokenizer,
        policy,
        parse_options(
            key=flags["json_keys"],
            split_sentences=split,
            lang=flags["lang"],
            keep_newlines=split and "keep_newlines" in flags,
            shuffle=shuffle,
            seed=flags["seed"],
            partitions=1 if shuffle or "keep_sequential_samples" in flags else flags["partitions"],
            count=flags.get("count"),
            keep_empty=True,
            merge=flags["merge"],
            scratch=flags.get("scratch"),
            on_error=flags["on_error"],
            max_record_size=flags["max_record_size"],
            index_dir=flags.get("index_dir"),
            data_root=flags.get("data_root"),
            overwrite=True,
        ),
    ).checked()


def _inputs(name: str, split: str | None) -> tuple[str, ...]:
    if os.path.isdir(name) and (split or os.path.exists(os.path.join(name, "dataset_dict.json"))):
        folder = os.path.join(name, split or "train")
        return (folder,) if os.path.isdir(folder) else dataset_files(name, split or "train")
    return (
        (name,)
        if os.path.exists(name) or _names_files(name)
        else dataset_files(name, split or "train")
    )


def _names_files(name: str) -> bool:
    """Whether a name that does not exist is a glob or a mistyped path, rather than a dataset's."""
    suffixes = (".json", ".jsonl", ".gz", ".zst", ".parquet", ".arrow")
    odd = name.count("/") > 1 or name.startswith(("/", ".")) or any(c in name for c in "*?[")
    return odd or name.lower().endswith(suffixes)
