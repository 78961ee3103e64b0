"""Unusual tokenizers that must stay on the kernel, and texts that a library must not get."""

import json
import random

import pytest
import sentencepiece
from sentencepiece import sentencepiece_model_pb2

from tests.encoders.test_tokenizers import encoder_for, ids
from tests.helpers import BIN, MISTRAL, TOKENIZERS, one_error, real_texts, refusal, sh, write_jsonl
from tests.references import added_token, hugging_face, write_llama2_json


def mixed(bits):
    rng = random.Random(0)
    return [*real_texts()[:30], *("".join(rng.choices(bits, k=12)) for _ in range(300))]


def test_a_nul_piece_as_internlm_has(tmp_path):
    model = sentencepiece_model_pb2.ModelProto.FromString(MISTRAL.read_bytes())
    model.pieces.add(piece="\0", score=-1e5)
    (path := tmp_path / "tokenizer.model").write_bytes(model.SerializeToString())
    library, encoder = sentencepiece.SentencePieceProcessor(str(path)), encoder_for(path)
    texts = mixed(["\0", "\0", " ", "the", "\n", "語"])
    assert encoder.engine == "C kernel"
    assert ids(encoder, texts) == library.encode(texts)


@pytest.mark.parametrize("mode", ["text", "parse"])
def test_thousands_of_added_tokens_as_gemma_has(tmp_path, mode):
    spec = json.loads((path := write_llama2_json(tmp_path / "tokenizer.json", "gemma")).read_text())
    runs = [char * count for char in "\n\t▁" for count in range(3, 32)]
    names = [*runs, "<table>", "</table>", *(f"<unused{n}>" for n in range(6000))]
    names = [name for name in names if name not in spec["model"]["vocab"]]
    spec["added_tokens"] += [
        added_token(n, name, name.endswith("7>")) for n, name in enumerate(names, 32002)
    ]
    spec["pre_tokenizer"] = {
        "type": "Split",
        "pattern": {"String": " "},
        "behavior": "MergedWithPrevious",
        "invert": False,
    }
    path.write_text(json.dumps(spec))
    encoder, library = encoder_for(path, mode), hugging_face(path, mode == "parse")
    texts = mixed([*"\n\t▁ <>17a", "\n\n\n", "▁▁▁", "<unused", "<unused59", "<unused7>", "<table>"])
    assert encoder.engine == "C kernel"
    assert ids(encoder, texts) == list(map(library, texts))


@pytest.mark.parametrize(
    ("tokenizer", "first"),
    [
        (TOKENIZERS / "bert" / "tokenizer.json", "\u0345\U0001d165"),
        (TOKENIZERS / "qwen" / "qwen.tiktoken", "\U0010ffff"),
    ],
    ids=["marks that get sorted", "a character that is unassigned"],
)
def test_a_text_too_large_for_a_library(tmp_path, out, tokenizer, first):
    path = write_jsonl(tmp_path / "a.jsonl", ["small", first + "a " * 16_000_000, "small"])
    command = [BIN / "dist-prep", "encode", path, "-o", out, "--tokenizer", tokenizer, "-j", 1]
    command.append("--no-eod")
    result = sh("bash", "-c", 'ulimit -v 2500000 && exec "$@"', "-", *command, code=1)
    one_error(result, "a.jsonl:2", "not enough memory", "--max-record-size")


def gpt2_with(tmp_path, change, **spelling):
    spec = json.loads((TOKENIZERS / "gpt2" / "tokenizer.json").read_text())
    change(spec["model"])
    (path := tmp_path / "tokenizer.json").write_text(json.dumps(spec, **spelling))
    return path


@pytest.mark.parametrize("as_pairs", [False, True])
def test_merges_however_they_are_spelled(tmp_path, as_pairs):
    def respell(model):
        model["merges"] = [each.split(" ") if as_pairs else each for each in model["merges"]]

    encoder, texts = encoder_for(gpt2_with(tmp_path, respell, indent="\t")), real_texts(30)
    assert encoder.engine == "C kernel"
    assert ids(encoder, texts) == ids(encoder_for(TOKENIZERS / "gpt2" / "tokenizer.json"), texts)


@pytest.mark.parametrize(
    "damage",
    [
        lambda model: model["vocab"].update(zzzz=-1),
        lambda model: model["vocab"].update(zzzz="1"),
        lambda model: model["merges"].append("a b c"),
        lambda model: model["merges"].append(["a"]),
    ],
)
def test_a_damaged_model_is_refused(tmp_path, damage):
    with refusal("cannot load it"):
        ids(encoder_for(gpt2_with(tmp_path, damage)), ["a text"])
