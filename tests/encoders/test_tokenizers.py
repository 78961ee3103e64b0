"""Every kind of tokenizer against its own library. CI runs this on `tokenizers` 0.23 and 1.x."""

import base64
import json
import shutil

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from hypothesis import given, settings
from hypothesis import strategies as st

from dist_prep import DistPrepError, TokenDataset, encode
from dist_prep.datasets.job import TokenizerSource
from dist_prep.encoders import hf
from dist_prep.encoders.encoder import Encoder, Policy
from dist_prep.encoders.load import read_tokenizer
from dist_prep.encoders.presets import PRESETS
from dist_prep.encoders.vocabularies import BYTE_CHARS
from tests.helpers import MISTRAL, TOKENIZERS, documents, real_texts, tool, write_jsonl
from tests.native.fuzzing import BYTES, split
from tests.references import PATHS, added_token, hugging_face, reference, write_llama2_json

BITS = ["<s>", "</s>", "<|endoftext|>", "<|eot_id|>", "<|im_end|>", "[SEP]", "[X]", "\n\n", "\r\n"]
BITS += [" ", "  ", "▁", "'s", "'LL", "123", ".:", "the", "語", "é"]
TEXT = st.lists(st.text(max_size=8) | st.sampled_from(BITS), max_size=16).map("".join)
ENGINES = {
    "gpt2": "C kernel",
    "smollm2": "C kernel",
    "bert": "C kernel",
    "llama3": "C kernel",
    "xlmr": "C kernel",
}


def encoder_for(path, mode="text", **policy):
    files = read_tokenizer(TokenizerSource(str(path)))
    return Encoder(files, Policy(**{"eod": False, "special_tokens": mode, **policy}))


def ids(encoder, texts):
    tokens, lengths = encoder.encode(list(texts))
    return [part.tolist() for part in np.split(tokens, lengths.cumsum())[:-1]]


def agree(encoder, library):
    def check(texts):
        assert ids(encoder, texts) == [library(text) for text in texts]

    check(real_texts()[:100])
    settings(max_examples=100)(given(st.lists(TEXT, max_size=4))(lambda texts: check(texts)))()


def edited_gpt2(folder, **changes):
    spec = json.loads(PATHS["gpt2"].read_text())
    spec["model"] |= changes.pop("model", {})
    (folder / "tokenizer.json").write_text(json.dumps(spec | changes))
    return folder / "tokenizer.json"


@pytest.mark.parametrize("mode", ["text", "parse"])
@pytest.mark.parametrize("name", ENGINES)
def test_ids_equal_the_librarys(name, mode):
    encoder = encoder_for(PATHS[name], mode)
    assert encoder.engine.startswith(ENGINES[name])
    assert (encoder.why_slow is None) == (ENGINES[name] == "C kernel")
    agree(encoder, reference(name, mode == "parse"))
    marks = {n for text, n in encoder.tokenizer.specials.items() if "unk" not in text.lower()}
    assert bool(marks & set(ids(encoder, [" ".join(BITS)])[0])) == (mode == "parse")


@pytest.mark.parametrize("mode", ["text", "parse"])
@pytest.mark.parametrize("style", ["legacy", "metaspace", "gemma"])
def test_llama2_tokenizer_json_runs_on_the_kernel(tmp_path, style, mode):
    path = write_llama2_json(tmp_path / "tokenizer.json", style)
    encoder = encoder_for(path, mode)
    assert encoder.engine == "C kernel"
    agree(encoder, hugging_face(path, mode == "parse"))


@pytest.mark.parametrize("name", ["gpt2/vocab.json", "gpt2/merges.txt", "gpt2", "bert/vocab.txt"])
def test_bare_vocabularies_and_folders(name):
    agree(encoder_for(TOKENIZERS / name, "parse"), reference(name.split("/")[0], True))


def test_a_cased_vocab_txt_keeps_capitals(tmp_path):
    (tmp_path / "vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\nthe\nThe\n")
    assert ids(encoder_for(tmp_path), ["The the"]) == [[4, 3]]


