"""The words of a text, their runs and their sketches, against naive Python."""

import random
import re
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dist_prep import native
from dist_prep.columns.texts import Texts
from dist_prep.recipe.sketches import SKETCH, TEXT, Layout, similarities, sketches_of
from dist_prep.recipe.word_table import word_table
from dist_prep.recipe.words import (
    RunsInTexts,
    Sought,
    for_words,
    runs_of_words,
    runs_with_filter,
    spaced_words,
)
from tests.native.fuzzing import BITS, random_texts, rounds

MORE = [*"ẞςΣİıกขคงＡ１٣\u200b\ufeff_", "word ", "x" * 15, "y" * 33, "𠀀"]


def runs_of(texts, length):
    return runs_of_words(Texts.of(texts), [Sought(length)])[0]


def sketched(*texts):
    return sketches_of([Texts.of(texts)])


def naive_words(text):
    folded = []
    for entry in word_table(with_operators=False)[list(map(ord, text))].tolist():
        code, starts, ends, doubled = entry & 0x1FFFFF, *(entry >> n & 1 for n in (21, 22, 23))
        folded.append(" " * starts + (chr(code) if code else "") * (1 + doubled) + " " * ends)
    return re.findall("[^ ]+", "".join(folded))


def test_random_texts(either_path):
    for seed in rounds(2, cases=2):
        texts, length = random_texts(seed, bits=[*BITS, *MORE]), 1 + seed % 9
        words = list(map(naive_words, texts))
        assert [spaced_words(text.encode()) for text in texts] == list(map(" ".join, words))
        runs = [
            [tuple(each[n : n + length]) for n in range(len(each) - length + 1)] for each in words
        ]
        hashes, counts = runs_of(texts, length)
        assert counts.tolist() == list(map(len, runs))
        pairs = set(zip(hashes.tolist(), (run for some in runs for run in some), strict=True))
        assert len(pairs) == len(dict(pairs)) == len({run for _, run in pairs})
        wanted, _, their_filter = runs_with_filter(Texts.of(texts[::2]), length)
        found, _ = runs_of_words(Texts.of(texts), [Sought(length, their_filter)])[0]
        assert np.isin(found, wanted).sum() == np.isin(hashes, wanted).sum()
        spaced = (" " + text.replace(" ", ",  ") for text in texts)
        assert sketched(*texts).tobytes() == sketched(*spaced).tobytes()


def test_words_across_the_edges_of_windows(either_path):
    words = [*(f"w{n}" for n in range(1500)), "x" * 9000, "end"]
    alone = runs_of(words, 1)[0]
    for shift in range(8):
        together = runs_of([" " * shift + " ".join(words)], 1)[0]
        assert together.tolist() == alone.tolist()


def test_every_path_gives_the_same_sketches():
    texts, found = random_texts(0, bits=[*BITS, *MORE]), []
    for portable in True, False:
        native.c.vector_path(portable)
        found.append(sketched(*texts).tobytes())
    assert found[0] == found[1]


def test_blocks_of_ascii_follow_the_table(either_path):
    text = "".join(f"a{chr(code)}" for code in range(128)) * 2
    assert spaced_words(text.encode()).split() == naive_words(text)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don't  STOP_me, 3.14!", "don t stop me 3 14"),
        (
            "STRASSE Straße ÉTÉ ΟΔΟΣ οδος МИР Łódź VIỆT",
            "strasse strasse été οδοσ οδοσ мир łódź việt",
        ),
        ("中文abc，ＡＢ１。soft\xadhyphen 🙂", "中 文 abc ab1 softhyphen"),
        ("See https://example.org/a_b?c=d for more", "see for more"),
    ],
)
def test_case_punctuation_and_spacing_are_ignored(text, words):
    assert spaced_words(text.encode()).split() == words.split()


