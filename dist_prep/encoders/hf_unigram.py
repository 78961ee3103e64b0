"""A Unigram tokenizer.json, as T5's and XLM-R's, as a model for the kernel."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from dist_prep.columns.texts import Texts
from dist_prep.encoders.base import Unsupported
from dist_prep.encoders.character_rules import Rule, word_normalizer
from dist_prep.encoders.hf_kernel import steps_of
from dist_prep.encoders.kernel import (
    GIVE_UP,
    NO_MERGES,
    NO_SYMBOL,
    SPACE_MARK,
    Added,
    Algorithm,
    Model,
    require_kernel,
)
from dist_prep.encoders.unigram import only_inside, spelled

HIDING = "\U0010ffff\0"  # in front of a piece that no text is to match
_UNKNOWN_PENALTY = 10
# unigram.c needs sums that never rise. And `tokenizers` 1.0 reads the scores twice, which changes
# the last digit of those that are closer to 0 than this.
_HIGHEST_SCORE = -0.001
_WHITESPACE = re.compile(r"[^\S\x1c-\x1f]+")  # Unicode's, which lacks four of Python's
_WIDE = "\U00010000"  # no rule has it, and a grapheme that starts with it is never looked up
_CHANGED = "\xaa"  # its rule would swallow a character that joins it


def _rule(normalize: Callable[[str], str], char: str) -> Rule:
    found = normalize(f"{_WIDE}{char}#")
    if not found.endswith("#") or SPACE_MARK in (replacement := found[1:-1]):
        return Rule(None)
    return Rule(_WHITESPACE.sub(" ", replacement), normalize(_CHANGED + char) != "a" + replacement)


def _check_steps(spec: dict[str, Any], normalize: Callable[[str], str]) -> None:
    steps = [*steps_of(spec.get("normalizer")), *steps_of(spec.get("pre_tokenizer"))]
    usual = {"replacement": SPACE_MARK, "add_prefix_space": True, "prepend_scheme": "always"}
    usual["split"] = True
    if (
        [each["type"] for each in steps] != ["Precompiled", "WhitespaceSplit", "Metaspace"]
        or any(steps[-1].get(name, each) != each for name, each in usual.items())
        or normalize(_CHANGED) != "a"
        or spec["model"].get("byte_fallback")
        or spec["model"].get("unk_id") is None
        or any(each.get("normalized") for each in spec["added_tokens"])
    ):
        raise Unsupported(
            "the kernel has a Unigram tokenizer.json only with T5's steps; the model's "
            "SentencePiece file may run in it"
        )


def _newlines_end_words(spec: dict[str, Any], normalize: Callable[[str], str]) -> bool:
    """A grapheme always ends with one, so the normalizer never looks past it."""
    spellings = (each["content"] for each in spec["added_tokens"])
    are_spaces = all(_WHITESPACE.fullmatch(normalize(each)) for each in ("\n", "\r\n"))
    return are_spaces and not any("\n" in each for each in spellings)


def _fits_in_a_word(piece: str) -> bool:
    has_a_space = " " in piece or SPACE_MARK in piece[1:]
    return bool(piece) and not has_a_space and not piece.startswith(HIDING)


def model_of(
    spec: dict[str, Any],
    added: Sequence[Added],
    vocab_size: int,
    normalize: Callable[[str], str],
    as_read: Callable[[], list[tuple[str, float]]],
) -> Model:
    """A text with one of the `added` tokens is left to the library.

    `as_read` gives the library's own scores. It reads a quarter of them with another last digit.
    """
    require_kernel()
    _check_steps(spec, normalize)
    texts, scores = map(list, zip(*as_read(), strict=True))
    ids, unknown = {text: number for number, text in enumerate(texts)}, spec["model"]["unk_id"]
    if len(ids) < len(texts) or SPACE_MARK not in ids:
        raise Unsupported("the vocabulary has a piece twice, or none for a space")
    if SPACE_MARK in texts[unknown]:
        raise Unsupported("the unknown piece has a space")
    if max(filter(None, scores), default=_HIGHEST_SCORE) > _HIGHEST_SCORE:
        raise Unsupported("the model's scores are not like logarithms of probabilities")
    scores[unknown] = min(scores) - _UNKNOWN_PENALTY
    beyond = vocab_size - len(texts)  # added tokens that are no pieces
    texts, scores = texts + [""] * beyond, scores + [0.0] * beyond
    to_library = {texts[unknown], *(each.text for each in added)}  # once normalized, too
    are_matched = [_fits_in_a_word(each) and each not in to_library for each in texts]
    to_library |= only_inside(set(compress(texts, are_matched)))
    return Model(
        algorithm=Algorithm.UNIGRAM_BY_WORDS,
        vocab_size=vocab_size,
        pieces=Texts.packed(
            [spelled(e, is_matched=m) for e, m in zip(texts, are_matched, strict=True)]
        ),
        whole=np.where(are_matched, np.arange(len(texts)), NO_SYMBOL),
        scores=scores,
        merges=NO_MERGES,
        byte_ids=[],
        char_ids={},
        unknown=unknown,
        raw=[Added(each.text, GIVE_UP) for each in added],
        normalized=[Added(text.replace(SPACE_MARK, " "), GIVE_UP) for text in to_library],
        normalizer=word_normalizer(partial(_rule, normalize)),
        by_lines=_newlines_end_words(spec, normalize),
    )
