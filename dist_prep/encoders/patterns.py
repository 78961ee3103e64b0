"""The pre-tokenizers that the kernel knows, as steps, and where each is sure to cut.

native/patterns.c matches them, and native.h has the same numbers.
"""

from dataclasses import dataclass
from enum import IntFlag
from typing import Any, NamedTuple

import numpy as np

from dist_prep.arrays import Array
from dist_prep.encoders.base import Unsupported


class Class(IntFlag):
    LETTER = 1
    NUMBER = 2
    SPACE = 4
    UPPER = 8
    LOWER = 16
    MARK = 32
    SYMBOL = 64
    FOLDS_TO_S = 128
    # The characters of the steps that only set runs apart.
    DIGIT = 256
    PUNCTUATION = 512
    CJK = 1024
    ASCII_DIGIT = 2048
    CONTIGUOUS = 16384  # punctuation in runs, for which `tokenizers` 1.0 has another table
    # For NFC.
    UNSTABLE = 4096  # it may change, or change the character before it
    RECENT = 8192  # and so new that libraries may disagree about how


_GPT2, _CL100K, _O200K, _DEEPSEEK, _RUN = range(5)
_TO_THE_END, _CONTRACTIONS, _ON_BYTES = 1, 2, 4
_ANY = 0xFFFFFFFF


class Step(NamedTuple):
    kind: int
    options: int = 0
    least: int = 1
    most: int = _ANY
    bits: int = Class.LETTER


ENDING = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LEAD, _SPACES = r"[^\r\n\p{L}\p{N}]?", r"|\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_WORDS = ENDING + "|" + _LEAD + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
LLAMA3 = _WORDS + _SPACES
CL100K = _WORDS + r"|\s+$|\s*[\r\n]|\s+(?!\S)|\s"
QWEN = LLAMA3.replace("{1,3}", "")
QWEN_MARKS = QWEN.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")
O200K = (
    f"{_LEAD}{_UPPER}*{_LOWER}+{ENDING}?|{_LEAD}{_UPPER}+{_LOWER}*{ENDING}?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*" + _SPACES
)
TEKKEN = O200K.replace(ENDING + "?", "").replace("{1,3}", "")
CJK = "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+"
DEEPSEEK = (
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
    r"|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*" + _SPACES
)
# tiktoken's shorter ways to write the same, which files that were trained with its help keep.
GPT2_SHORT = GPT2.replace("'s|'t|'re|'ve|'m|'ll|'d", "'(?:[sdmt]|ll|ve|re)")
LLAMA3_SHORT = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]++[\r\n]*"
    r"|\s*[\r\n]|\s+(?!\S)|\s+"
)
# Not LLAMA3 with other counts of digits: `tokenizers` 1.0 and 0.23 split those differently.
RESPELLED = {GPT2_SHORT: Step(_GPT2)} | {
    LLAMA3_SHORT.replace("{1,3}", count): Step(_CL100K, most=most)
    for most, count in enumerate(["", "{1,2}", "{1,3}"], 1)
}
_KNOWN = RESPELLED | {
    GPT2: Step(_GPT2),
    LLAMA3: Step(_CL100K, most=3),
    CL100K: Step(_CL100K, _TO_THE_END, most=3),
    QWEN: Step(_CL100K, most=1),
    QWEN_MARKS: Step(_CL100K, most=1, bits=Class.LETTER | Class.MARK),
    O200K: Step(_O200K, _CONTRACTIONS, most=3),
    TEKKEN: Step(_O200K, most=1),
    DEEPSEEK: Step(_DEEPSEEK),
    r"\p{N}{1,3}": Step(_RUN, most=3, bits=Class.NUMBER),
    r"\p{N}": Step(_RUN, most=1, bits=Class.NUMBER),
    "[0-9][0-9][0-9]": Step(_RUN, least=3, most=3, bits=Class.ASCII_DIGIT),
    CJK: Step(_RUN, bits=Class.CJK),
}
# What the library is asked, to learn each class: a regular expression, or a step of its own.
QUESTIONS: dict[Class, str | dict[str, Any]] = {
    Class.LETTER: r"\p{L}",
    Class.NUMBER: r"\p{N}",
    Class.SPACE: r"\s",
    Class.UPPER: _UPPER,
    Class.LOWER: _LOWER,
    Class.MARK: r"\p{M}",
    Class.SYMBOL: r"[\p{P}\p{S}]",
    Class.FOLDS_TO_S: "(?i:s)",
    Class.DIGIT: {"type": "Digits", "individual_digits": True},
    Class.PUNCTUATION: {"type": "Punctuation", "behavior": "Isolated"},
    Class.CONTIGUOUS: {"type": "Punctuation", "behavior": "Contiguous"},
    Class.CJK: CJK,
    Class.ASCII_DIGIT: "[0-9]",
}
_NEEDS = {
    _GPT2: Class(0),
    _CL100K: Class.FOLDS_TO_S,
    _O200K: Class.FOLDS_TO_S | Class.UPPER | Class.LOWER,
    _DEEPSEEK: Class.MARK | Class.SYMBOL,
    _RUN: Class(0),
}


