"""The main job. Its stages are a file each, and `job` calls them in this order:

settings  what was asked for
setup     the inputs, the recipe and the job's identity
plan      the chunks to read, and the key of each
parts     the chunks that are finished; `tokenize` does the others, and `tally` counts them
output    from the parts to staged datasets
"""

import operator
import os
from collections.abc import Iterable, Sequence

from dist_prep.cluster.launch import adopt
from dist_prep.encoders.encoder import Policy
from dist_prep.encoders.load import TokenizerSource
from dist_prep.formats.manifest import Options
from dist_prep.inputs.names import Choice
from dist_prep.jobs.encode.job import Summary, run_encode
from dist_prep.jobs.encode.settings import EncodeSettings, key_suffix
from dist_prep.jobs.options import (
    LEAST_MEMORY,
    MEMORY,
    as_folder,
    as_output,
    as_paths,
    as_root,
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
) -> Summary:
    """Tokenize `inputs` into the dataset at the prefix `output`.

        >>> encode("corpus.jsonl", "out/web", tokenizer="tokenizer.model").tokens
        95500215

    The keywords are the command's flags.
    It runs in this process alone, unless all ranks of `comm` call it. Failures raise
    DistPrepError, on every rank.
    """
    prefix = as_output(output, buckets=True)
    keys = [key] if isinstance(key, str) else list(dict.fromkeys(key))
    names = {each: key_suffix(each) if len(keys) > 1 else "" for each in keys}
    settings = EncodeSettings(
        as_paths(inputs),
        prefix,
        {each: prefix + name for each, name in names.items()},
        TokenizerSource(os.fspath(tokenizer), tiktoken_preset),
        Policy(bool(bos), not no_eod, eod_token, special_tokens, engine=engine),
        Options.of(
            sentences=lang if split_sentences else None,
            keep_newlines=bool(keep_newlines),
            seed=operator.index(seed) if shuffle else None,
            count=None if count is None else int(count),
            holdout=None if holdout is None else float(holdout),
            aligned_with=keys[0] if align_keys and keys else None,
            text_unit=text_unit,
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
        overwrite=overwrite,
        choice=Choice.of(split, include, exclude),
    )
    return run_encode(adopt(comm), settings)
