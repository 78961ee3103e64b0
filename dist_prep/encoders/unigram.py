"""A SentencePiece Unigram model as a model for the kernel."""

import numpy as np

from dist_prep.columns.texts import Texts
from dist_prep.encoders import spm_model
from dist_prep.encoders.base import Unsupported
from dist_prep.encoders.kernel import (
    GIVE_UP,
    NO_MERGES,
    NO_SYMBOL,
    SPACE_MARK,
    Added,
    Algorithm,
    Model,
    Normalizer,
)
from dist_prep.encoders.spm_model import BYTE, NORMAL, UNKNOWN, USER_DEFINED

_UNKNOWN_PENALTY = np.float32(10)
_LOWEST_FOR_A_PIECE = -4000  # of its characters' scores; unigram.c's NEAR_RESTART relies on it


def spelled(piece: str, *, is_matched: bool) -> bytes:
    """A piece that no text matches has the byte that unigram.c takes for an unknown character."""
    return piece.replace(SPACE_MARK, " ").encode() if is_matched else b"\xff"


def only_inside(pieces: set[str]) -> set[str]:
    """The characters that are no pieces, but in some. The unknown token would lose them."""
    return set("".join(pieces)) - pieces


def _normalizer(model: spm_model.Model) -> Normalizer:
    """The stored rules are the size of their trie, the trie, and then the replacements."""
    rules = np.frombuffer(model.charsmap, np.uint8)
    size = int.from_bytes(model.charsmap[:4], "little")
    trie, replacements = rules[4 : 4 + size].copy().view("<u4"), rules[4 + size :]
    return Normalizer(model.remove_extra_whitespaces, model.add_dummy_prefix, trie, replacements)


def model_of(model: spm_model.Model) -> Model:
    """Every id gets a spelling and a score, since the kernel replays a text from its tokens."""
    if model.whitespace_as_suffix:
        raise Unsupported("the model puts a space after each word")
    normal = [(text, score) for text, kind, score in model.pieces if kind == NORMAL]
    texts = {text for text, _ in normal}
    of_unknown = np.float32(min(score for _, score in normal)) - _UNKNOWN_PENALTY
    is_in_range = max(map(len, texts)) * of_unknown > _LOWEST_FOR_A_PIECE
    if not is_in_range or max(score for _, score in normal) > 0:
        raise Unsupported("the model's scores are not like logarithms of probabilities")
    spellings, ids, scores, byte_ids, unknown = [], [], [], [0] * 256, 0
    for number, (text, kind, score) in enumerate(model.pieces):
        is_matched = kind == NORMAL and " " not in text  # normalized text has no raw space
        spelling = spelled(text, is_matched=is_matched)
        if kind == BYTE:  # a character's first byte carries its score
            byte_ids[byte := int(text[3:5], 16)] = number
            spelling, score = bytes([byte]), 0 if 0x80 <= byte < 0xC0 else float(of_unknown)
        elif kind == UNKNOWN:
            unknown, score = number, float(of_unknown)
        spellings.append(spelling)
        ids.append(number if is_matched else NO_SYMBOL)
        scores.append(score)
    own = [text for text, kind, _ in model.pieces if kind == USER_DEFINED]
    to_library = {*own, *(() if model.byte_fallback else only_inside(texts))}
    return Model(
        algorithm=Algorithm.UNIGRAM,
        vocab_size=len(ids),
        pieces=Texts.packed(spellings),
        whole=np.array(ids),
        scores=scores,
        merges=NO_MERGES,
        byte_ids=byte_ids if model.byte_fallback else [],
        char_ids={},
        unknown=unknown,
        raw=[Added(text, GIVE_UP) for text in own],
        normalized=[Added(text.replace(SPACE_MARK, " "), GIVE_UP) for text in to_library],
        normalizer=_normalizer(model),
    )