def regex_step(pattern: str) -> Step:
    spelled = pattern.replace("\r", r"\r").replace("\n", r"\n")
    if spelled not in _KNOWN:
        raise Unsupported(f"the kernel lacks the pattern {pattern[:60]!a}")
    return _KNOWN[spelled]


def run_step(bits: Class, *, singly: bool) -> Step:
    return Step(_RUN, most=1 if singly else _ANY, bits=bits)


def on_bytes(step: Step) -> Step:
    """The step as it acts after ByteLevel has turned each byte into a character."""
    if step.kind != _RUN or step.bits & (Class.PUNCTUATION | Class.CONTIGUOUS):
        raise Unsupported("the kernel lacks such a step after ByteLevel")
    return step._replace(options=_ON_BYTES)


# The groups of characters: Letter, Digit, Space, Newline, other ASCII white space (Tab),
# Apostrophe, Punctuation, and X for any other that is not white space.
GROUPS = "LDSNTAPX"
# For each pattern: after which group a cut is sure before which others; and before which groups
# it is sure if the next character is not white space. "" stands for all that are not.
_AFTER = {
    _GPT2: {"L": "DSNTAP", "D": "LSNTAP", "P": "LDSNT", "A": "DSNT", "X": "SNT", "N": "", "T": ""},
    _CL100K: {"L": "DSNTAP", "D": "LSNTAP", "P": "DST", "A": "DST", "X": "ST", "N": "LDAPX"},
    _O200K: {"L": "DSNTP", "D": "LSNTAP", "P": "DST", "A": "DST", "X": "ST", "N": "LDAP"},
    _DEEPSEEK: {"L": "DSNTAP", "D": "LSNTAP", "P": "DST", "A": "DST", "X": "S", "N": "LDAPX"},
}
_AHEAD = {_GPT2: "SNT", _CL100K: "ST", _O200K: "ST", _DEEPSEEK: "ST"}
# The groups of a run's characters; else "D".
_HOMES = {Class.PUNCTUATION: "AP", Class.CONTIGUOUS: "AP", Class.CJK: ""}


@dataclass(frozen=True)
class Splitting:
    """Steps of which one is a whole pattern. Those before and after it only set runs apart."""

    steps: tuple[Step, ...]

    def __post_init__(self) -> None:
        if sum(step.kind != _RUN for step in self.steps) != 1:
            raise Unsupported("the kernel needs exactly one whole pattern among the steps")
        if self._main.kind == _DEEPSEEK and Class.NUMBER not in self._earlier:
            raise Unsupported("the kernel needs digits set apart before this pattern")

    @property
    def _main(self) -> Step:
        return next(step for step in self.steps if step.kind != _RUN)

    @property
    def _earlier(self) -> list[Class]:
        return [Class(step.bits) for step in self.steps[: self.steps.index(self._main)]]

    @property
    def needs(self) -> Class:
        needs = Class.LETTER | Class.NUMBER | Class.SPACE
        for step in self.steps:
            needs |= _NEEDS[step.kind] | step.bits
        return needs

    def groups(self, codes: Array, classes: Array) -> Array:
        """Each character's place in GROUPS, or 8 for white space beyond ASCII."""
        kind, found = self._main.kind, np.full(len(codes), ord("X"))
        plain = (codes < 128) | (classes & (Class.UPPER | Class.LOWER | Class.MARK) == 0)
        plain &= (
            (classes & Class.SYMBOL > 0)
            if kind == _DEEPSEEK
            else (codes != ord("/")) | (kind != _O200K)
        )
        found[plain], found[codes == ord("'")] = ord("P"), ord("A")
        found[classes & Class.LETTER > 0], found[classes & Class.NUMBER > 0] = ord("L"), ord("D")
        for bits in self._earlier:  # no cut may depend on a character that an earlier step moves
            at_home = np.isin(found, list(_HOMES.get(bits, "D").encode()))
            found[(classes & bits > 0) & ~at_home] = ord("X")
        spaces = classes & Class.SPACE > 0
        found[spaces], found[spaces & (codes < 128)] = 0, ord("T")
        found[codes == ord(" ")], found[(codes == 10) | (codes == 13)] = ord("S"), ord("N")
        numbers = np.full(256, len(GROUPS), np.uint32)
        numbers[list(GROUPS.encode())] = range(len(GROUPS))
        return np.asarray(numbers[found])

    def cut_tables(self) -> bytes:
        """`cuts_after`, then `cuts_ahead`."""
        # White space before a run that an earlier step sets apart is at the end of its text.
        moved = "".join(_HOMES.get(bits, "D") + "X" for bits in self._earlier)
        visible = "".join(group for group in "LDAPX" if group not in moved)
        kind, tables = self._main.kind, bytearray(32)
        for offset, rules in (0, _AFTER[kind]), (16, dict.fromkeys(_AHEAD[kind], "")):
            for group, others in rules.items():
                tables[offset + GROUPS.index(group)] = sum(
                    1 << GROUPS.index(g) for g in others or visible
                )
        return bytes(tables)
