"""Tokenizers that show a wrong cut, and seeded texts for them. FUZZ_SECONDS is a fuzzer's time."""

import base64
import itertools
import json
import os
import random
import time
from functools import cache
from unittest.mock import patch

import numpy as np
import tokenizers

from dist_prep.encoders import patterns, presets
from dist_prep.encoders.base import TokenizerFiles
from dist_prep.encoders.hf import HuggingFace
from dist_prep.encoders.kernel import Kernel
from dist_prep.encoders.ranks import Ranks
from dist_prep.encoders.vocabularies import BYTE_CHARS, byte_level_step
from tests.references import added_token

BYTES = byte_level_step(add_prefix_space=False, use_regex=False)
GPT2 = byte_level_step(add_prefix_space=False, use_regex=True)


def split(pattern):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


NEW = hasattr(tokenizers.Tokenizer, "compile")  # it cannot load steps that follow ByteLevel
PATTERNS = ["GPT2", "LLAMA3", "CL100K", "QWEN", "QWEN_MARKS", "O200K", "TEKKEN"]
STEPS = {
    "gpt2": [GPT2],
    "prefix": [GPT2 | {"add_prefix_space": True}],
    "smollm2": [{"type": "Digits", "individual_digits": True}, GPT2],
    "falcon": [
        {"type": "Punctuation", "behavior": "Contiguous"},
        GPT2,
        {"type": "Digits", "individual_digits": False},
        split("[0-9][0-9][0-9]"),
    ][: 2 if NEW else None],
    "deepseek": [split(r"\p{N}{1,3}"), split(patterns.CJK), split(patterns.DEEPSEEK), BYTES],
    **{
        name.lower(): [split(getattr(patterns, name)), BYTES]
        for name in PATTERNS[1:]
        if name != "CL100K"
    },
    "nfc": [split(patterns.QWEN), BYTES],
    "added": [GPT2],
}
MODELS = [*STEPS, *(f"tiktoken {name}" for name in PATTERNS)]
BITS = [
    *"     \n\n\n\t\r\x0b''//..,(-$+\0\x1c\x7f0123aabeAZsStTlLdmrv",
    *"éÉßſǅʰ\u0301\u0338\u093e\u0958\u1dc0\u212aяЯ中丽龥龦ぁ゛ー，。“€²½٣Ⅳ\xa0\x85\u2028\u3000\u200d\xad🙂\U0010ffff",
    *("'s", "'ll", "'RE", "'ve", "  ", "\r\n", "the", "1234", "<s>", "<x>", "<x", "\u1100\u1161"),
]


def rounds(least, cases):
    """Seeds: `least` of them, or as many as fit this case's share of the fuzzer's time."""
    end = time.monotonic() + float(os.environ.get("FUZZ_SECONDS", 0)) / cases
    return itertools.takewhile(lambda n: n < least or time.monotonic() < end, itertools.count())


def random_texts(seed, count=200, bits=BITS):
    rng = random.Random(seed)
    some = [rng.sample(bits, rng.choice([3, 8, len(bits)])) for _ in range(count)]
    return ["".join(rng.choices(few, k=rng.choice([1, 3, 9, 40, 40, 900]))) for few in some]


@cache
def _merged_pairs(everything):
    """Any two bytes merge, first those at the edge of ASCII, and then some longer pieces."""
    in_utf8 = [*range(0xC0), *range(0xC2, 0xF5)]  # `tokenizers` 1.0 cannot hold all 65,536 pairs
    rng, used = random.Random(0), in_utf8 if everything else sorted(set("".join(BITS).encode()))
    pairs = [(bytes([a]), bytes([b])) for a in used for b in used]
    pairs.sort(key=lambda pair: ((pair[0] < b"\x80") == (pair[1] < b"\x80"), rng.random()))
    common = [bytes([a, b]) for a in b" \na1.'" for b in b" \nas1."]
    return pairs + rng.sample([(a, b) for a in common for b in common], 600)


def fuzzed_tokenizer(name, parse=True, everything=False, steps=None):
    pairs = _merged_pairs(everything)
    pieces = [*(bytes([byte]) for byte in range(256)), *(a + b for a, b in pairs)]
    if name.startswith("tiktoken"):
        rules = presets.Rules(getattr(patterns, name.split()[1]), {"<s>": len(pieces)})
        data = b"".join(b"%s %d\n" % (base64.b64encode(piece), n) for n, piece in enumerate(pieces))
        with patch.dict(presets.PRESETS, fuzzed=rules):
            return Ranks(TokenizerFiles("", "tiktoken", data, "fuzzed"), parse)

    def spelled(piece):
        return "".join(BYTE_CHARS[byte] for byte in piece)

    vocab = {spelled(piece): n for n, piece in enumerate(pieces)}
    added = [("<s>", True, False)] + [
        ("<x>", False, False),
        ("  \n", False, True),
        ("s>a", False, False),
    ] * (name in ("added", "nfc"))
    spec = {
        "version": "1.0",
        "added_tokens": [added_token(n, *each) for n, each in enumerate(added, len(vocab))],
        "normalizer": {"type": "NFC"} if name == "nfc" else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps or STEPS[name]},
        "decoder": BYTES,
        "post_processor": None,
        "model": {
            "type": "BPE",
            "vocab": vocab,
            "merges": [[spelled(a), spelled(b)] for a, b in pairs],
            "ignore_merges": name == "llama3",
        },
    }
    return HuggingFace(TokenizerFiles("", "tokenizers", json.dumps(spec).encode()), parse)


def kernel_of(tokenizer):
    engine = tokenizer.fast_engine()[1]
    assert isinstance(engine, Kernel)
    return engine


def differing(engine, tokenizer, texts):
    """The texts, shortest first, for which the engine's ids are not the library's."""
    ours, theirs = (
        np.split(ids, counts.cumsum())[:-1]
        for ids, counts in (engine(texts), tokenizer.encode(texts))
    )
    return sorted(
        (text for text, a, b in zip(texts, ours, theirs, strict=True) if not np.array_equal(a, b)),
        key=len,
    )
