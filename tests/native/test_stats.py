"""`_stats` against its definitions in docs/expressions.md, written out naively."""

import re
from collections import Counter
from itertools import groupby

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from dist_prep.columns.texts import Texts
from dist_prep.recipe.quality.lines import Lines
from dist_prep.recipe.quality.stats import NAMES, PREFIX, TextStats
from tests.helpers import real_texts
from tests.native.fuzzing import BITS, random_texts, rounds

MORE = [*"#…•!?-。\n", "...", "a b c ", "a b c d e f ", " the ", " of ", "a-b", "\n\n", "x" * 70]
STOP_WORDS = {"the", "be", "to", "of", "and", "that", "have", "with"}


def is_symbol(character):
    return not character.isalnum() and not character.isspace()


def shape(text):
    """With `.` for the symbols that end sentences, `s` for the others, and `a` for the rest."""
    return "".join(
        "." if c in ".!?" else "s" if is_symbol(c) else " " if c.isspace() else "a" for c in text
    )


def split_off(word):
    start, stop = re.fullmatch(r"[.s]*(.*?)[.s]*", shape(word)).span(1)
    head, core, tail = word[:start], word[start:stop], word[stop:]
    middle = "".join(
        " - " if c == "-" and core[n - 1].isalpha() and core[n + 1].isalpha() else c
        for n, c in enumerate(core)
    )
    symbols = re.compile(r"(?s)\.+|-+|.").findall
    return [*symbols(head), *middle.split(), *symbols(tail)]


def repeats(items):
    seen = set()
    return [each for each in items if each in seen or seen.add(each)]


def of_words(words):
    symbols = [word for word in words if all(map(is_symbol, word))]
    found = {
        "words": len(words),
        "word_characters": sum(map(len, words)),
        "longest_word": max(map(len, words), default=0),
        "words_with_letters": sum(any(map(str.isalpha, word)) for word in words),
        "symbol_words": len(symbols),
        "symbol_word_characters": sum(map(len, symbols)),
        "stop_words": min(2, len(STOP_WORDS.intersection(words))),
    }
    for n in range(2, 5):
        runs = Counter(" ".join(words[at : at + n]) for at in range(len(words) - n + 1))
        run, count = (runs.most_common(1) or [("", 0)])[0]
        found[f"top_{n}"] = len(run) * count * (count > 1)
    for n in range(5, 11):
        seen, at, total = set(), 0, 0
        while at + n <= len(words):
            is_again = (run := tuple(words[at : at + n])) in seen
            seen.add(run)
            total += is_again * sum(map(len, run))
            at += n if is_again else 1
        found[f"repeated_{n}"] = total
    return found


def naive_stats(text):
    every = [line.strip() for line in text.removesuffix("\n").split("\n")] if text else []
    lines = list(filter(None, every))
    paragraphs = ["\n".join(some) for has_text, some in groupby(every, bool) if has_text]
    split = of_words([part for word in text.split() for part in split_off(word)])
    return {
        "characters": len(text) - text.count("\r\n"),
        "letters_and_digits": sum(map(str.isalnum, text)),
        "lines": len(lines),
        "blank_lines": len(every) - len(lines),
        "line_characters": sum(map(len, lines)),
        "longest_line": max(map(len, lines), default=0),
        "short_lines": sum(len(line) <= 30 for line in lines),
        "bullet_lines": sum(line[0] in "-•" for line in lines),
        "ellipsis_lines": sum(line.endswith(("...", "…")) for line in lines),
        "ended_lines": sum(line[-1] in ".!?。！？؟।" for line in lines),
        "repeated_lines": len(repeats(lines)),
        "repeated_line_characters": sum(map(len, repeats(lines))),
        "paragraphs": len(paragraphs),
        "repeated_paragraphs": len(repeats(paragraphs)),
        "repeated_paragraph_characters": sum(map(len, repeats(paragraphs))),
        "sentences": sum(1 + len(re.findall(r"\.[.s]* ", shape(line))) for line in lines),
        "hashes": text.count("#"),
        "ellipses": text.count("...") + text.count("…"),
        **of_words(text.split()),
        **{f"split.{name}": value for name, value in split.items()},
    }


def check(texts):
    stats, everyone = TextStats(Texts.of(texts)), np.ones(len(texts), bool)
    columns = {name: stats.of(PREFIX + name, everyone).tolist() for name in NAMES}
    stripped = Lines.of(Texts.of(texts)).stripped().each
    assert list(stripped) == [line.strip() for text in texts for line in text.split("\n")]
    for at, text in enumerate(texts):
        assert {name: each[at] for name, each in columns.items()} == naive_stats(text), repr(text)


def test_random_texts(either_path):
    check(real_texts(20))
    for seed in rounds(1, cases=2):
        check(random_texts(seed, 150, [*BITS, *MORE]))


@settings(max_examples=100)
@given(st.lists(st.lists(st.sampled_from(MORE) | st.text(max_size=3), max_size=60), max_size=4))
def test_any_texts(texts):
    check(list(map("".join, texts)))
