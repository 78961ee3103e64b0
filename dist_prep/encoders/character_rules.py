"""A normalizer that treats each character by itself, as a table that its library fills in."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dist_prep.encoders.kernel import Normalizer
from dist_prep.native.tables import CODE_POINTS

_BLOCK = 128
_RULE_SHIFT, _STAYS, _ASK_LIBRARY, _JOINS = 8, 254, 255, 1 << 31  # as in native.h


class Rule(NamedTuple):
    replacement: str | None  # None leaves any text with this character to the library
    joins: bool = False  # it forms one grapheme with the character before it


class _Rules:
    """The kernel asks for a block of characters when it first meets one."""

    def __init__(self, rule_of: Callable[[str], Rule]) -> None:
        self._rule_of, self.table = rule_of, np.zeros(CODE_POINTS, np.uint32)
        self.replacements, self._used = np.zeros(_JOINS >> _RULE_SHIFT, np.uint8), 1
        self.learn(0)

    def _stored(self, char: str, replacement: str | None) -> int:
        if replacement == char:
            return _STAYS
        data = (replacement or "").encode()
        start, stop = self._used, self._used + len(data)
        if replacement is None or stop >= len(self.replacements) or len(data) >= _STAYS:
            return _ASK_LIBRARY
        self.replacements[start:stop], self._used = np.frombuffer(data, np.uint8), stop
        return start << _RULE_SHIFT | len(data)

    def learn(self, code: int) -> None:
        first = code - code % _BLOCK
        for char in map(chr, range(first, first + _BLOCK)):
            replacement, joins = self._rule_of(char)
            self.table[ord(char)] = self._stored(char, replacement) | joins * _JOINS


def word_normalizer(rule_of: Callable[[str], Rule]) -> Normalizer:
    """A space in a replacement ends a word. Each word comes out after one space."""
    rules = _Rules(rule_of)
    return Normalizer(
        collapses_spaces=True,
        adds_space=True,
        replacements=rules.replacements,
        rules=rules.table,
        learn=rules.learn,
    )
