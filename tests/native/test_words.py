"""The words of a text, their runs and their sketches, against naive Python."""

import random
import re

import numpy as np
import pytest

from dist_prep import native
from dist_prep.formats.texts import Texts
from dist_prep.recipe.word_table import word_table
from dist_prep.recipe.words import runs_of_words, sketches_of, words_of
from tests.native.fuzzing import BITS, random_texts, rounds

MORE = [*"ẞςΣİıกขคงＡ１٣\u200b\ufeff_", "word ", "x" * 15, "y" * 33, "𠀀"]


def naive_words(text):
    folded = []
    for entry in word_table()[list(map(ord, text))].tolist():
        code, starts, ends, doubled = entry & 0x1FFFFF, *(entry >> n & 1 for n in (21, 22, 23))
        folded.append(" " * starts + (chr(code) if code else "") * (1 + doubled) + " " * ends)
    return re.findall("[^ ]+", "".join(folded))


def test_random_texts(either_path):
    for seed in rounds(2, cases=2):
        texts, length = random_texts(seed, bits=[*BITS, *MORE]), 1 + seed % 9
        words = list(map(naive_words, texts))
        assert [words_of(text.encode()) for text in texts] == words
        runs = [
            [tuple(each[n : n + length]) for n in range(len(each) - length + 1)] for each in words
        ]
        hashes, counts = runs_of_words(Texts.of(texts), length)
        assert counts.tolist() == list(map(len, runs))
        pairs = set(zip(hashes.tolist(), (run for some in runs for run in some), strict=True))
        assert len(pairs) == len(dict(pairs)) == len({run for _, run in pairs})
        plain = Texts.of([" ".join(each) for each in words])
        assert sketches_of(Texts.of(texts)).tobytes() == sketches_of(plain).tobytes()


def test_words_across_the_edges_of_windows(either_path):
    words = [*(f"w{n}" for n in range(1500)), "x" * 9000, "end"]
    alone = runs_of_words(Texts.of(words), 1)[0]
    for shift in range(8):
        together = runs_of_words(Texts.of([" " * shift + " ".join(words)]), 1)[0]
        assert together.tolist() == alone.tolist()


def test_every_path_gives_the_same_sketches():
    texts, found = Texts.of(random_texts(0, bits=[*BITS, *MORE])), []
    for portable in True, False:
        native.c.vector_path(portable)
        found.append(sketches_of(texts).tobytes())
    assert found[0] == found[1]


def test_blocks_of_ascii_follow_the_table(either_path):
    text = "".join(f"a{chr(code)}" for code in range(128)) * 2
    assert words_of(text.encode()) == naive_words(text)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don't  STOP_me, 3.14!", "don t stop me 3 14"),
        (
            "STRASSE Straße ÉTÉ ΟΔΟΣ οδος МИР Łódź VIỆT",
            "strasse strasse été οδοσ οδοσ мир łódź việt",
        ),
        ("中文abc，ＡＢ１。soft\xadhyphen 🙂", "中 文 abc ab1 softhyphen"),
    ],
)
def test_case_punctuation_and_spacing_are_ignored(text, words):
    assert words_of(text.encode()) == words.split()


def test_sketches_estimate_the_similarity_without_bias():
    rng, errors = random.Random(0), []
    for _ in range(300):
        words = [f"w{rng.getrandbits(40)}" for _ in range(rng.choice([12, 60, 400]))]
        shift = rng.randrange(len(words) // 3)
        first, second = words[shift:], words[: len(words) - shift]
        values = sketches_of(Texts.of([" ".join(first), " ".join(second)])).view("<u2")
        true = max(len(words) - 2 * shift - 4, 0) / (len(words) - 4)
        errors.append(np.mean(values[:128] == values[128:]) - true)
    assert abs(np.mean(errors)) < 0.01 and np.std(errors) < 0.045


def test_under_five_words_give_no_sketch():
    four, five = sketches_of(Texts.of(["a b c d", "a b c d e"]))
    assert not any(four.tobytes()) and any(five.tobytes())