def test_sketches_estimate_the_similarity_without_bias():
    rng, errors = random.Random(0), []
    for _ in range(300):
        words = [f"w{rng.getrandbits(40)}" for _ in range(rng.choice([12, 60, 400]))]
        shift = rng.randrange(len(words) // 3)
        first, second = words[shift:], words[: len(words) - shift]
        fine = sketched(" ".join(first), " ".join(second)).view(SKETCH)["fine"]
        true = max(len(words) - 2 * shift - 4, 0) / (len(words) - 4)
        errors.append(similarities(fine[:1], fine[1:], TEXT)[0] - true)
    assert abs(np.mean(errors)) < 0.01 and np.std(errors) < 0.02


def test_under_five_words_give_no_sketch():
    four, five = sketched("a b c d", "a b c d e")
    assert not any(four.tobytes()) and any(five.tobytes())


def test_operators_count_in_a_sketch_and_punctuation_does_not():
    plus, spaced, minus = sketched(
        "if (a+b) return c;", 'If ( "a" + b ), return c.', "if (a-b) return c;"
    )
    assert plus.tobytes() == spaced.tobytes() != minus.tobytes()


def test_every_character_gives_the_sketch_of_its_normal_forms():
    characters = [
        chr(n) for n in range(0x30000) if unicodedata.category(chr(n)) not in ("Cs", "Cn")
    ]
    texts = [f"one two a{each}b か{each} ᄀ{each} three" for each in characters]
    as_given = sketched(*texts)
    for form in "NFKC", "NFD":
        normal = sketched(*(unicodedata.normalize(form, text) for text in texts))
        assert [characters[n] for n in np.flatnonzero(as_given != normal)] == []


@given(st.lists(st.text("ae \n\u0301\u0323\u0928\u094d\u093c\u1100\u1161\ufb01\xa8中", max_size=9)))
def test_normalizing_some_stretches_is_normalizing_the_text(texts):
    assert list(for_words(Texts.of(texts))) == [unicodedata.normalize("NFKC", e) for e in texts]


@given(*[st.lists(st.sampled_from([0, 1, 5, 2**63, 2**64 - 1]), max_size=70)] * 2)
def test_equal_hashes_are_found_in_a_table(table, hashes):
    table, hashes = np.array(sorted(table), np.uint64), np.array(hashes * 3, np.uint64)
    native.c.find_equals(table, hashes, spans := np.empty((len(hashes), 2), np.int64))
    assert spans.T.tolist() == [table.searchsorted(hashes, e).tolist() for e in ("left", "right")]


def test_only_some_texts_of_a_batch_need_normalizing(either_path):
    texts = [
        f"a {each}" for each in random_texts(0, bits=[*BITS, *MORE, "e\u0301", "\ufb01", "://"])
    ]
    normal = [unicodedata.normalize("NFKC", text) for text in texts]
    assert 0 < sum(map(str.__eq__, texts, normal)) < len(texts)
    runs, (wanted, counts) = RunsInTexts(Texts.of(texts), [Sought(2)]), runs_of(normal, 2)
    hashes, places = runs.of_kind(0)
    assert hashes[np.argsort(places, kind="stable")].tolist() == wanted.tolist()
    assert np.bincount(places, minlength=len(texts)).tolist() == counts.tolist()
    assert list(map(runs.words, range(len(texts)))) == [spaced_words(e.encode()) for e in normal]
    given, same = ([Texts.of(each), Texts.of(each[::-1])] for each in (texts, normal))
    assert sketches_of(given, Layout("", 2)).tobytes() == sketches_of(same, Layout("", 2)).tobytes()


def test_links_are_the_same_in_every_normal_form():
    changing = [e for e in map(chr, range(0x30000)) if not unicodedata.is_normalized("NFKC", e)]
    shapes = "see http://a{}b c", "{}ttp://a b", "http{}//a b", "ｈｔｔｐ：／／ａ{}ｂ c"
    texts = [shape.format(each) for each in changing for shape in shapes]
    ours = for_words(Texts.of(texts)).views()
    normal = (unicodedata.normalize("NFKC", text).encode() for text in texts)
    assert list(map(spaced_words, ours)) == list(map(spaced_words, normal))
