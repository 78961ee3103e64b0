"""The bytes that each of a tokenizer's ids stands for."""

import re

import orjson

from dist_prep.columns.texts import Texts
from dist_prep.encoders.base import Tokenizer, TokenizerFiles
from dist_prep.encoders.hf_spec import read_spec
from dist_prep.encoders.kernel import SPACE_MARK
from dist_prep.encoders.vocabularies import BYTE_CHARS


def _piece(spelling: str) -> bytes:
    if re.fullmatch("<0x[0-9A-F]{2}>", spelling):
        return bytes.fromhex(spelling[3:5])
    return spelling.replace(SPACE_MARK, " ").encode()


def token_bytes(files: TokenizerFiles, tokenizer: Tokenizer) -> tuple[Texts, list[int]]:
    """What each id spells, and the ids at which the tokenizer starts a new stretch of text."""
    found, added = dict[int, bytes](), list(tokenizer.specials.values())
    if files.kind == "sentencepiece":
        found = {n: _piece(tokenizer.spelling(n) or "") for n in range(tokenizer.vocab_size)}
    elif files.kind == "tokenizers":
        spec = read_spec(files.data)
        vocab = spec["model"]["vocab"]
        vocab = vocab if isinstance(vocab, dict) else {each[0]: n for n, each in enumerate(vocab)}
        if b'"ByteLevel"' in orjson.dumps(spec.get("pre_tokenizer")):
            table = {ord(char): byte for byte, char in enumerate(BYTE_CHARS)}
            found = {
                n: text.translate(table).encode("latin-1", "replace") for text, n in vocab.items()
            }
        else:
            found = {n: _piece(text) for text, n in vocab.items()}
        for each in spec.get("added_tokens", ()):
            added.append(tokenizer.token_id(each["content"]) or each["id"])
            found[added[-1]] = each["content"].encode()
    else:
        from dist_prep.encoders.ranks import read_ranks

        _, pieces, ids = read_ranks(files)
        found = dict(zip(ids, pieces, strict=True))
    found |= {number: text.encode() for text, number in tokenizer.specials.items()}
    return Texts.packed([found.get(number, b"") for number in range(tokenizer.vocab_size)]), added
