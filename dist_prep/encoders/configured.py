"""A tokenizer.json with the changes that the files beside it make in `transformers.AutoTokenizer`.

A dataset records the hash of the result, so a file that needs no change keeps its bytes.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any

from dist_prep.encoders.hf_spec import parsed, read_spec
from dist_prep.encoders.vocabularies import BYTE_LEVEL_CLASSES, WORDPIECE_CLASSES

Json = dict[str, Any]
# New tokens are numbered in this order.
_ROLES = [f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]
_MATCHING = ("single_word", "lstrip", "rstrip", "special")
_BERT_OPTIONS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def _token(given: str | Json, **forced: bool) -> Json:
    """With the defaults of `tokenizers.AddedToken`."""
    token: Json = ({"content": given} if isinstance(given, str) else given) | forced
    flags = {flag: bool(token.get(flag)) for flag in _MATCHING}
    normalized = bool(token.get("normalized", not flags["special"]))
    return {"content": token["content"], **flags, "normalized": normalized}


def _named(config: Json) -> Iterator[Json]:
    """The special tokens that have a role, such as `pad_token`, and then the extra ones."""
    extra = config.get("extra_special_tokens") or config.get("additional_special_tokens") or []
    roles = [*_ROLES, *(key for key in config if key.endswith("_token") and key not in _ROLES)]
    for each in (*map(config.get, roles), *(extra.values() if isinstance(extra, dict) else extra)):
        if each and isinstance(each, str | dict):
            yield _token(each, special=True)


def _add_tokens(spec: Json, config: Json, beside: Callable[[str], Json]) -> bool:
    """Whether any token was added, or is now matched in another way."""
    added = {token["content"]: token for token in spec.get("added_tokens", ())}
    if "added_tokens_decoder" in config:  # which stands in for the two older files
        named = list(_named(config))
        listed = {int(n): _token(each) for n, each in config["added_tokens_decoder"].items()}
    else:
        named = list(_named(config | beside("special_tokens_map.json")))
        special = {token["content"] for token in named}
        older = (each for each in beside("added_tokens.json").items() if each[0] not in added)
        listed = {int(n): _token(text, special=text in special) for text, n in older}
    wanted = {token["content"]: token for _, token in sorted(listed.items())}
    for token in named:
        text = token["content"]
        if text not in added:
            wanted.setdefault(text, token)
        if text in wanted and text in (_content(config.get(role)) for role in _ROLES):
            wanted[text]["special"] = added.get(text, token)["special"] or wanted[text]["special"]
    vocab = spec["model"]["vocab"]
    if isinstance(vocab, list):
        vocab = {piece: number for number, (piece, _) in enumerate(vocab)}
    free = max([len(vocab), *(token["id"] + 1 for token in added.values())])
    flags = (*_MATCHING, "normalized") if spec.get("normalizer") else _MATCHING
    changed = False
    for text, token in wanted.items():
        if text in added and all(bool(added[text].get(flag)) == token[flag] for flag in flags):
            continue
        # As in transformers, a new token gets the next free id, whichever id is listed for it.
        number = added[text]["id"] if text in added else vocab.get(text, free)
        added[text], free, changed = {"id": number, **token}, max(free, number + 1), True
    spec["added_tokens"] = sorted(added.values(), key=lambda token: token["id"])
    return changed


def _content(token: Any) -> Any:
    return token.get("content") if isinstance(token, dict) else token


def _set_options(spec: Json, config: Json) -> bool:
    """Whether the options of GPT-2's or BERT's class overruled the file's."""
    kind = str(config.get("tokenizer_class")).removesuffix("Fast")
    split, normalizer = spec.get("pre_tokenizer") or {}, spec.get("normalizer") or {}
    if kind.startswith(BYTE_LEVEL_CLASSES) and split.get("type") == "ByteLevel":
        step, names = split, {"add_prefix_space": "add_prefix_space"}
    elif kind in WORDPIECE_CLASSES and normalizer.get("type") == "BertNormalizer":
        step, names = normalizer, _BERT_OPTIONS
    else:
        return False
    chosen = {ours: config[key] for key, ours in names.items() if config.get(key) is not None}
    changed = not chosen.items() <= step.items()
    step.update(chosen)
    return changed


def configured(data: bytes, config: Json, beside: Callable[[str], Json]) -> bytes:
    """`config` is tokenizer_config.json, and `beside` reads another JSON file of the model."""
    if not (config or beside("special_tokens_map.json") or beside("added_tokens.json")):
        return data
    try:
        spec = read_spec(data)
    except ValueError:
        return data  # its library says what is wrong with it
    changes = _set_options(spec, config), _add_tokens(spec, config, beside)
    return json.dumps(spec, default=parsed).encode() if any(changes) else data
