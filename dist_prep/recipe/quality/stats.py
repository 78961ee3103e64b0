"""`_stats`: counts of a text's lines, words and repeated runs. docs/expressions.md defines them."""

import difflib
from functools import cache

import numpy as np

from dist_prep import native
from dist_prep.arrays import Array
from dist_prep.columns.texts import Texts
from dist_prep.errors import UsageError
from dist_prep.native.tables import CODE_POINTS

PREFIX = "_stats."
_SPLIT = "split."  # the same counts, where punctuation makes words of its own
_OF_LINES, _OF_WORDS, _OF_RUNS, _SPLITTING = 1, 2, 4, 8
# In the order of `Stats` in native/stats.h, each with what the C must be asked for.
_NEEDS = {"characters": 0} | {
    name: what
    for what, names in {
        _OF_LINES: """
            letters_and_digits lines blank_lines line_characters longest_line short_lines
            bullet_lines ellipsis_lines ended_lines repeated_lines repeated_line_characters
            paragraphs repeated_paragraphs repeated_paragraph_characters sentences hashes ellipses
        """,
        _OF_WORDS: """
            words word_characters longest_word words_with_letters symbol_words
            symbol_word_characters stop_words
        """,
        _OF_RUNS: """
            top_2 top_3 top_4 repeated_5 repeated_6 repeated_7 repeated_8 repeated_9 repeated_10
        """,
    }.items()
    for name in names.split()
}
_PLACES = {name: place for place, name in enumerate(_NEEDS)}
NAMES = [*_NEEDS, *(_SPLIT + name for name, what in _NEEDS.items() if what >= _OF_WORDS)]


@cache
def character_classes() -> Array:
    """By code point, as in native/stats.h."""
    characters = np.arange(CODE_POINTS, dtype="<u4").view("<U1")
    kinds = np.char.isspace(characters), np.char.isalpha(characters), np.char.isalnum(characters)
    return np.select(kinds, np.arange(1, 4, dtype=np.uint8), np.uint8(0))


def check_name(field: str, where: str) -> None:
    if (name := field.removeprefix(PREFIX)) not in NAMES:
        close = difflib.get_close_matches(name, NAMES, 1)
        advice = f"Write {PREFIX}{close[0]}" if close else f"They are {', '.join(NAMES)}"
        raise UsageError(f"{where}: {field} is not a statistic. {advice}.")


def _needs(field: str) -> tuple[int, int]:
    """What the C must be asked for, and the field's place in its answer."""
    name = field.removeprefix(PREFIX)
    bare = name.removeprefix(_SPLIT)
    return _NEEDS[bare] | (_SPLITTING if bare != name else 0), _PLACES[bare]


class TextStats:
    """Counts each kind of statistic when it is first asked for, and only for the wanted texts."""

    def __init__(self, texts: Texts) -> None:
        self._texts = texts
        self._counted: dict[int, tuple[Array, Array]] = {}  # a table, and a mask of its filled rows

    def of(self, field: str, wanted: Array) -> Array:
        """For the texts that a mask picks."""
        what, place = _needs(field)
        for done, (table, is_filled) in self._counted.items():
            has_words = done & _OF_RUNS and what == done ^ _OF_RUNS ^ _OF_WORDS
            if (what in (0, done) or has_words) and is_filled[wanted].all():
                return np.asarray(table[wanted, place])
        some = self._texts[wanted]
        table, rows = (np.zeros((len(each), len(_NEEDS)), np.int64) for each in (self._texts, some))
        native.c.count_stats(character_classes(), some.data, some.starts, some.stops, what, rows)
        table[wanted] = rows
        self._counted[what] = table, wanted.copy()
        return rows[:, place]
