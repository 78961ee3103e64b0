"""A WordPiece tokenizer.json, as BERT's, as a model for the kernel.

BERT's normalizer and pre-tokenizer treat each character by itself. So the library is asked what
becomes of each character between two letters, where a space stands for the end of a word.
"""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dist_prep.columns.texts import Texts
from dist_prep.encoders.base import Unsupported
from dist_prep.encoders.character_rules import Rule, word_normalizer
from dist_prep.encoders.kernel import (
    GIVE_UP,
    NO_MERGES,
    Added,
    Algorithm,
    Model,
    require_kernel,
)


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


def _rule(steps: Steps, strips_accents: bool, char: str) -> Rule:
    """Stripping accents sorts the marks that it leaves, which depends on their neighbours."""
    replacement = steps.replacement(char)
    has_marks = any(
        unicodedata.combining(each) or unicodedata.category(each) == "Cn" for each in replacement
    )
    return Rule(None if strips_accents and has_marks else replacement)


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
    strips = normalizer.get("lowercase", True) if strips is None else strips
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
        normalizer=word_normalizer(partial(_rule, steps, strips)),
    )
