"""Finding a tokenizer's files, telling their kind by content, and opening them."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dist_prep.encoders import vocabularies
from dist_prep.encoders.base import Tokenizer, TokenizerFiles
from dist_prep.encoders.presets import choose_preset
from dist_prep.errors import DistPrepError, InputError, UsageError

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
_KINDS = (
    "a SentencePiece model, tokenizer.json, vocab.json and merges, vocab.txt, or tiktoken ranks"
)
Locate = Callable[[str], str | None]  # from a file's name to its path, if it exists


@dataclass(frozen=True)
class TokenizerSource:
    """What the user said about the tokenizer."""

    name: str  # a file, a folder or a hub id
    preset: str | None = None
    merges: str | None = None  # for a vocab.json, if not the merges.txt beside it
    lowercase: bool | None = None  # for a vocab.txt, if its files are not to decide


def _in_folder(folder: str) -> Locate:
    return lambda name: path if os.path.isfile(path := os.path.join(folder, name)) else None


def _on_hub(repo: str) -> Locate:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    offline = os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE")

    def locate(name: str) -> str | None:
        try:
            return str(hf_hub_download(repo, name))
        except Exception as error:
            # Only the hub can say that a file is absent. If it is out of reach, going on to the
            # next name could pick another tokenizer than the one that an earlier run used.
            status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
            unreached = isinstance(error, LocalEntryNotFoundError) and not offline and status != 404
            if isinstance(error, EntryNotFoundError) and not unreached:
                return None
            if unreached and _known_absent(repo, name):
                return None
            raise InputError(
                f"{repo}: no such file or folder, and the Hugging Face Hub did not serve it "
                f"({type(error).__name__}). Check the name; a gated model needs HF_TOKEN, and a "
                "node with no network needs a local folder or HF_HUB_OFFLINE=1."
            ) from None

    return locate


def _known_absent(repo: str, name: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    return try_to_load_from_cache(repo, name) is not None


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
    """Only a tokenizer.json says how tokens that were added to a bare vocabulary are matched."""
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
        others = [each for each in os.listdir(name) if each.endswith((".model", ".tiktoken"))]
        names += others if len(others) == 1 else []
    elif re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name) and not re.search(
        r"\.(json|model|txt|tiktoken)$", name
    ):
        locate = _on_hub(name)
    else:
        raise InputError(f"{name}: no such tokenizer file or folder. Check the path.")
    for each in names:
        if found := locate(each):
            return name, found, locate
    raise InputError(f"{name}: holds no tokenizer that can be reached. It takes {_KINDS}.")


def read_tokenizer(source: TokenizerSource) -> TokenizerFiles:
    name, path, locate = _find(source.name)
    data = _read(path)
    if re.match(rb"([A-Za-z0-9+/]+=* \d+\r?\n){3}", data):
        return TokenizerFiles(name, "tiktoken", data, choose_preset(path, data, source.preset))
    if source.preset:
        raise UsageError(f"{path}: not a tiktoken rank file. Leave out --tiktoken-preset.")
    # A SentencePiece model opens with a piece: field 1, which itself opens with field 1.
    is_model = (
        data[:1] == data[2:3] == b"\n" and data[1] < 127 and not data[3:].lstrip().startswith(b"{")
    )
    if is_model and os.path.isfile(source.name):
        return TokenizerFiles(name, "sentencepiece", data)  # it names its own BOS and EOS
    config = _config(locate, "tokenizer_config.json")
    if is_model or not re.search(rb'"model"\s*:\s*\{', data):
        _refuse_added_tokens(path, data, locate, config)
    if is_model:
        pass
    elif re.search(rb"^\[UNK\]\r?$", data, re.MULTILINE):
        chosen = {} if source.lowercase is None else {"do_lower_case": source.lowercase}
        data = vocabularies.wordpiece(path, data, config | chosen)
    elif not data.lstrip().startswith(b"{"):
        raise InputError(f"{path}: not a tokenizer. It takes {_KINDS}.")
    elif not re.search(rb'"model"\s*:\s*\{', data):
        stem = os.path.basename(path).replace("vocab.json", "merges.txt")
        beside = (locate(each) for each in (stem, "merges.txt", "vocab.bpe") if "json" not in each)
        merges = source.merges or next(filter(None, beside), None)
        data = vocabularies.byte_level(path, data, _read(merges) if merges else None, config)
    kind = "sentencepiece" if is_model else "tokenizers"
    marks = (_marks(locate, config, role) for role in ("bos", "eos"))
    return TokenizerFiles(name, kind, data, None, *marks)


def open_tokenizer(files: TokenizerFiles, parse_specials: bool) -> Tokenizer:
    # Each rank is one of many on its node, so the libraries get one thread each.
    for variable in ("RAYON_NUM_THREADS", "FASTOKENS_BPE_THREADS"):
        os.environ.setdefault(variable, "1")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    library: Callable[[TokenizerFiles, bool], Tokenizer]
    if files.kind == "sentencepiece":
        from dist_prep.encoders.spm import SentencePiece as library
    elif files.kind == "tiktoken":
        from dist_prep.encoders.ranks import Ranks as library
    else:
        from dist_prep.encoders.hf import HuggingFace as library
    try:
        return library(files, parse_specials)
    except (DistPrepError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"{files.source}: {files.kind} cannot load it: {error}. Fetch the file again."
        ) from None
