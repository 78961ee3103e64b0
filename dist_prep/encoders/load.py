"""Finding a tokenizer's files, telling their kind by content, and opening them."""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

from dist_prep.datasets.job import TokenizerSource
from dist_prep.datasets.manifest import PUBLISHED_FORMS, TokenizerFacts
from dist_prep.encoders import spm_model, vocabularies
from dist_prep.encoders.base import Tokenizer, TokenizerFiles, loading
from dist_prep.encoders.configured import configured
from dist_prep.encoders.hub import Locate, is_hub_id, on_hub
from dist_prep.encoders.presets import choose_preset
from dist_prep.encoders.renumbering import refuse_renumbered
from dist_prep.encoders.tekken import is_tekken
from dist_prep.errors import InputError, UsageError

# In a model folder, the first of these is the tokenizer. tokenizer.json leads, because it alone
# has the added tokens and the model's own numbering.
_NAMES = (
    "tokenizer.json",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
    "vocab.json",
    "vocab.txt",
    "original/tokenizer.model",
)
_LAST_NAMES = ("tekken.json", "tokenizer.model.v3", "qwen.tiktoken")
_KINDS = (
    "a SentencePiece model, tokenizer.json, tekken.json, vocab.json and merges, vocab.txt, or "
    "tiktoken ranks"
)


def _in_folder(folder: str) -> Locate:
    return lambda name: path if os.path.isfile(path := os.path.join(folder, name)) else None


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        data = file.read()
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{path}: a Git LFS pointer, not the file. Run `git lfs pull` there.")
    return data.removeprefix(b"\xef\xbb\xbf")


def _config(locate: Locate, name: str) -> dict[str, Any]:
    if not (path := locate(name)):
        return {}
    try:
        return dict(json.loads(_read(path)))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: not a JSON object: {error}. Mend or remove it.") from None


def _marks(locate: Locate, config: dict[str, Any], role: str) -> tuple[str | int, ...]:
    """The spellings or ids that the configuration files give for "bos" or "eos"."""
    found = config.get(f"{role}_token")
    found = found or _config(locate, "special_tokens_map.json").get(f"{role}_token")
    if found:
        return (str(found.get("content") if isinstance(found, dict) else found),)
    ids = _config(locate, "config.json").get(f"{role}_token_id")
    return tuple(n for n in (ids if isinstance(ids, list) else [ids]) if isinstance(n, int))


def _refuse_added_tokens(path: str, data: bytes, locate: Locate, config: dict[str, Any]) -> None:
    """Neither a SentencePiece model nor a bare vocabulary by itself can match added tokens."""
    listed = [token.get("content", "") for token in config.get("added_tokens_decoder", {}).values()]
    for token in [*_config(locate, "added_tokens.json"), *listed]:
        if token.encode() not in data and json.dumps(token).encode() not in data:
            raise InputError(
                f"{path}: lacks {token!r}, which the files beside it add. Give the model's "
                "tokenizer.json; or, to do without added tokens, copy this file to another folder."
            )


def _find(name: str) -> tuple[str, str, Locate]:
    """(the name to record, the tokenizer's own file, a way to its neighbours)."""
    if os.path.isfile(name):
        locate = _in_folder(os.path.dirname(name))
        path = os.path.basename(name) == "merges.txt" and locate("vocab.json")
        return os.path.abspath(name), path or name, locate
    names = list(_NAMES)
    if os.path.isdir(name):
        name = os.path.abspath(name)
        locate = _in_folder(name)
        for ending in (r"\.(model|tiktoken)$", r"^tekken.*\.json$", r"\.model\.v\d\w*$"):
            others = [each for each in os.listdir(name) if re.search(ending, each)]
            names += others if len(others) == 1 else []
    elif is_hub_id(name):
        locate = on_hub(name)
    else:
        raise InputError(f"{name}: no such tokenizer file or folder. Check the path.")
    for each in (*names, *_LAST_NAMES):
        if found := locate(each):
            return name, found, locate
    raise InputError(f"{name}: holds no tokenizer that can be reached. It takes {_KINDS}.")


def read_known_tokenizer(source: TokenizerSource, facts: TokenizerFacts | None) -> TokenizerFiles:
    """The form of a tokenizer that made a dataset: with its model's other files, or without."""
    if facts:
        with suppress(InputError):
            if (alone := read_tokenizer(replace(source, alone=True))).made(facts):
                return alone
    return read_tokenizer(source)


