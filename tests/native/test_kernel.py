"""The C code against sentencepiece and naive Python. Also run under the sanitizers."""

import hashlib
import io
import itertools
import random
import sys
from functools import cache

import numpy as np
import pytest
import sentencepiece
from hypothesis import given, settings
from hypothesis import strategies as st
from sentencepiece import sentencepiece_model_pb2

from dist_prep import native
from dist_prep.columns import ragged
from dist_prep.encoders.base import TokenizerFiles, Unsupported
from dist_prep.encoders.spm import SentencePiece
from dist_prep.storage.files import replace_file
from tests.helpers import MISTRAL, TOKENIZERS, real_texts

USER = ["<sep>", "<se", "\n", "a▁b", "=="]
OPTIONS = {
    "byte_fallback": (False, True),
    "normalization_rule_name": ("identity", "nmt_nfkc"),
    "add_dummy_prefix": (False, True),
    "remove_extra_whitespaces": (False, True),
    "split_by_whitespace": (False, True),
    "user_defined_symbols": ((), tuple(USER)),
}
FRAGMENTS = [
    " ",
    "  ",
    "▁",
    "\t",
    "the",
    "self",
    "ing",
    "a b",
    "=",
    "<s>",
    "é",
    "ﬁ",
    "語",
    "🙂",
    *USER,
]
TEXT = st.lists(st.text(max_size=6) | st.sampled_from(FRAGMENTS), max_size=25).map("".join)


COMBINATIONS = [dict(zip(OPTIONS, v, strict=True)) for v in itertools.product(*OPTIONS.values())]


def train(**options):
    """Kept on disk, because training under the sanitizers is slow."""
    key = repr((options, sentencepiece.__version__, sys.version))
    path = TOKENIZERS / f"trained-{hashlib.sha256(key.encode()).hexdigest()[:16]}.model"
    if not path.exists():
        replace_file(path, train_afresh(options))
    return path.read_bytes()


def train_afresh(options):
    model = io.BytesIO()
    lines = [line for text in real_texts()[:25] for line in text.splitlines()]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=model,
        model_type="bpe",
        vocab_size=600,
        minloglevel=2,
        num_threads=1,
        **{k: list(v) if isinstance(v, tuple) else v for k, v in options.items()},
    )
    return model.getvalue()


def checker(model):
    library = sentencepiece.SentencePieceProcessor(model_proto=model)
    name, engine = SentencePiece(TokenizerFiles("", "sentencepiece", model), False).fast_engine()
    assert name == "C kernel"

    def check(texts):
        wanted = [library.encode(text) for text in texts]
        for _ in range(2):  # the second pass is served from the caches
            tokens, lengths = engine(list(texts))
            assert lengths.tolist() == [len(ids) for ids in wanted]
            assert tokens.tolist() == list(itertools.chain(*wanted))

    return check


def check_widely(model, examples=15):
    check = checker(model)
    check(real_texts()[25:35])
    settings(max_examples=examples)(given(st.lists(TEXT, max_size=5))(lambda x: check(x)))()


@cache
def mistral():
    return checker(MISTRAL.read_bytes())


def edited(change, **options):
    model = sentencepiece_model_pb2.ModelProto.FromString(train(**options))
    change(model)
    return model.SerializeToString()


@pytest.mark.parametrize("options", COMBINATIONS, ids=lambda each: str(list(each.values())))
def test_every_combination_of_training_options(options):
    check_widely(train(**options))


def test_whitespace_as_suffix():
    check_widely(train(treat_whitespace_as_suffix=True, normalization_rule_name="identity"))


@settings(max_examples=300)
@given(st.lists(TEXT | st.text(), max_size=4))
def test_mistral_on_arbitrary_text(texts):
    mistral()(texts)


def test_mistral_on_real_text():
    mistral()(real_texts())


def test_units_of_every_length_and_tied_scores():
    units = [" ", "=", "ab", "я", "ก", "🙂"]
    mistral()([f"x{unit * count}y" for unit in units for count in [*range(70), 511, 512, 513]])


def test_a_megabyte_with_no_cut():
    rng = random.Random(0)
    mistral()([" " * 300_000, "".join(rng.choices("aeinst", k=1 << 20))])


def test_full_caches_evict_correctly():
    rng = random.Random(0)
    words = ["".join(rng.choices("aeinrst", k=rng.randint(5, 20))) for _ in range(60_000)]
    mistral()([" ".join(words), " ".join(reversed(words))])


def test_ids_above_65535():
    def widen(model):
        real = [type(piece).FromString(piece.SerializeToString()) for piece in model.pieces[259:]]
        del model.pieces[259:]
        for number in range(66_000):
            model.pieces.add(piece=chr(0x20000 + number), score=-1e6)
        model.pieces.extend(real)

    check_widely(edited(widen, byte_fallback=True))


@pytest.mark.parametrize("byte_fallback", [False, True])
def test_characters_that_are_only_inside_pieces(byte_fallback):
    def drop(model):
        for piece in model.pieces:
            if piece.piece in ("e", "▁"):
                piece.piece += "\ue000"

    check_widely(edited(drop, byte_fallback=byte_fallback))


def test_many_equal_scores_merge_leftmost_first():
    def tie(model):
        for piece in model.pieces:
            piece.score //= 100

    check_widely(edited(tie))


def test_unused_pieces_go_to_the_library():
    def retire(model):
        model.pieces[10].type = model.pieces[10].UNUSED

    with pytest.raises(Unsupported, match="unused"):
        checker(edited(retire))


@pytest.mark.parametrize("compiled", [True, False])
@given(st.lists(st.sampled_from([b"\n", b" ", b"\r", b"\t", b"x", b"\0"])).map(b"".join))
def test_split_lines(monkeypatch, compiled, data):
    monkeypatch.setattr(native, "BUILT", compiled)
    lines = data.split(b"\n")
    kept = [n for n, line in enumerate(lines) if line.strip(b" \t\r")]
    starts, numbers, newlines = ragged.split_lines(data)
    assert starts.tolist() == [sum(len(line) + 1 for line in lines[:n]) for n in kept]
    assert (numbers.tolist(), newlines) == (kept, len(lines) - 1)


@pytest.mark.parametrize("compiled", [True, False])
@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 50))))
def test_gather(monkeypatch, compiled, slices):
    monkeypatch.setattr(native, "BUILT", compiled)
    starts, sizes = np.array(slices, np.int64).reshape(-1, 2).T
    found = ragged.gather(np.arange(100, dtype=np.uint16), starts, sizes)
    assert found.tolist() == [n for start, size in slices for n in range(start, start + size)]


def test_gather_refuses_to_read_outside():
    with pytest.raises(ValueError, match="outside"):
        ragged.gather(np.arange(10), np.array([8]), np.array([3]))


def test_a_last_token_fills_the_output_to_its_padding():
    """Each byte is one token here, so the cache's whole-block copies reach past all of them."""
    check = checker(
        train(
            **COMBINATIONS[-1]
            | {
                "normalization_rule_name": "identity",
                "add_dummy_prefix": False,
                "remove_extra_whitespaces": False,
            }
        )
    )
    for count in range(1, 30):
        check(["\U00020000" * count])
        check(["\x01" * count + "\U00020000"])
    mistral()(["\U00020000" * 7 + "_" * 16])
