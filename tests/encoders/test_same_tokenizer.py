"""One tokenizer in two forms."""

import json

import pytest

from dist_prep import DistPrepError, encode
from dist_prep.datasets.job import TokenizerSource
from dist_prep.datasets.manifest import PUBLISHED_FORMS
from dist_prep.encoders.load import read_tokenizer
from dist_prep.loader import Loader
from tests.encoders.test_tokenizers import edited_gpt2
from tests.helpers import TOKENIZERS, documents, real_texts, tool, write_jsonl
from tests.references import PATHS, added_token

VOCAB = TOKENIZERS / "gpt2" / "vocab.json"


def read(path):
    return read_tokenizer(TokenizerSource(str(path)))


def test_merge_and_the_loader_take_gpt2_in_any_form(tmp_path, out):
    source = write_jsonl(tmp_path / "a.jsonl", real_texts(9, 99))
    forms = {"bare": VOCAB, "whole": PATHS["gpt2"], "saved again": edited_gpt2(tmp_path)}
    prefixes = [tmp_path / name for name in forms]
    for prefix, path in zip(prefixes, forms.values(), strict=True):
        encode(source, prefix, tokenizer=path, engine="reference")
    tool("merge", *prefixes, "-o", out, "--allow-repeats", timeout=60)
    assert documents(out) == documents(prefixes[0]) * 3
    assert Loader(prefixes, seq_len=4, tensors="numpy")
    first, *others = (Loader({"a": each}, seq_len=4, tensors="numpy") for each in prefixes)
    next(iter(first))
    shared = json.loads(first.state_dict()["loader"])
    for other in others:
        other.load_state_dict(first.state_dict())
        first.load_state_dict(other.state_dict())
    with pytest.raises(DistPrepError, match="the tokenizer"):
        first.load_state_dict({"loader": json.dumps(shared | {"tokenizer": "0" * 64})})


def test_the_published_pair_is_what_the_files_give():
    assert {read(PATHS["gpt2"]).sha256: read(VOCAB).sha256} == PUBLISHED_FORMS


@pytest.mark.parametrize(
    "change",
    [
        {"normalizer": {"type": "NFC"}},
        {"model": {"ignore_merges": True}},
        {"model": {"merges": []}},
        {"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": True}},
        {"post_processor": {"type": "RobertaProcessing"}},
        {"added_tokens": [added_token(50256, "<|endoftext|>", False)]},
    ],
)
def test_other_ids_make_another_tokenizer(tmp_path, change):
    assert read(edited_gpt2(tmp_path, **change)).same_as != read(VOCAB).sha256
