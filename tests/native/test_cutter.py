"""The kernel's cuts against the libraries' regular expressions. Also run under the sanitizers."""

import json
import random
from itertools import pairwise

import numpy as np
import pytest

from dist_prep.columns.texts import Texts
from dist_prep.encoders import hf_kernel, kernel, patterns
from dist_prep.encoders.base import Unsupported
from tests.native.fuzzing import (
    BYTES,
    GPT2,
    MODELS,
    differing,
    fuzzed_tokenizer,
    kernel_of,
    random_texts,
    rounds,
    split,
)


@pytest.mark.parametrize("name", MODELS)
def test_random_texts(name, either_path):
    tokenizer = fuzzed_tokenizer(name)
    engine = kernel_of(tokenizer)
    for seed in rounds(3, cases=2 * len(MODELS)):
        assert not differing(engine, tokenizer, random_texts(seed))[:1], seed


@pytest.mark.parametrize("pattern", patterns.RESPELLED, ids=range(len(patterns.RESPELLED)))
def test_other_spellings(pattern):
    tokenizer = fuzzed_tokenizer("gpt2", steps=[split(pattern), BYTES])
    assert not differing(kernel_of(tokenizer), tokenizer, random_texts(0))[:1]


def test_a_dollar_in_a_tokenizer_json_is_left_to_a_library():
    tokenizer = fuzzed_tokenizer("gpt2", steps=[split(patterns.CL100K), BYTES])
    with pytest.raises(Unsupported, match="end of any line"):
        hf_kernel.model_of(
            json.loads(tokenizer._data), tokenizer.specials, tokenizer.vocab_size, True
        )


@pytest.mark.parametrize("name", ["added", "nfc", "tiktoken GPT2"])
def test_special_tokens_as_text(name):
    tokenizer = fuzzed_tokenizer(name, parse=False)
    assert not differing(kernel_of(tokenizer), tokenizer, random_texts(0, 600))[:1]


def test_long_pieces_that_come_again_or_differ_only_inside():
    tokenizer = fuzzed_tokenizer("gpt2")
    texts = ["a" * 40 + inner + "a" * size for size in range(20, 230, 7) for inner in ("a", "s")]
    assert not differing(kernel_of(tokenizer), tokenizer, texts * 2)


@pytest.mark.parametrize("bits", ["a", " ", "as", "as1", " \n", "中"])
def test_a_unit_of_many_spans(bits):
    tokenizer, rng = fuzzed_tokenizer("gpt2"), random.Random(0)
    text = "".join(rng.choice(bits) * rng.choice([1, 1, 2, 99]) for _ in range(2500))
    assert not differing(kernel_of(tokenizer), tokenizer, [text])


@pytest.mark.parametrize("name", ["gpt2", "llama3"])
def test_texts_that_end_around_the_edge_of_a_window(name, either_path):
    tokenizer, sizes = fuzzed_tokenizer(name), [*range(4094, 4100), *range(8191, 8196)]
    texts = [(bits * size)[:size] for bits in ("as a1", "as", "a" * 70 + " ") for size in sizes]
    assert not differing(kernel_of(tokenizer), tokenizer, texts)


def test_a_text_that_is_left_to_the_library_among_misses_that_wait():
    tokenizer = fuzzed_tokenizer(
        "added", steps=[BYTES | {"use_regex": True, "add_prefix_space": True}]
    )
    texts = [text + "  \n" * (n % 3 == 1) + text for n, text in enumerate(random_texts(1, 60))]
    engine, left = kernel_of(tokenizer), []
    engine._reference = lambda some: left.extend(some) or tokenizer.encode(some)
    assert not differing(engine, tokenizer, texts)[:1]
    assert 20 <= len(left) < len(texts)


def test_merges_that_reach_from_the_far_end_of_a_unit():
    """Each pair outranks the one before it, so the last character decides all the others' pairs."""
    chars = [chr(0x4E00 + n) for n in range(12_001)]
    pieces = [*chars, *map("".join, pairwise(chars))]
    merges = np.array([(n, n + 1, len(chars) - n, len(chars) + n) for n in range(len(chars) - 1)])
    ids = {ord(char): n for n, char in enumerate(chars)}
    model = kernel.Model(
        vocab_size=len(pieces), pieces=Texts.of(pieces), merges=merges, byte_ids=[], char_ids=ids
    )
    for count in (12_000, 12_001):
        tokens = kernel.Kernel(model, None)(["".join(chars[:count])])[0].tolist()
        assert tokens == [0] * (count % 2) + [len(chars) + n for n in range(count % 2, count, 2)]


@pytest.mark.slow
@pytest.mark.parametrize("behavior", ["Isolated", "Contiguous"])
def test_punctuation_on_which_versions_of_unicode_differ(behavior):
    steps = [{"type": "Punctuation", "behavior": behavior}, GPT2]
    tokenizer = fuzzed_tokenizer("gpt2", everything=True, steps=steps)
    texts = [f"a {char} {char}.b" for char in "\u061d\u09fd\u166d\U000111c9"]
    assert not differing(kernel_of(tokenizer), tokenizer, texts)
