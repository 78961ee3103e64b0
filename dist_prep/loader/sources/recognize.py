"""From what the user names, and the options for it, to a source."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dist_prep.arrays import DType
from dist_prep.columns.marks import Marks
from dist_prep.datasets.group.opening import single_partitions
from dist_prep.datasets.job import TokenizerSource
from dist_prep.datasets.manifest import TokenizerFacts, other_tokenizer
from dist_prep.encoders.base import TokenizerFiles
from dist_prep.encoders.encoder import Encoder, Policy, UnclearMark
from dist_prep.encoders.load import read_known_tokenizer
from dist_prep.errors import UsageError, check_choice
from dist_prep.formats.flat_reader import as_token_type
from dist_prep.inputs.catalog import Catalog
from dist_prep.loader.packing import Rows
from dist_prep.loader.sources.base import Chunked, Joined, Listed, Source
from dist_prep.loader.sources.bos_eos import Edited, Edits
from dist_prep.loader.sources.files import open_files, refuse_mixed_paths
from dist_prep.loader.sources.pairs import Pairs
from dist_prep.loader.sources.pickles import Pickles
from dist_prep.loader.sources.text import RawText, shared_encoder
from dist_prep.recipe.token_dataset import TokenDataset
from dist_prep.storage import store
from dist_prep.storage.paths import StrPath, absolute, is_url, without_secrets


def _read_tokenizer(name: str, tokenizer: str, known: TokenizerFacts | None) -> TokenizerFiles:
    files = read_known_tokenizer(TokenizerSource(tokenizer), known)
    if not known or files.made(known):
        return files
    raise UsageError(f"{name}: was made with another tokenizer than {files.source}.")


def _mark_of(files: TokenizerFiles, role: str, needed: bool) -> int | None:
    try:
        facts = Encoder(files, Policy(role == "bos", role == "eos", engine="reference")).facts
    except UnclearMark as error:
        if not needed:
            return None
        raise UsageError(f"{error.problem}. Pass bos_id= or eos_id=.") from None
    return facts.bos if role == "bos" else facts.eod


def _inside(
    template: tuple[int, ...], action: str, number: int | None, stored: bool
) -> tuple[int, ...]:
    """Of one side of a template, outermost first: what is stripped as well as `number`.

    `stored` says that a BOS or EOD stands outside the template; if not, `number` may be its own.
    """
    if action == "keep" or (action == "add" and template != (number,)):
        return ()
    return template[1:] if not stored and template[:1] == (number,) else template


def holds_documents(source: Any) -> bool:
    if not hasattr(source, "__len__") or not hasattr(source, "__getitem__"):
        return False
    if isinstance(source, Mapping):
        return False
    first = source[0] if len(source) else []
    return not isinstance(first, Source | Chunked | TokenDataset | Rows) and np.ndim(first) == 1


def paths_of(source: Any) -> list[str]:
    """There are none unless the source is a path, or a list of paths."""
    several = source if isinstance(source, list | tuple) else [source]
    is_paths = all(isinstance(each, str | os.PathLike) for each in several)
    return list(map(without_secrets, several)) if is_paths else []


def _open_paths(
    paths: list[str],
    root: str | None,
    split: str | None,
    dtype: DType | None,
    apart: Collection[str],
) -> Source | Pickles | Catalog:
    if len(paths) == 1:
        return open_files(paths[0], root, split, dtype, apart)
    if split is None:
        refuse_mixed_paths(paths)
    apart = {*apart, *single_partitions(paths)}
    opened = (open_files(path, root, split, dtype, apart) for path in paths)
    parts = [each for each in opened if isinstance(each, Source) and not isinstance(each, Pairs)]
    differ = other_tokenizer({str(n): each.source_traits.tokenizer for n, each in enumerate(parts)})
    if len(parts) < len(paths) or len(set(map(absolute, paths))) < len(paths) or differ:
        raise UsageError(
            f"{', '.join(paths)}: the paths of one source must be different datasets of one "
            "tokenizer, and not raw text or pairs. Make them sources of their own."
        )
    return Joined(parts)


def open_source(
    source: Any,
    *,
    data_root: StrPath | None = None,
    split: str | None = None,
    bos: str = "keep",
    eos: str | None = None,
    bos_id: int | None = None,
    eos_id: int | None = None,
    min_length: int = 0,
    tokenizer: StrPath | None = None,
    key: str = "text",
    special_tokens: str = "text",
    on_error: str = "fail",
    index_dir: StrPath | None = None,
    dtype: DTypeLike | None = None,
    max_length: int | None = None,
    named_apart: Collection[str] = (),
) -> Source | Chunked:
    """A source from a dataset's prefix, a file, a folder, a glob, a meta file, or a sequence.

    A list of such paths is one source. Its folders leave out the partitions `named_apart`.

    `split` is as `--split` for `encode`. `dtype` is for token files that do not state theirs.
    `bos` and `eos` are "keep", "add" or "strip"; the ids come from `bos_id` and `eos_id`, the
    manifest or `tokenizer`.
    Documents of fewer than `min_length` tokens, or more than `max_length`,
    are left out. Raw text needs `tokenizer`, and gets an EOS unless that is "strip".
    IBM's Arrow shards store no EOS, so for them the default is "add"; otherwise it is "keep".
    """
    eos_is_default, eos = eos is None, eos or "keep"
    check_choice("bos", bos, "keep", "add", "strip")
    check_choice("eos", eos, "keep", "add", "strip")
    check_choice("on_error", on_error, "fail", "skip")
    check_choice("special_tokens", special_tokens, "text", "parse")
    name, opened = "the source", source
    if isinstance(source, Chunked):
        if (bos, eos, min_length, max_length) != ("keep", "keep", 0, None):
            raise UsageError("give bos, eos and min_length where a source of raw text is opened.")
        return source
    if isinstance(source, TokenDataset):
        source = source.prefix
    if paths := paths_of(source):
        root, name = None if data_root is None else absolute(data_root), paths[0]
        paths = [e if is_url(e) or store.is_file(e) else os.path.join(root or "", e) for e in paths]
        opened = _open_paths(
            paths, root, split, None if dtype is None else as_token_type(dtype), named_apart
        )
    elif not isinstance(source, Source):
        if not holds_documents(source):
            raise UsageError(
                f"{source!r:.80} is no source. Give one path, or a sequence of token arrays."
            )
        opened = Listed(source)
    if isinstance(opened, Pairs):
        if (bos, eos, min_length) != ("keep", "keep", 0):
            raise UsageError(f"{name}: holds pairs, so it takes no bos, eos or min_length.")
        return opened.up_to(max_length)
    raw = isinstance(opened, Catalog)
    if raw:
        if tokenizer is None:
            raise UsageError(
                f"{name}: is raw text. Pass tokenizer=, or run `dist-prep encode` first."
            )
        bos, eos = "add" if bos == "add" else "keep", "keep" if eos == "strip" else "add"
    elif opened.source_traits.prepacked and (bos, eos, min_length, max_length) != (
        "keep",
        "keep",
        0,
        None,
    ):
        raise UsageError(
            f"{name}: has no document boundaries, so it takes no bos, eos or min_length."
        )
    if isinstance(opened, Pickles):
        return opened
    eos_is_default = eos_is_default and not raw and opened.source_traits.lacks_separators
    if not raw and eos_id is None and opened.source_traits.eod is not None:
        eos_id = opened.source_traits.eod
    if eos_is_default:
        eos = "add"
        if eos_id is None and tokenizer is None:
            raise UsageError(
                f"{name}: these shards store no EOS, so their documents would run together. Pass "
                'eos_id= or tokenizer=; or eos="keep" to add none.'
            )
    known = None if raw else opened.source_traits.tokenizer
    given = None if tokenizer is None else os.fspath(tokenizer)
    template = Marks() if raw or bos == eos == "keep" else opened.template_marks(given)
    stored = (known.bos, known.eod) if known else (None, None)
    bos_id = stored[0] if bos_id is None else bos_id
    eos_id = stored[1] if eos_id is None else eos_id
    asks = (bos != "keep" and bos_id is None) or (eos != "keep" and eos_id is None)
    files = (
        _read_tokenizer(name, given, known)
        if given is not None and (raw or known or asks)
        else None
    )

    def settle(role: str, action: str, number: int | None, side: tuple[int, ...]) -> int | None:
        if action == "keep":
            return None
        if number is None and files:
            number = _mark_of(files, role, needed=not side)
        if number is None and action == "add" and len(side) == 1:
            number = side[0]
        # If the manifest says that none was added, there is none to strip.
        if number is None and (action == "add" or not opened.source_traits.marks_known):
            raise UsageError(f'{name}: {role}="{action}" needs {role}_id= or tokenizer=.')
        return None if number is None else int(number)

    bos_id = settle("bos", bos, bos_id, template.before)
    eos_id = settle("eos", eos, eos_id, template.after)
    inner = Marks(
        _inside(template.before, bos, bos_id, stored[0] is not None),
        _inside(template.after[::-1], eos, eos_id, stored[1] is not None)[::-1],
    )
    edits = Edits(
        bos_id,
        eos_id,
        bos == "add",
        eos == "add",
        int(min_length),
        inner,
        max_length and int(max_length),
    )
    if eos_is_default:
        edited = Edited(opened, edits)
        edited.without_eos = replace(edits, eos=None, add_eos=False)
        return edited
    if not raw:
        return edits.apply(opened)
    assert files
    encoder = shared_encoder(files, Policy(eod=False, special_tokens=special_tokens))
    folder = None if index_dir is None else absolute(index_dir)
    return RawText(opened, encoder, edits, key=key, on_error=on_error, index_dir=folder)