def read_tokenizer(source: TokenizerSource) -> TokenizerFiles:
    name, path, locate = _find(source.name)
    data = _read(path)
    if re.match(rb"([A-Za-z0-9+/]+=* \d+\r?\n){3}", data):
        return TokenizerFiles(name, "tiktoken", data, choose_preset(path, data, source.preset))
    if source.preset:
        raise UsageError(f"{path}: not a tiktoken rank file. Leave out --tiktoken-preset.")
    is_model, is_file = spm_model.is_model(data), os.path.isfile(source.name)
    if is_model and not source.alone:
        refuse_renumbered(path, data, partial(_config, locate))
    if is_model and is_file:
        return TokenizerFiles(name, "sentencepiece", data)  # it names its own BOS and EOS
    is_json = not is_model and bool(re.search(rb'"model"\s*:\s*\{', data))
    if not is_model and not is_json and is_tekken(data):
        return TokenizerFiles(name, "tekken", data)
    config = _config(locate, "tokenizer_config.json")
    if is_model or (is_file and not is_json):
        _refuse_added_tokens(path, data, locate, config)
    if is_model or is_json:
        pass
    elif re.search(rb"^\[UNK\]\r?$", data, re.MULTILINE):
        chosen = {} if source.lowercase is None else {"do_lower_case": source.lowercase}
        data = vocabularies.wordpiece(path, data, config | chosen)
    elif not data.lstrip().startswith(b"{"):
        raise InputError(f"{path}: not a tokenizer. It takes {_KINDS}.")
    else:
        stem = os.path.basename(path).replace("vocab.json", "merges.txt")
        beside = (locate(each) for each in (stem, "merges.txt", "vocab.bpe") if "json" not in each)
        merges = source.merges or next(filter(None, beside), None)
        data = vocabularies.byte_level(path, data, _read(merges) if merges else None, config)
    bos, eos = (_marks(locate, config, role) for role in ("bos", "eos"))
    if is_model:
        return TokenizerFiles(name, "sentencepiece", data, None, bos, eos)
    if source.lowercase is not None and not is_json:
        config |= {"do_lower_case": source.lowercase}
    # A file with a name of its own is not the one that the model's other files speak of.
    if not source.alone and os.path.basename(path) in _NAMES:
        data = _with_neighbours(name, data, locate, config, is_file)
    files = TokenizerFiles(name, "tokenizers", data, None, bos, eos)
    if (
        files.sha256 in PUBLISHED_FORMS
        or (same_as := vocabularies.bare_sha256(data)) == files.sha256
    ):
        return files
    return replace(files, same_as=same_as)


def _with_neighbours(
    name: str, data: bytes, locate: Locate, config: dict[str, Any], is_file: bool
) -> bytes:
    """A folder or a hub id means all its files, as in transformers. A file could mean either."""
    try:
        whole = configured(data, config, cache(partial(_config, locate)))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{name}: its tokenizer's files do not fit together ({type(error).__name__}: {error}). "
            "Fetch them again, or copy the one file to use to another folder."
        ) from None
    if is_file and whole != data:
        raise InputError(
            f"{name}: the files beside it add tokens or change options, so by itself it may give "
            "other ids than its model. Name its folder; or, for its own ids, copy it elsewhere."
        )
    return whole


def open_tokenizer(files: TokenizerFiles, parse_specials: bool) -> Tokenizer:
    # Each rank is one of many on its node, so the libraries get one thread each.
    for variable in ("RAYON_NUM_THREADS", "FASTOKENS_BPE_THREADS"):
        os.environ.setdefault(variable, "1")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    library: Callable[[TokenizerFiles, bool], Tokenizer]
    if files.kind == "sentencepiece":
        from dist_prep.encoders.spm import SentencePiece as library
    elif files.kind in ("tiktoken", "tekken"):
        from dist_prep.encoders.ranks import Ranks as library
    else:
        from dist_prep.encoders.hf import HuggingFace as library
    with loading(files):
        return library(files, parse_specials)


def read_chat_setup(source: TokenizerSource, template_file: str | None) -> dict[str, Any]:
    """The chat templates by name, and the special tokens that they may print."""
    name, _, locate = _find(source.name)
    config = _config(locate, "tokenizer_config.json")
    found: Any
    if path := template_file or locate("chat_template.jinja"):
        found = _read(path).decode(errors="replace")
        if path.endswith(".json"):
            found = _config(lambda _: path, "").get("chat_template")
    else:
        found = config.get("chat_template") or _config(locate, "chat_template.json").get(
            "chat_template"
        )
    if isinstance(found, list):
        found = {each.get("name"): each.get("template") for each in found}
    templates = found if isinstance(found, dict) else {"default": found}
    if not template_file:
        # A cache that `transformers` filled has this file if the model does.
        with suppress(InputError):
            if path := locate("additional_chat_templates/tool_use.jinja"):
                templates["tool_use"] = _read(path).decode(errors="replace")
    if not isinstance(templates.get("default"), str):
        raise UsageError(
            f"{template_file or name}: has no chat template. Name the folder or hub id of a chat "
            "model in --tokenizer, or pass --chat-template FILE."
        )
    roles = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
    marks = {f"{role}_token": _marks(locate, config, role) for role in roles}
    tokens = {role: each[0] for role, each in marks.items() if each and isinstance(each[0], str)}
    return {"templates": templates, "tokens": tokens}
