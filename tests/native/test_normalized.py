"""Unigram and WordPiece in the kernel, against their libraries. Also run under the sanitizers."""

import json
import random

import pytest

from dist_prep.datasets.job import TokenizerSource
from dist_prep.encoders.base import TokenizerFiles, Unsupported
from dist_prep.encoders.load import open_tokenizer, read_tokenizer
from tests.helpers import TOKENIZERS, real_texts
from tests.native.fuzzing import BITS, differing, random_texts, rounds

FILES = {
    "t5": "t5/spiece.model",
    "xlmr": "xlmr/tokenizer.model",
    "t5-json": "t5-json/tokenizer.json",
    "xlmr-json": "xlmr-json/tokenizer.json",
    "bert": "bert/tokenizer.json",
    "bert-cased": "bert-cased/tokenizer.json",
    "bert-multilingual": "bert-multilingual/tokenizer.json",
}
# What normalizers change, what vocabularies mark words with, and special tokens.
CHANGED = [
    *"▁ﬁ①Ａｶﾞ™İẞΣ\ufeff\ufffd\u200b\u0345한\xaa\u0600\ufe0f",
    "##",
    "[SEP]",
    "[UNK]",
    "</s>",
    "<unk>",
    "a" * 101,
]


@pytest.fixture(scope="module", params=FILES)
def disagreements(request):
    source = TokenizerSource(str(TOKENIZERS / FILES[request.param]))
    tokenizer = open_tokenizer(read_tokenizer(source), False)
    name, engine = tokenizer.fast_engine()
    assert name == "C kernel"
    return lambda texts: differing(engine, tokenizer, texts)[:1]


def test_random_texts(disagreements):
    for seed in rounds(2, cases=len(FILES)):
        assert not disagreements(random_texts(seed, bits=[*BITS, *CHANGED])), seed


def test_real_texts(disagreements):
    assert not disagreements(real_texts(100))


def test_splits_that_tie_depend_on_the_text_before_them(disagreements):
    """A run of one sign has splits of equal score. Rounding of the running sum picks among them."""
    rng, words = random.Random(0), " ".join(real_texts(100)).split()
    runs = [rng.choice("=-.*_") * rng.randint(3, 70) for _ in range(3000)]
    mixed = [each for run in runs for each in (run, *rng.choices(words, k=8))]
    assert not disagreements([" ".join(mixed), *(" ".join(mixed[n:][:90]) for n in range(200))])


def test_splits_that_tie_depend_on_the_word_before_them(disagreements):
    """`tokenizers` starts its sum at each word. The last words are far longer than any real one."""
    rng, words = random.Random(0), [*" ".join(real_texts(100)).split(), *"\u2603" * 999]
    runs = [rng.choice("=-.*_0") * rng.randint(3, 70) for _ in range(3000)]
    glued = ["".join(rng.choices(words, k=rng.randint(1, 3))) + run for run in runs]
    assert not disagreements([*glued, " ".join(glued), "".join(glued), "\u2603 ".join(glued)])


def test_one_line_that_needs_the_library_among_others(disagreements):
    ends = "\n", "\r\n", "\n\n ", "\u0600\n", "\n\u0301"
    lines = "plain words", "cafe\u0301 </s>", "\u2603\u2603", "\u2603 <unk>", ""
    assert not disagreements(
        [end.join((lines[at:] + lines[:at]) * 99) for end in ends for at in range(5)]
    )


def test_texts_that_vanish_or_have_no_space(disagreements):
    assert not disagreements(
        ["", " ", "\u200b", "\0", " \n ", "ab" * 20_000, "語" * 5000, "\ufdfa" * 999]
    )


def small_unigram(scores):
    """With T5's steps. The first piece is the unknown one."""
    spec = json.loads((TOKENIZERS / FILES["t5-json"]).read_bytes())
    spec |= {"added_tokens": [], "post_processor": None}
    spec["model"] |= {"unk_id": 0, "vocab": list(scores.items())}
    return open_tokenizer(TokenizerFiles("small", "tokenizers", json.dumps(spec).encode()), False)


@pytest.mark.parametrize("seed", range(8))
def test_small_vocabularies_that_are_full_of_ties(seed):
    """The letter c is no piece by itself, and z is in none."""
    rng = random.Random(seed)
    longer = ["".join(rng.choices("aabbé\0", k=rng.randint(2, 4))) for _ in range(20)]
    pieces = ["<unk>", *"▁abé\0", "ac", *longer, *("▁" + each for each in longer[:4])]
    tokenizer = small_unigram({each: -0.1 * rng.randint(1, 4) * len(each) for each in pieces})
    letters = ["aaabbéz ", "ab\0", "abc "]
    texts = ["".join(rng.choices(some, k=size)) for some in letters for size in range(1, 200, 3)]
    assert not differing(tokenizer.fast_engine()[1], tokenizer, texts)[:1]


@pytest.mark.parametrize(
    ("scores", "why"),
    [
        ({"<unk>": 0.0, "▁": -1.0, "a": 0.5}, "logarithms"),
        ({"<unk>": 0.0, "▁": -1.0, "a": -1e-30}, "logarithms"),
        ({"▁a": 0.0, "▁": -1.0, "a": -1.0}, "unknown piece"),
    ],
)
def test_odd_vocabularies_are_left_to_the_library(scores, why):
    with pytest.raises(Unsupported, match=why):
        small_unigram(scores).fast_engine()
