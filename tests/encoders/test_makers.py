"""Model folders against transformers, and other files against their makers' libraries."""

import json
import shutil

import pytest

from dist_prep import DistPrepError, encode
from dist_prep.datasets.job import TokenizerSource
from dist_prep.encoders.load import read_tokenizer
from tests import makers
from tests.encoders.test_tokenizers import encoder_for, ids
from tests.helpers import FOREIGN, TOKENIZERS, manifest, real_texts, tool, write_jsonl
from tests.references import MAKERS, PATHS

TEXTS = [
    "a<sep>b <sep> c<pad>d <tool>Hello <|endoftext|> [MASK] [new] New",
    "cafe\u0301 12345 [INST]</s><|eot|><|im_end|>",
    *FOREIGN,
]
GPT2 = {"tokenizer_class": "GPT2Tokenizer", "eos_token": "<|endoftext|>"}
BERT = {"tokenizer_class": "BertTokenizer"}
EOT = {"50256": {"content": "<|endoftext|>", "special": True}}


def listing(**token):
    return {"added_tokens_decoder": EOT | {"50257": {"content": "<sep>", **token}}}


# The tokenizer's files, tokenizer_config.json, and other files by name.
FOLDERS = {
    "listed": ("gpt2/tokenizer.json", GPT2 | listing(), {}),
    "stripping": ("gpt2/tokenizer.json", GPT2 | listing(special=True, lstrip=True), {}),
    "named": (
        "gpt2/tokenizer.json",
        GPT2
        | {"additional_special_tokens": ["<tool>"], "pad_token": "<pad>", "sep_token": "<sep>"},
        {},
    ),
    "older files": (
        "gpt2/[vm]*",
        GPT2,
        {
            "added_tokens.json": {"<tool>": 50300, "<sep>": 50257},
            "special_tokens_map.json": {"pad_token": "<pad>", "sep_token": "<sep>"},
        },
    ),
    "outranked": ("gpt2/tokenizer.json", GPT2 | listing(), {"added_tokens.json": {"<pad>": 50258}}),
    "prefix space": ("gpt2/tokenizer.json", GPT2 | {"add_prefix_space": True}, {}),
    "cased": ("bert/tokenizer.json", BERT | {"do_lower_case": False}, {}),
    "normalized": ("bert/vocab.txt", BERT, {"added_tokens.json": {"[NEW]": 30522}}),
}


def write_folder(folder, pattern, config, others):
    folder.mkdir()
    for path in TOKENIZERS.glob(pattern):
        shutil.copy(path, folder)
    for name, content in {"tokenizer_config.json": config, **others}.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def test_model_folders_give_the_ids_of_transformers(tmp_path):
    paths = [write_folder(tmp_path / name, *each) for name, each in FOLDERS.items()]
    for path, theirs in zip(paths, makers.ask([("auto", p, TEXTS) for p in paths]), strict=True):
        for mode in ("text", "parse"):
            encoder = encoder_for(
                path, mode, engine="auto" if "listed" in path.name else "reference"
            )
            assert ids(encoder, TEXTS) == theirs[mode], (path.name, mode)
        assert encoder.facts.vocab_size == theirs["size"], path.name


@pytest.mark.slow
def test_other_files_give_their_makers_ids():
    texts = TEXTS + real_texts()[:40]
    answers = makers.ask([(maker, path, texts) for maker, path in MAKERS.values()])
    for (maker, path), theirs in zip(MAKERS.values(), answers, strict=True):
        mode = "text" if maker == "mistral" else "parse"
        encoder = encoder_for(path.parent, mode, eod=True, engine="reference")
        assert ids(encoder, texts) == theirs[mode], path
        assert encoder.tokenizer.specials == theirs["specials"], path
        assert encoder.facts.vocab_size == theirs["size"], path
        assert encoder.eod[0] in ("</s>", "<|end_of_text|>", "<|endoftext|>")


def test_a_hash_moves_only_with_the_ids(tmp_path):
    def sha256(path):
        return read_tokenizer(TokenizerSource(str(path))).sha256

    same = write_folder(tmp_path / "a", "gpt2/tok*", GPT2 | {"added_tokens_decoder": EOT}, {})
    more = write_folder(tmp_path / "b", *FOLDERS["listed"])
    assert sha256(same) == sha256(PATHS["gpt2"]) != sha256(more)
    assert sha256(same / "tokenizer.json") == sha256(same)
    with pytest.raises(DistPrepError, match=r"other ids than its model\. Name its folder"):
        sha256(more / "tokenizer.json")


def test_a_dataset_made_before_a_folders_tokens_counted_still_shows(tmp_path, out):
    folder = write_folder(tmp_path / "model", "gpt2/tokenizer.json", GPT2, {})
    encode(write_jsonl(tmp_path / "a.jsonl", ["a<sep>"]), out, tokenizer=folder, engine="reference")
    (folder / "tokenizer_config.json").write_text(json.dumps(GPT2 | listing()))
    assert "same_as" not in manifest(out)["tokenizer"]
    assert "a<sep>⟦<|endoftext|>⟧" in tool("show", out, 0, timeout=60).stdout


def test_a_broken_configuration_is_named(tmp_path):
    folder = write_folder(tmp_path / "a", "gpt2/tok*", {"added_tokens_decoder": {"x": 1}}, {})
    with pytest.raises(DistPrepError, match="do not fit together"):
        encoder_for(folder)
