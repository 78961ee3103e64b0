"""The few fields of a SentencePiece model that we need, read from protobuf's wire format.

The classes that sentencepiece ships load only with a protobuf as new as the one that generated
them, and training environments pin older ones.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = 1, 2, 3, 4, 5, 6
_PIECE, _TRAINER, _NORMALIZER = 1, 2, 3
_SCORE = struct.Struct("<f")


@dataclass(frozen=True)
class Model:
    pieces: list[tuple[str, int, float]]  # text, type and score
    is_unigram: bool
    is_bpe: bool
    byte_fallback: bool
    whitespace_as_suffix: bool
    charsmap: bytes  # the normalizer's rules
    add_dummy_prefix: bool
    remove_extra_whitespaces: bool
    escape_whitespaces: bool


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value, at = value | (data[at] & 127) << shift, at + 1
        if data[at - 1] < 128:
            return value, at
    raise ValueError("a number does not end")


def _fields(data: bytes) -> Iterator[tuple[int, Any]]:
    """Each field's number, and its value as an int or as bytes."""
    at = 0
    while at < len(data):
        # Nearly all tags and sizes take one byte, and a model has up to a million of them.
        tag, at = (data[at], at + 1) if data[at] < 128 else _varint(data, at)
        if (wire := tag & 7) in (0, 2):
            size, at = (data[at], at + 1) if data[at] < 128 else _varint(data, at)
        elif wire in (1, 5):
            size = 8 if wire == 1 else 4
        else:
            raise ValueError(f"a field has the wire type {wire}")
        yield tag >> 3, data[at : at + size] if wire else size
        at += size if wire else 0


def is_model(data: bytes) -> bool:
    """A model opens with a piece: field 1, which itself opens with field 1."""
    is_json = data[3:1024].lstrip().startswith(b"{")
    return data[:1] == data[2:3] == b"\n" and data[1] < 127 and not is_json


def _piece(data: bytes) -> tuple[str, int, float]:
    if 7 < len(data) < 128 and data[:1] == b"\n" and data[1] == len(data) - 7 and data[-5] == 0x15:
        return data[2:-5].decode(), NORMAL, _SCORE.unpack(data[-4:])[0]  # as nearly all are
    piece = dict(_fields(data))
    score = _SCORE.unpack(piece[2])[0] if 2 in piece else 0.0
    return piece.get(1, b"").decode(), piece.get(3, NORMAL), score


def read_model(data: bytes) -> Model:
    pieces = []
    settings: dict[int, dict[int, Any]] = {_TRAINER: {}, _NORMALIZER: {}}
    for number, value in _fields(data):
        if number == _PIECE:
            pieces.append(_piece(value))
        elif number in settings:
            settings[number].update(_fields(value))
    trainer, normalizer = settings[_TRAINER], settings[_NORMALIZER]
    return Model(
        pieces,
        is_unigram=trainer.get(3, 1) == 1,
        is_bpe=trainer.get(3) == 2,
        byte_fallback=bool(trainer.get(35)),
        whitespace_as_suffix=bool(trainer.get(24)),
        charsmap=normalizer.get(2, b""),
        add_dummy_prefix=bool(normalizer.get(3, True)),
        remove_extra_whitespaces=bool(normalizer.get(4, True)),
        escape_whitespaces=bool(normalizer.get(5, True)),
    )
