"""Which classes each character has, by the word of the tokenizer's own library.

Libraries and their releases follow different versions of Unicode, so no table of ours could be
right for all. The kernel asks about a block of characters when it first meets one of them.
"""

import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np

from dist_prep.arrays import Array
from dist_prep.encoders.patterns import QUESTIONS, Class, Splitting

# From a question and some characters, none of them NUL, to a mask of those that it matches.
Oracle = Callable[[Any, str], Array]

_BLOCK, _GROUP_SHIFT, _KNOWN = 128, 16, 1 << 20
# Ideographs and syllables that are all alike in every version, so that one answers for the rest.
_UNIFORM = (range(0x3400, 0x4D80), range(0x4E00, 0x9F80), range(0xAC00, 0xD780))


def _under_nfc(char: str) -> int:
    joins = unicodedata.category(char) in ("Mn", "Mc", "Cn") or "\u1160" <= char <= "\u11ff"
    joins |= char in "\U00016d67\U00016d68"  # the only other letters that do, from Unicode 16
    if not joins and unicodedata.is_normalized("NFC", char):
        return 0
    is_recent = unicodedata.ucd_3_2_0.category(char) == "Cn"
    return Class.UNSTABLE | Class.RECENT if is_recent else Class.UNSTABLE


class Characters:
    def __init__(self, splitting: Splitting, oracle: Oracle, *, nfc: bool) -> None:
        self._splitting, self._oracle, self._nfc = splitting, oracle, nfc
        self.classes = np.zeros(0x110000, np.uint32)
        self.classify(0)

    def classify(self, code: int) -> None:
        first = code - code % _BLOCK
        uniform = next((each for each in _UNIFORM if code in each), None)
        codes = np.array([code]) if uniform else np.arange(max(first, 1), first + _BLOCK)
        chars, found = "".join(map(chr, codes.tolist())), np.zeros(len(codes), np.uint32)
        for each in self._splitting.needs:
            found[self._oracle(QUESTIONS[each], chars)] |= np.uint32(each)
        if self._nfc:
            found |= np.array(list(map(_under_nfc, chars)), np.uint32)
        if first == 0:
            codes, found = np.append(0, codes), np.append(np.uint32(0), found)
        found |= self._splitting.groups(codes, found) << _GROUP_SHIFT | _KNOWN
        self.classes[slice(uniform.start, uniform.stop) if uniform else codes] = found

    def cut_tables(self) -> bytes:
        groups = (self.classes[:128] >> _GROUP_SHIFT & 15).astype(np.uint8)
        return groups.tobytes() + self._splitting.cut_tables()