@pytest.mark.parametrize("mode", ["text", "parse"])
def test_a_unigram_tokenizer_json_runs_in_the_kernel(mode):
    encoder = encoder_for(PATHS["t5-json"], mode)
    assert encoder.engine == "C kernel"
    agree(encoder, hugging_face(PATHS["t5-json"], mode == "parse"))


def test_a_hub_id_and_its_unigram_model(tmp_path, out):
    texts = [*real_texts()[:20], "a </s> b"]
    source = write_jsonl(tmp_path / "in.jsonl", texts)
    tool("encode", source, "-o", out, "--tokenizer", "google-t5/t5-small", ranks=2)
    library = hugging_face(hf_hub_download("google-t5/t5-small", "tokenizer.json"))
    *plain, spelled = documents(out)
    assert plain == [[*library(text), 1] for text in texts[:-1]]  # one EOS, despite the template
    assert spelled.count(1) == 1


def test_the_template_is_left_out(tmp_path, out):
    source = write_jsonl(tmp_path / "in.jsonl", ["hello"])
    encode(source, out, tokenizer=PATHS["bert"], bos=True, eod_token="[SEP]")
    assert documents(out) == [[101, 7592, 102]]


@pytest.mark.parametrize(("name", "words"), [("bert", "names no EOD"), ("smollm2", "several")])
def test_eod_is_never_guessed(name, words):
    with pytest.raises(DistPrepError, match=f"{words}.*--eod-token TEXT, or --no-eod"):
        encoder_for(PATHS[name], eod=True)


@pytest.mark.parametrize(
    ("name", "config", "wanted"),
    [
        ("tokenizer_config.json", {"eos_token": {"content": "<|im_end|>"}}, 2),
        ("special_tokens_map.json", {"eos_token": "<|endoftext|>"}, 0),
        ("config.json", {"eos_token_id": 0}, 0),
    ],
)
def test_eod_comes_from_the_models_files(tmp_path, name, config, wanted):
    shutil.copy(PATHS["smollm2"], tmp_path)
    (tmp_path / name).write_text(json.dumps(config))
    assert encoder_for(tmp_path, eod=True, engine="reference").facts.eod == wanted


