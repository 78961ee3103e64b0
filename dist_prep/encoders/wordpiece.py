"""A WordPiece tokenizer.json, as BERT's, as a model for the kernel.

BERT's normalizer and pre-tokenizer treat each character by itself. So the library is asked what
becomes of each character between two letters, where a space stands for the end of a word.
"""

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dist_prep.columns.texts import Texts
from dist_prep.encoders.base import Unsupported
from dist_prep.encoders.kernel import (
    GIVE_UP,
    NO_MERGES,
    Added,
    Algorithm,
    Model,
    Normalizer,
    require_kernel,
)
from dist_prep.native.tables import CODE_POINTS

_BLOCK = 128
_RULE_SHIFT, _STAYS, _ASK_LIBRARY = 8, 254, 255  # as in native.h


class Steps(NamedTuple):
    """The library's normalizer and pre-tokenizer."""

    normalize: Callable[[str], str]
    count_words: Callable[[str], int]

    def spaced(self, char: str) -> str:
        """A normalized character, with a space wherever the pre-tokenizer ends a word."""
        by_word_count = {1: char, 2: " ", 3: f" {char} "}
        return by_word_count[self.count_words(f"a{char}a")]

    def replacement(self, char: str) -> str:
        normalized = self.normalize(f"a{char}a")[1:-1]
        return re.sub(" +", " ", "".join(map(self.spaced, normalized)))


class _Rules:
    """The replacement of each character. The kernel asks for a block when it first meets one."""

    def __init__(self, steps: Steps, *, strips_accents: bool) -> None:
        self._steps, self._strips_accents = steps, strips_accents
        self.table = np.zeros(CODE_POINTS, np.uint32)
        self.replacements, self._used = np.zeros(8 * CODE_POINTS, np.uint8), 1
        self.learn(0)

    def _may_be_reordered(self, replacement: bytes) -> bool:
        """Stripping accents sorts the marks that it leaves, which depends on their neighbours."""
        return self._strips_accents and any(
            unicodedata.combining(each) or unicodedata.category(each) == "Cn"
            for each in replacement.decode()
        )

    def _rule(self, char: str, replacement: bytes) -> int:
        start, stop = self._used, self._used + len(replacement)
        if stop > len(self.replacements) or self._may_be_reordered(replacement):
            return _ASK_LIBRARY
        if replacement == char.encode():
            return _STAYS
        self.replacements[start:stop], self._used = np.frombuffer(replacement, np.uint8), stop
        return start << _RULE_SHIFT | len(replacement)

    def learn(self, code: int) -> None:
        first = code - code % _BLOCK
        for char in map(chr, range(first, first + _BLOCK)):
            self.table[ord(char)] = self._rule(char, self._steps.replacement(char).encode())


def model_of(spec: dict[str, Any], added: Sequence[Added], vocab_size: int, steps: Steps) -> Model:
    """A text with one of the `added` tokens is left to the library."""
    require_kernel()
    model, normalizer = spec["model"], spec.get("normalizer") or {}
    kinds = normalizer.get("type"), (spec.get("pre_tokenizer") or {}).get("type")
    vocab, inner = model["vocab"], model.get("continuing_subword_prefix")
    if kinds != ("BertNormalizer", "BertPreTokenizer") or inner != "##":
        raise Unsupported("the kernel has WordPiece only with BERT's normalizer and pre-tokenizer")
    if model.get("unk_token") not in vocab:
        raise Unsupported("the vocabulary lacks its unknown token")
    if any(each.get("normalized") for each in spec["added_tokens"]):
        raise Unsupported("the kernel lacks added tokens that are normalized")
    strips = normalizer.get("strip_accents")
    rules = _Rules(
        steps, strips_accents=normalizer.get("lowercase", True) if strips is None else strips
    )
    usable = {text: number for text, number in vocab.items() if text and " " not in text}
    pieces = [text[2:] if text.startswith("##") else " " + text for text in usable]
    return Model(
        algorithm=Algorithm.WORDPIECE,
        vocab_size=vocab_size,
        pieces=Texts.of(pieces),
        whole=np.array(list(usable.values())),
        merges=NO_MERGES,
        byte_ids=[0] * 256,
        unknown=vocab[model["unk_token"]],
        longest_word=model.get("max_input_chars_per_word", 100),
        raw=[Added(each.text, GIVE_UP) for each in added],
        normalizer=Normalizer(
            collapses_spaces=True,
            adds_space=True,
            replacements=rules.replacements,
            rules=rules.table,
            learn=rules.learn,
        ),
    )
