"""The main job. Its stages are a file each, and `job` calls them in this order:

settings  what was asked for
setup     the inputs, the recipe and the job's identity
plan      the chunks to read, and the key of each
parts     the chunks that are finished; `tokenize` does the others, and `tally` counts them
direct    or, for --shard-input, the shards that are finished
finished  all the chunks; `duplicates` and `budget` take documents away
output    from the parts to stored datasets, which `appending` may join to old ones
publish   their manifests
"""

import operator
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from dist_prep.cluster.launch import adopt
from dist_prep.encoders.encoder import Policy
from dist_prep.encoders.load import TokenizerSource
from dist_prep.errors import UsageError
from dist_prep.formats.manifest import Options
from dist_prep.inputs.hub import is_dataset
from dist_prep.inputs.names import Choice
from dist_prep.jobs.encode.dry_run import preview
from dist_prep.jobs.encode.job import Summary, run_encode
from dist_prep.jobs.encode.settings import EncodeSettings, key_suffix
from dist_prep.jobs.options import (
    LEAST_MEMORY,
    MEMORY,
    as_folder,
    as_output,
    as_paths,
    as_root,
    parse_count,
    parse_size,
)
from dist_prep.storage.paths import StrPath


def encode(
    inputs: StrPath | Iterable[StrPath],
    output: StrPath,
    *,
    tokenizer: StrPath,
    comm: object = None,
    key: str | Sequence[str] = "text",
    bos: bool = False,
    no_eod: bool = False,
    eod_token: str | None = None,
    special_tokens: str = "text",
    tiktoken_preset: str | None = None,
    split_sentences: bool = False,
    keep_newlines: bool = False,
    lang: str = "english",
    shuffle: bool = False,
    seed: int = 0,
    count: int | None = None,
    on_error: str = "fail",
    holdout: float | None = None,
    engine: str = "auto",
    dtype: str = "auto",
    max_record_size: int | str = "256M",
    memory: int | str = MEMORY,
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
    where: str | None = None,
    template: str | None = None,
    map: str | Callable[[Any], str | None] | None = None,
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
) -> Summary:
    """Tokenize `inputs` into the dataset at the prefix `output`.

        >>> encode("corpus.jsonl", "out/web", tokenizer="tokenizer.model").tokens
        95500215

    The keywords are the command's flags. `inputs` may also be a `datasets.Dataset`.
    It runs in this process alone, unless all ranks of `comm` call it. Failures raise
    DistPrepError, on every rank.
    """
    prefix = as_output(output, buckets=True)
    keys = [key] if isinstance(key, str) else list(dict.fromkeys(key))
    ways = {
        "--key": keys != ["text"] or None,
        "--template": template,
        "--map": map,
        "--chat": chat,
        "--prompt": prompt,
    }
    if len(given := [flag for flag, value in ways.items() if value is not None]) > 1:
        raise UsageError(f"{' and '.join(given)} each say what a record's text is. Give one.")
    if (prompt is None) != (completion is None):
        raise UsageError("--prompt and --completion go together.")
    if (chat_template and not chat) or (train_on and not (chat or prompt)):
        raise UsageError("--chat-template and --train-on go with --chat.")
    if empty := [flag for flag, value in (ways | {"--where": where}).items() if value == ""]:
        raise UsageError(f"{empty[0]} is empty.")
    keys = [chat] if chat else keys if completion is None else [completion]
    eod = not no_eod and (not chat or eod_token is not None)
    names = {each: key_suffix(each) if len(keys) > 1 else "" for each in keys}
    settings = EncodeSettings(
        ("-",) if is_dataset(inputs) else as_paths(inputs),
        prefix,
        {each: prefix + name for each, name in names.items()},
        TokenizerSource(os.fspath(tokenizer), tiktoken_preset),
        Policy(bool(bos), eod, eod_token, special_tokens, engine=engine, markup=bool(chat)),
        Options.of(
            sentences=lang if split_sentences else None,
            keep_newlines=bool(keep_newlines),
            seed=operator.index(seed) if shuffle else None,
            count=None if count is None else int(count),
            holdout=None if holdout is None else float(holdout),
            aligned_with=keys[0] if align_keys and keys else None,
            text_unit=text_unit,
            quoting=quoting,
            where=where,
            text_template=template,
            sample=None if sample is None else float(sample),
            sample_seed=None if sample is None else operator.index(seed),
            dedup=bool(dedup),
            max_tokens=None if max_tokens is None else parse_count("--max-tokens", max_tokens),
            chat=chat,  # its template's hash, once that has been read
            train_on=train_on or ("assistant" if chat or prompt else None),
            prompt=prompt,
        ),
        shard_size=None if shard_size is None else parse_size("--shard-size", shard_size),
        on_error=on_error,
        dtype=dtype,
        max_record=parse_size("--max-record-size", max_record_size),
        memory=parse_size("--memory", memory, LEAST_MEMORY),
        merge=merge,
        scratch=as_folder(scratch),
        index_dir=as_folder(index_dir),
        data_root=as_root(data_root),
        shard_input=None if shard_input is None else parse_size("--shard-input", shard_input, 1024),
        append=append,
        assume=assume,
        function=map,
        dataset=inputs if is_dataset(inputs) else None,
        chat_template=None if chat_template is None else os.fspath(chat_template),
        overwrite=overwrite,
        choice=Choice.of(split, include, exclude),
    )
    team = adopt(comm)
    return preview(team, settings) if dry_run else run_encode(team, settings)
