"""A tokenizer.json that was converted from SentencePiece BPE, as Llama 2's was, on the kernel."""

import re
from typing import Any

import numpy as np

from dist_prep.encoders.base import Engine, Tokens, Unsupported, concatenate
from dist_prep.encoders.kernel import SPACE_MARK, Kernel, Prefix

_REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE_MARK}
_PREPEND = {"type": "Prepend", "prepend": SPACE_MARK}


def _prefix(spec: dict[str, Any]) -> Prefix:
    """How the file treats spaces. It must do nothing else to the text."""
    normalizer, split = spec.get("normalizer"), spec.get("pre_tokenizer") or {}
    steps = normalizer.get("normalizers", [normalizer]) if normalizer else []
    # Gemma splits at spaces after replacing them all, which does nothing.
    whole = not split or (split.get("pattern") == {"String": " "} and not split.get("invert"))
    if whole and steps in ([_REPLACE], [_PREPEND, _REPLACE]):
        return Prefix.ALWAYS if _PREPEND in steps else Prefix.NEVER
    marks = split.get("type") == "Metaspace" and split.get("replacement") == SPACE_MARK
    if marks and not steps and split.get("split") is False and "prepend_scheme" in split:
        return Prefix.NEVER if split["prepend_scheme"] == "never" else Prefix.UNLESS_SPACE
    raise Unsupported("the kernel lacks this tokenizer's normalizer or pre-tokenizer")


def engine(
    spec: dict[str, Any], added: dict[str, int], vocab_size: int, parse: bool, reference: Engine
) -> Engine:
    model, prefix = spec["model"], _prefix(spec)
    vocab: dict[str, int] = model["vocab"]
    extras = ("continuing_subword_prefix", "end_of_word_suffix", "ignore_merges")
    if not model.get("byte_fallback") or any(map(model.get, extras)):
        raise Unsupported("the kernel needs byte fallback and plain merges in a tokenizer.json")
    names = [f"<0x{byte:02X}>" for byte in range(256)]
    if any(n not in vocab and (b > 127 or chr(b) not in vocab) for b, n in enumerate(names)):
        raise Unsupported("the vocabulary lacks some fallback bytes")
    pairs = (each.split(" ") if isinstance(each, str) else each for each in model["merges"])
    rows = {(vocab[a], vocab[b]): (rank, vocab[a + b]) for rank, (a, b) in enumerate(pairs)}
    merges = np.array([(*pair, *result) for pair, result in rows.items()], np.int64).reshape(-1, 4)
    if np.isin(merges[:, :2], [vocab[name] for name in names if name in vocab]).any():
        raise Unsupported("the tokenizer merges fallback bytes")

    # An added token splits the text around it. Where the pieces get no prefix, the kernel can do
    # that too. A text with any other added token goes to the reference.
    frozen, others = {}, []
    for token in sorted(spec["added_tokens"], key=lambda token: token["special"]):
        text = token["content"]
        simple = not any(
            map(token.get, ("single_word", "lstrip", "rstrip", "normalized", "special"))
        )
        if simple and prefix is Prefix.NEVER and not {" ", SPACE_MARK} & set(text):
            frozen[text] = added[text]
        elif parse or frozen or not token["special"]:
            # Once normalized, a token may match with either kind of space, or with the prefix.
            spaces = f"[ {SPACE_MARK}]"
            parts = (
                re.split(spaces, re.sub(f"^{spaces}", "", text)) if token["normalized"] else [text]
            )
            others.append(spaces.join(map(re.escape, parts)))
    run = Kernel(
        {piece.replace(SPACE_MARK, " "): n for piece, n in vocab.items() if " " not in piece},
        merges,
        vocab_size=vocab_size,
        unknown=0,
        byte_ids=[vocab.get(name, 0) for name in names],
        frozen=frozen,
        prefix=prefix,
    )
    if not others:
        return run
    search = re.compile("|".join(others)).search

    def routed(texts: list[str]) -> Tokens:
        tokens, lengths = run(texts)
        if not (special := [at for at, text in enumerate(texts) if search(text)]):
            return tokens, lengths
        each = np.split(tokens, lengths.cumsum()[:-1])
        for at in special:
            each[at] = reference([texts[at]])[0]
        return concatenate(each)

    return routed
