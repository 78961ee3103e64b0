"""What each character is to a word: a letter, a gap, nothing, or a word by itself.

Stored sketches follow from these tables, so they are spelled out here, and a change needs a new
version of the sketches. A character that is not named is a letter.
"""

from functools import cache

import numpy as np

from dist_prep.arrays import Array
from dist_prep.native.tables import CODE_POINTS

# The marks of native/words.h.
_STARTS_WORD, _ENDS_WORD, _DOUBLED, _NEEDS_NFKC, _MAY_JOIN_A_LINK = (1 << n for n in range(21, 26))

# Each of these is a list of ranges of code points, with both ends included.
_GAPS = """
    0-2F 3A-40 5B-60 7B-A9 AB-B1 B4 B6-B8 BB BF D7 F7 2BC 37E 387 55A-55F 589-58A 5BE 5C0 5C3
    5F3-5F4 60C-60D 61B 61E-61F 66A-66D 6D4 964-965 E4F E5A-E5B F04-F14 104A-104B 1360-1368 1680
    17D4-17D6 2000-206F 20A0-20CF 2122 2190-245F 2500-2BFF 2E00-2E7F 3000-3004 3008-3020 3030 30A0
    30FB E000-F8FF FE10-FE1F FE30-FE6F FF5F-FF65 FFE0-FFFF 1F000-1FAFF
"""
_INVISIBLE = "AD 200C-200F 202A-202E 2060-2069 FE00-FE0F FEFF E0000-E0FFF"
_WORD_EACH = "2E80-2FDF 3005-3007 3041-30FF 3400-4DBF 4E00-9FFF F900-FAFF FF66-FF9F 20000-3FFFF"
# Thai, Lao, Burmese and Khmer have letters but no spaces. A third of the letters end a word.
_UNSPACED = "E01-EFF 1000-109F 1780-17FF"
_OPERATORS = "%&()*+-/<=>[]^{|}~"
_OTHER_OPERATORS = "AC B1 D7 F7 2200-22FF"
_HYPHENS_AND_MINUS = [0x2010, 0x2011, 0x2212]
# NFKC changes none of these in a way that the tables would see, and none joins the one before it.
_AS_GOOD_AS_NFKC = """
    0-A7 A9 AB-AE B0-B1 B5-B7 BB BF-131 134-13E 141-148 14A-1C3 1CD-1F0 1F4-2AF 2B9-2D7 386 388-3CE
    400-482 48A-556 561-586 5D0-5EA 60C 61B 61F 621-64A 660-669 900-93B 93D-950 960-97F 1E00-1E99
    1E9E-1EFF 2000-2016 2018-2032 20AC 2190-222B 2231-2328 2500-29FF 3000-3029 3041-3096 30A1-30FE
    3400-9FFF AC00-D7A3 FE00-FE0F FEFF FF01-FF5E FFFD 1F300-1FAFF 20000-2A6DF
"""
# But NFKC turns these into ASCII, which may be part of a link. The last is the slash.
_TURN_INTO_ASCII, _FULL_WIDTH_SLASH = "17F 2024-2026 FF01-FF5E", 0xFF0F
# Capitals, by how far on their small letters are.
_CAPITALS = {
    32: "41-5A C0-D6 D8-DE 391-3A1 3A3-3AB 410-42F",
    80: "400-40F",
    48: "531-556",
    37: "388-38A",
    38: "386",
    63: "38E-38F",
    64: "38C",
}
_CAPITAL_THEN_SMALL = """
    100-12F 132-137 139-148 14A-177 179-17E 1A0-1A5 1AF-1B0 1CD-1DC 1DE-1EF 1F8-21F 222-233 460-481
    48A-4BF 4C1-4CE 4D0-52F 1E00-1E95 1EA0-1EFF
"""
# Dotted and dotless i, Y with two dots, the long s, the final sigma and the micro sign.
_OTHER_FORMS = {0x130: 0x69, 0x131: 0x69, 0x178: 0xFF, 0x17F: 0x73, 0x3C2: 0x3C3, 0xB5: 0x3BC}
_SHARP_S = [0xDF, 0x1E9E]
_ZEROS = (0x660, 0x6F0, 0x966)  # the Arabic, Persian and Devanagari digits start here
_FULL_WIDTH_ASCII = slice(0xFF01, 0xFF5F)


def _ranges(spelled: str) -> list[slice]:
    ends = (each.split("-") for each in spelled.split())
    return [slice(int(each[0], 16), int(each[-1], 16) + 1) for each in ends]


@cache
def word_table(*, with_operators: bool) -> Array:
    """By code point: the character that stands for it, or 0 if nothing does; and its marks."""
    table = np.arange(CODE_POINTS, dtype=np.uint32)
    for distance, spelled in _CAPITALS.items():
        for some in _ranges(spelled):
            table[some] += distance
    for some in _ranges(_CAPITAL_THEN_SMALL):
        table[some][::2] += 1
    table[list(_OTHER_FORMS)] = list(_OTHER_FORMS.values())
    table[_SHARP_S] = ord("s") | _DOUBLED
    for zero in _ZEROS:
        table[zero : zero + 10] = np.arange(10) + ord("0")
    for some in _ranges(_WORD_EACH):
        table[some] |= _STARTS_WORD | _ENDS_WORD
    for some in _ranges(_UNSPACED):
        table[some][::3] |= _ENDS_WORD
    for some in _ranges(_GAPS):
        table[some] = ord(" ")
    for some in _ranges(_INVISIBLE):
        table[some] = 0
    if with_operators:
        operators = [ord(each) for each in _OPERATORS]
        table[operators] = operators  # the C knows that each of these is a word
        for some in _ranges(_OTHER_OPERATORS):
            table[some] = np.arange(some.start, some.stop) | _STARTS_WORD | _ENDS_WORD
        table[_HYPHENS_AND_MINUS] = ord("-")
    table[_FULL_WIDTH_ASCII] = table[ord("!") : ord("~") + 1]
    table |= np.uint32(_NEEDS_NFKC)
    for some in _ranges(_AS_GOOD_AS_NFKC):
        table[some] ^= np.uint32(_NEEDS_NFKC)
    if not with_operators:  # the table for leaks, in which links are gaps
        for some in _ranges(_TURN_INTO_ASCII):
            table[some] |= _MAY_JOIN_A_LINK
        table[_FULL_WIDTH_SLASH] |= _NEEDS_NFKC
    return table