@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_truncation_padding_and_dropout_are_turned_off(tmp_path, engine):
    pad = {"pad_id": 0, "pad_type_id": 0, "pad_token": "!", "pad_to_multiple_of": None}
    path = edited_gpt2(
        tmp_path,
        truncation={"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0},
        padding={"strategy": {"Fixed": 4000}, "direction": "Right", **pad},
        model={"dropout": 0.5},
    )
    texts = real_texts()[:9]
    assert ids(encoder_for(path, engine=engine), texts) == list(map(reference("gpt2"), texts))


def test_the_width_follows_the_highest_added_token(tmp_path, out):
    added = [added_token(n, f"<extra {n}>", False) for n in range(50257, 65600)]
    path = edited_gpt2(tmp_path, added_tokens=[added_token(50256, "<|endoftext|>", True), *added])
    source = write_jsonl(tmp_path / "in.jsonl", ["<extra 65599>"])
    with pytest.raises(DistPrepError, match="uint16 cannot hold the highest id, 65599"):
        encode(source, out, tokenizer=path, dtype="uint16")
    encode(source, out, tokenizer=path)
    assert (TokenDataset(out).dtype, documents(out)) == (np.int32, [[65599, 50256]])


def test_an_unknown_rank_file_needs_a_preset(tmp_path, corpus, out):
    pass

    to_byte = {char: byte for byte, char in enumerate(BYTE_CHARS)}
    tokens = list(json.loads((TOKENIZERS / "gpt2" / "vocab.json").read_text()))[:50256]
    lines = (
        base64.b64encode(bytes(map(to_byte.get, t))) + b" %d\r\n" % n for n, t in enumerate(tokens)
    )
    (path := tmp_path / "tokenizer.model").write_bytes(b"".join(lines))
    with pytest.raises(DistPrepError, match="Pass --tiktoken-preset with one of llama3"):
        encode(corpus, out, tokenizer=path)
    with pytest.raises(DistPrepError, match="has 50,256 ranks, but llama3 has 128,000"):
        encode(corpus, out, tokenizer=path, tiktoken_preset="llama3")
    encode(corpus, out, tokenizer=path, tiktoken_preset="r50k_base")
    assert documents(out) == [[*reference("gpt2")(text), 50256] for text in real_texts()]


@pytest.mark.parametrize("name", [name for name in PRESETS if name.endswith("_base")])
def test_presets_split_as_tiktokens_own(name, monkeypatch):
    import regex
    from tiktoken_ext import openai_public

    hashes = []
    monkeypatch.setattr(
        openai_public, "load_tiktoken_bpe", lambda _, expected_hash: hashes.append(expected_hash)
    )
    theirs, ours = getattr(openai_public, name)(), PRESETS[name]
    assert (hashes, theirs["special_tokens"]) == ([ours.sha256], ours.specials)

    @given(TEXT)
    def check(text):
        assert regex.findall(ours.pattern, text) == regex.findall(theirs["pat_str"], text)

    check()


@pytest.mark.parametrize(("trigger", "stops"), [("\t", False), ("self", True)])
def test_an_unknown_pattern_keeps_a_library_and_a_wrong_one_is_caught(
    corpus, out, monkeypatch, trigger, stops
):
    real, steps = hf.on_fastokens, [split(r"\s?\w+|\s+|[^\s\w]+"), BYTES]
    path = edited_gpt2(
        corpus.parent.parent, pre_tokenizer={"type": "Sequence", "pretokenizers": steps}
    )
    assert encoder_for(path).engine.startswith("fastokens")

    def wrong(*args):
        name, engine = real(*args)
        return name, lambda texts: engine([text.replace(trigger, "x") for text in texts])

    monkeypatch.setattr(hf, "on_fastokens", wrong)
    if stops:
        with pytest.raises(
            DistPrepError, match=r"fastokens 0\.3\S+ and tokenizers .* different ids"
        ):
            encode(corpus, out, tokenizer=path)
    summary = encode(corpus, out, tokenizer=path, engine="reference" if stops else "auto")
    assert summary.engine.startswith("tokenizers")
    assert documents(out) == [[*hugging_face(path)(text), 50256] for text in real_texts()]


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("tokenizer.model", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("tokenizer.model", "cut", "sentencepiece cannot load it"),
        ("tokenizer.json", b'{"model": {"vocab": {"a', "tokenizers cannot load it"),
        ("config.json", b'{"model_type": "gpt2"}', "neither a tokenizer.json nor a vocab.json"),
        ("vocab.json", b'{"a": 0}', "needs its merges.txt"),
        ("notes.txt", b"hello", "not a tokenizer"),
        ("empty.model", b"", "not a tokenizer"),
        ("absent.model", None, "no such tokenizer file"),
    ],
)
def test_what_is_not_a_tokenizer_is_named(tmp_path, name, data, words):
    if data is not None:
        (tmp_path / name).write_bytes(MISTRAL.read_bytes()[:9999] if data == "cut" else data)
    with pytest.raises(DistPrepError, match=words):
        encoder_for(tmp_path / name)


def test_settings_beside_a_bare_vocabulary_are_honoured_or_refused(tmp_path):
    (tmp_path / "vocab.txt").write_text("[UNK]\ncafe\ncafé\n")
    assert ids(encoder_for(tmp_path), ["café"]) == [[1]]
    (tmp_path / "tokenizer_config.json").write_text('{"strip_accents": false}')
    assert ids(encoder_for(tmp_path), ["café"]) == [[2]]
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "BertJapaneseTokenizer"}')
    with pytest.raises(DistPrepError, match="does not split text as BERT does"):
        encoder_for(tmp_path)
    (tmp_path / "added_tokens.json").write_text('{"<NAME>": 70000}')
    with pytest.raises(DistPrepError, match="lacks '<NAME>'"):
        encoder_for(tmp_path / "vocab.txt")
    with pytest.raises(DistPrepError, match="holds its template"):
        encoder_for(MISTRAL, template=True)
