"""`dist_prep.encode`: from its keywords to a job's settings."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from dist_prep.cluster.launch import adopt
from dist_prep.cluster.phase import on_root
from dist_prep.datasets.job import TokenizerSource
from dist_prep.errors import UsageError
from dist_prep.inputs.hub import is_dataset
from dist_prep.jobs.encode.append_to_child import append_to_child, child_at
from dist_prep.jobs.encode.dry_run import preview
from dist_prep.jobs.encode.request import settings_for
from dist_prep.jobs.encode.run import run_encode
from dist_prep.jobs.encode.summary import Summary
from dist_prep.jobs.paths import as_paths
from dist_prep.options import DECLARED
from dist_prep.options.parsing import parse_options
from dist_prep.storage.paths import StrPath


def encode(
    inputs: StrPath | Iterable[StrPath],
    output: StrPath,
    *,
    tokenizer: StrPath | None = None,
    comm: object = None,
    key: str | Sequence[str] = "text",
    bos: bool = False,
    no_eod: bool = False,
    eod_token: str | None = None,
    special_tokens: str | None = None,
    tiktoken_preset: str | None = None,
    split_sentences: bool = False,
    keep_newlines: bool = False,
    lang: str = "english",
    shuffle: bool = False,
    seed: int = 0,
    count: int | str | None = None,
    on_error: str = "fail",
    holdout: float | None = None,
    engine: str = "auto",
    dtype: str = "auto",
    max_record_size: int | str = "256M",
    memory: int | str = "1G",
    merge: str = "auto",
    scratch: StrPath | None = None,
    index_dir: StrPath | None = None,
    data_root: StrPath | None = None,
    shard_size: int | str | None = None,
    overwrite: bool = False,
    split: str | None = None,
    include: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    text_unit: str | None = None,
    align_keys: bool = False,
    shard_input: int | str | None = None,
    append: bool = False,
    where: str | Sequence[str] | None = None,
    template: str | None = None,
    map: str | Callable[[Any], Any] | None = None,
    sample: float | None = None,
    dedup: bool = False,
    max_tokens: int | str | None = None,
    chat: str | None = None,
    chat_template: StrPath | None = None,
    train_on: str | None = None,
    prompt: str | None = None,
    completion: str | None = None,
    dry_run: bool = False,
    assume: str | None = None,
    quoting: str | None = None,
    min_length: int | str | None = None,
    max_length: int | str | None = None,
    chosen: str | None = None,
    rejected: str | None = None,
    chat_arg: str | Sequence[str] | Mapping[str, Any] = (),
    near_dedup: float | None = None,
    dedup_against: StrPath | Sequence[StrPath] = (),
    decontaminate: StrPath | Sequence[StrPath] = (),
    decontaminate_key: str | Sequence[str] = (),
    ngram: int = 8,
    overlap: float = 0.5,
    keep: str | Sequence[str] = (),
    partition_by: str | None = None,
    lines_dir: StrPath | None = None,
    map_depends: StrPath | Sequence[StrPath] = (),
    dedup_by: str | None = None,
    filter: StrPath | Sequence[StrPath] = (),
    score: str | Sequence[str] | Mapping[str, StrPath] = (),
    redact: str | Sequence[str] = (),
    rare_field: str | Sequence[str] = (),
    group_by: str | None = None,
    group_header: str | None = None,
    group_tokens: int | str | None = None,
) -> Summary:
    """Tokenize `inputs` into the dataset at the prefix `output`.

        >>> encode("corpus.jsonl", "out/web", tokenizer="tokenizer.model").tokens
        95500215

    The keywords are the command's flags. `inputs` may also be a `datasets.Dataset`; or datasets
    of ours, which bring their tokenizer.
    It runs in this process alone, unless all ranks of `comm` call it. Failures raise
    DistPrepError, on every rank.
    """
    options = parse_options(**{name: value for name, value in locals().items() if name in DECLARED})
    ranks, paths = adopt(comm), ("-",) if is_dataset(inputs) else as_paths(inputs)
    source = TokenizerSource(os.fspath(tokenizer), options.tiktoken_preset) if tokenizer else None
    if options.append and (child := on_root(ranks, "prepare", partial(child_at, output))):
        return append_to_child(ranks, child, paths, source, options)
    settings = settings_for(ranks, paths, output, source, options)
    if options.append and settings.parents:
        raise UsageError(
            "--append takes only raw files. To join datasets, name them all as inputs, with "
            "another -o."
        )
    job = preview if options.dry_run else run_encode
    return job(ranks, replace(settings, dataset=inputs if is_dataset(inputs) else None))
