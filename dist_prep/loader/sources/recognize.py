"""From what the user names to a source. Files are told apart by their first bytes."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dist_prep.cluster.comm import OneProcess
from dist_prep.encoders.encoder import Encoder, Policy
from dist_prep.encoders.load import TokenizerSource, read_tokenizer
from dist_prep.errors import InputError, UsageError, check_choice
from dist_prep.formats import arrow_shard, lit, megatron
from dist_prep.formats.dataset import TokenDataset, as_prefix
from dist_prep.formats.manifest import other_tokenizer, read_manifest
from dist_prep.inputs.catalog import Catalog
from dist_prep.inputs.find import Finder, is_text_data
from dist_prep.inputs.survey import refuse_faults, survey
from dist_prep.loader.packing import Rows
from dist_prep.loader.sources.arrow import ArrowShard
from dist_prep.loader.sources.base import Chunked, Joined, Listed, Source
from dist_prep.loader.sources.bos_eos import Edits
from dist_prep.loader.sources.lit import LitChunk
from dist_prep.loader.sources.megatron import DatasetSource
from dist_prep.loader.sources.pickles import Pickles
from dist_prep.loader.sources.text import RawText, shared_encoder
from dist_prep.storage import store
from dist_prep.storage.paths import StrPath, absolute


def _kind(path: str) -> str:
    head = store.read(path, 16)
    if head.startswith(megatron.MAGIC):
        return "Megatron"
    if head.startswith(lit.MAGIC):
        return "LITPKDS"
    if head.startswith(arrow_shard.MAGIC) and arrow_shard.Shard(path).holds_tokens:
        return "Arrow token"
    return "pickle" if path.endswith((".pkl", ".pickle")) else "text"


def _is_data(path: str) -> bool | None:
    if path.endswith(".csv") and "counts" in os.path.basename(path):
        return False  # IBM's count file
    return _kind(path) != "text" or is_text_data(path)


def _dataset_of(prefix: str) -> str:
    """The dataset that a pair in a folder belongs to: itself, or the set that it is a shard of."""
    stem, _, number = prefix.rpartition("-")
    manifest = read_manifest(stem) if number.isdecimal() else None
    return stem if manifest and f"-{number}" in [s.suffix for s in manifest.shards] else prefix


def _dataset_index(path: str) -> str | None:
    """A file that stands for the dataset at `path`, if there is one."""
    prefix = as_prefix(path)
    if read_manifest(prefix):
        return prefix + ".json"
    return (
        prefix + ".idx"
        if store.is_file(prefix + ".bin") and store.is_file(prefix + ".idx")
        else None
    )


def _open_files(path: str, data_root: str | None, split: str) -> Source | Pickles | Catalog:
    found = Finder(data_root, _is_data, _dataset_index).find([path])
    if split != "all" and len(found) < 2:
        raise UsageError(f"{path}: is one file, but split= sets the last file apart. Leave it out.")
    found = {"all": found, "train": found[:-1], "valid": found[-1:]}[split]
    kinds = {name: "Megatron" if _dataset_index(name) == name else _kind(name) for name, _ in found}
    examples = {kind: name for name, kind in kinds.items()}
    if len(examples) != 1:
        listed = " and ".join(f"{kind} files ({name})" for kind, name in examples.items())
        raise InputError(f"{path}: holds {listed or 'no data'}. A source is files of one kind.")
    parts: list[Source]
    if "Megatron" in examples:
        prefixes = [as_prefix(name) for name in kinds]
        whole = prefixes if len(prefixes) == 1 else dict.fromkeys(map(_dataset_of, prefixes))
        for prefix in whole:
            if prefix + "_valid" in whole and store.is_folder(path):
                raise InputError(
                    f"{path}: holds {prefix} and its held-out set. Name the datasets to read, "
                    "by a prefix or in a meta file."
                )
        parts = list(map(DatasetSource, whole))
        if other_tokenizer(
            {name: part._tokenizer for name, part in zip(whole, parts, strict=True)}
        ):
            raise InputError(f"{path}: holds datasets of different tokenizers. Name just one kind.")
    elif "LITPKDS" in examples or "Arrow token" in examples:
        parts = [(LitChunk if "LITPKDS" in examples else ArrowShard)(name) for name in kinds]
    else:
        catalog = Catalog(found)
        survey(OneProcess(), catalog)
        if "pickle" in examples:
            return Pickles(catalog)
        refuse_faults(OneProcess(), catalog, len(catalog))
        return catalog
    return parts[0] if len(parts) == 1 else Joined(parts)


def holds_documents(source: Any) -> bool:
    if not hasattr(source, "__len__") or not hasattr(source, "__getitem__"):
        return False
    if isinstance(source, Mapping):
        return False
    first = source[0] if len(source) else []
    return not isinstance(first, Source | Chunked | TokenDataset | Rows) and np.ndim(first) == 1


def open_source(
    source: Any,
    *,
    data_root: StrPath | None = None,
    split: str = "all",
    bos: str = "keep",
    eos: str = "keep",
    bos_id: int | None = None,
    eos_id: int | None = None,
    min_length: int = 0,
    tokenizer: StrPath | None = None,
    key: str = "text",
    special_tokens: str = "text",
    on_error: str = "fail",
    index_dir: StrPath | None = None,
) -> Source | Chunked:
    """A source from a dataset's prefix, a file, a folder, a glob, a meta file, or a sequence.

    `split` "valid" is the last file, and "train" the others, as in LLaMA2-Accessory.
    `bos` and `eos` are "keep", "add" or "strip"; the ids come from `bos_id` and `eos_id`, the
    manifest or `tokenizer`. Documents of fewer than `min_length` tokens are left out. Raw text
    needs `tokenizer`, and gets an EOS unless that is "strip".
    """
    check_choice("split", split, "all", "train", "valid")
    check_choice("bos", bos, "keep", "add", "strip")
    check_choice("eos", eos, "keep", "add", "strip")
    check_choice("on_error", on_error, "fail", "skip")
    check_choice("special_tokens", special_tokens, "text", "parse")
    name, opened = "the source", source
    if isinstance(source, Chunked):
        if (bos, eos, min_length) != ("keep", "keep", 0):
            raise UsageError("give bos, eos and min_length where a source of raw text is opened.")
        return source
    if isinstance(source, TokenDataset):
        source = source._dataset.prefix
    if isinstance(source, str | os.PathLike):
        root = None if data_root is None else absolute(data_root)
        name = os.fspath(source)
        opened = _open_files(
            name if store.is_file(name) else os.path.join(root or "", name), root, split
        )
    elif not isinstance(source, Source):
        if not holds_documents(source):
            raise UsageError(
                f"{source!r:.80} is no source. Give one path, or a sequence of token arrays."
            )
        opened = Listed(source)
    raw = isinstance(opened, Catalog)
    if raw:
        if tokenizer is None:
            raise UsageError(
                f"{name}: is raw text. Pass tokenizer=, or run `dist-prep encode` first."
            )
        bos, eos = "add" if bos == "add" else "keep", "keep" if eos == "strip" else "add"
    elif opened._prepacked and (bos, eos, min_length) != ("keep", "keep", 0):
        raise UsageError(
            f"{name}: has no document boundaries, so it takes no bos, eos or min_length."
        )
    if isinstance(opened, Pickles):
        return opened
    known = None if raw else opened._tokenizer
    bos_id = known.bos if known and bos_id is None else bos_id
    eos_id = known.eod if known and eos_id is None else eos_id
    ask = Policy(bos != "keep" and bos_id is None, eos != "keep" and eos_id is None)
    if tokenizer is not None and (raw or known or ask.bos or ask.eod):
        files = read_tokenizer(TokenizerSource(os.fspath(tokenizer)))
        if known and not files.made(known):
            raise UsageError(f"{name}: was made with another tokenizer than {files.source}.")
        if ask.bos or ask.eod:
            try:
                facts = Encoder(files, replace(ask, engine="reference")).facts
            except UsageError as error:
                problem = str(error).rpartition("). ")[0]
                raise UsageError(f"{problem}). Pass bos_id= or eos_id=.") from None
            bos_id, eos_id = facts.bos if ask.bos else bos_id, facts.eod if ask.eod else eos_id
    for role, action, number in (("bos", bos, bos_id), ("eos", eos, eos_id)):
        # If the manifest says that none was added, there is none to strip.
        if number is None and (action == "add" or (action == "strip" and not opened._marks_known)):
            raise UsageError(f'{name}: {role}="{action}" needs {role}_id= or tokenizer=.')
    bos_id = None if bos == "keep" or bos_id is None else int(bos_id)
    eos_id = None if eos == "keep" or eos_id is None else int(eos_id)
    edits = Edits(bos_id, eos_id, bos == "add", eos == "add", int(min_length))
    if not raw:
        return edits.apply(opened)
    encoder = shared_encoder(files, Policy(eod=False, special_tokens=special_tokens))
    folder = None if index_dir is None else absolute(index_dir)
    return RawText(opened, encoder, edits, key=key, on_error=on_error, index_dir=folder)
