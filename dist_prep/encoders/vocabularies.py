"""Bare vocabulary files, as the tokenizer.json that they stand for.

A dataset records the hash of the result, so these bytes must not change between releases.
"""

import hashlib
import json
import re
from typing import Any

import orjson

from dist_prep.errors import InputError

BYTE_LEVEL_CLASSES = ("GPT2", "Roberta", "Bart", "Longformer")
WORDPIECE_CLASSES = ("BertTokenizer", "DistilBertTokenizer", "ElectraTokenizer")

# Byte-level vocabularies spell the bytes that do not print as the characters from U+0100 on.
_MOVED = [*range(33), *range(127, 161), 173]
BYTE_CHARS = [chr(256 + _MOVED.index(byte) if byte in _MOVED else byte) for byte in range(256)]


def tokenizer_json(specials: dict[str, int], **parts: Any) -> bytes:
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [{"id": n, "content": text, "special": True, **flags} for text, n in specials.items()]
    empty = dict.fromkeys(("truncation", "padding", "normalizer", "post_processor"))
    return json.dumps({"version": "1.0", "added_tokens": added, **empty, **parts}).encode()


def byte_level_step(**options: bool) -> dict[str, Any]:
    return {"type": "ByteLevel", "trim_offsets": True, **options}


def _lines(path: str, data: bytes) -> list[str]:
    try:  # not splitlines, which also splits at U+2028 and the like
        return re.split(r"\r?\n", data.decode().rstrip("\r\n"))
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 ({error}). Fetch the file again.") from None


def byte_level(path: str, data: bytes, merges: bytes | None, config: dict[str, Any]) -> bytes:
    """GPT-2's vocab.json and merges.txt."""
    try:
        vocab = json.loads(data)
        if not vocab or not all(type(number) is int for number in vocab.values()):
            raise ValueError("it has no model, and does not map tokens to ids")
    except ValueError as error:
        raise InputError(
            f"{path}: neither a tokenizer.json nor a vocab.json: {error}. Name the model's folder."
        ) from None
    if merges is None:
        raise InputError(f"{path}: a vocabulary needs its merges.txt beside it.")
    kind = config.get("tokenizer_class") or "GPT2"
    if not kind.startswith(BYTE_LEVEL_CLASSES) or "\u0120" not in vocab:
        raise InputError(
            f"{path}: a bare vocabulary does not say how text is split, and this one is not of "
            "GPT-2's kind. Give the model's tokenizer.json."
        )
    pairs = [line for line in _lines(path, merges) if line and not line.startswith("#version")]
    return _byte_level(vocab, pairs, bool(config.get("add_prefix_space")))


def _byte_level(vocab: dict[str, int], pairs: list[str], add_prefix_space: bool) -> bytes:
    made = {pair.replace(" ", "") for pair in pairs}
    specials = {t: n for t, n in vocab.items() if re.fullmatch("<.+>", t) and t not in made}
    split = byte_level_step(add_prefix_space=add_prefix_space, use_regex=True)
    model = {"type": "BPE", "vocab": vocab, "merges": pairs}
    return tokenizer_json(specials, pre_tokenizer=split, decoder=split, model=model)


def bare_sha256(data: bytes) -> str | None:
    """The hash of a tokenizer.json's vocab.json and merges.txt, if they alone give the same ids."""
    if b'"ByteLevel"' not in data or b'"pretokenizers"' in data:  # spare most files the parsing
        return None
    try:
        spec = orjson.loads(data)
        model, split, after = spec["model"], spec["pre_tokenizer"], spec.get("post_processor")
        options = set(model) - {"type", "vocab", "merges", "dropout", "fuse_unk"}
        if spec.get("normalizer") or any(map(model.get, options)):
            return None
        if split["type"] != "ByteLevel" or not split.get("use_regex", True):
            return None
        if after and after["type"] != "ByteLevel" and len(after.get("single", ())) != 1:
            return None  # it has a template
        vocab = dict(sorted(model["vocab"].items(), key=lambda item: item[1]))
        pairs = [each if isinstance(each, str) else " ".join(each) for each in model["merges"]]
        bare = _byte_level(vocab, pairs, split["add_prefix_space"])
        keys = ("id", "content", "special", "single_word", "lstrip", "rstrip")
        ours, theirs = (
            {tuple(map(token.get, keys)) for token in each["added_tokens"]}
            for each in (orjson.loads(bare), spec)
        )
    except (ValueError, LookupError, TypeError, AttributeError):
        return None  # its library says what is wrong with it
    return hashlib.sha256(bare).hexdigest() if ours == theirs else None


def wordpiece(path: str, data: bytes, config: dict[str, Any]) -> bytes:
    """BERT's vocab.txt. Unless told, it lowercases if no piece has a capital letter."""
    vocab = {token: number for number, token in enumerate(_lines(path, data))}
    specials: dict[str, int] = {
        t: vocab[t] for t in ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]") if t in vocab
    }
    kind = str(config.get("tokenizer_class") or "BertTokenizer").removesuffix("Fast")
    if (
        kind not in WORDPIECE_CLASSES
        or config.get("never_split")
        or config.get("do_basic_tokenize") is False
    ):
        raise InputError(
            f"{path}: its {kind} does not split text as BERT does. Give its tokenizer.json."
        )
    if (lowercase := config.get("do_lower_case")) is None:
        lowercase = not any(re.match("(##)?[A-Z]", token) for token in vocab)
    template = None
    if "[CLS]" in vocab and "[SEP]" in vocab:
        marks = {"sep": ["[SEP]", vocab["[SEP]"]], "cls": ["[CLS]", vocab["[CLS]"]]}
        template = {"type": "BertProcessing", **marks}
    return tokenizer_json(
        specials,
        normalizer={
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": config.get("tokenize_chinese_chars", True),
            "strip_accents": config.get("strip_accents"),
            "lowercase": bool(lowercase),
        },
        pre_tokenizer={"type": "BertPreTokenizer"},
        post_processor=template,
        decoder={"type": "WordPiece", "prefix": "##", "cleanup": True},
        model={
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": vocab,
        },
    )
