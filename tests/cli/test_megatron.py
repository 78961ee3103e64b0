"""`dist-prep megatron` against megatron-core's builder, fed as preprocess_data.py feeds it."""

import json

import pytest
from nltk.tokenize import punkt

from dist_prep import encode
from tests.helpers import MISTRAL, TOKENIZERS, one_error, processor, real_texts, stored, tool
from tests.references import PATHS, hugging_face

pytestmark = pytest.mark.filterwarnings("ignore")
PAIR = [".bin", ".idx"]
PROSE = "It rained.\n\nDr. Who left!  Did he? Yes <|endoftext|> </s> [SEP]."
RECORDS = [{"text": text, "title": text[:9]} for text in [*real_texts()[:30], "", PROSE]]
RECORDS += [{"text": ["A list.", "", "Of two."], "title": ""}]
LLAMA = ["--tokenizer-type", "Llama2Tokenizer", "--tokenizer-model", MISTRAL]
GPT2 = ["--tokenizer-type", "GPT2BPETokenizer", "--vocab-file", TOKENIZERS / "gpt2/vocab.json"]
GPT2 += ["--merge-file", TOKENIZERS / "gpt2/merges.txt"]
BERT = ["--tokenizer-type", "BertWordPieceLowerCase", "--vocab-file", TOKENIZERS / "bert/vocab.txt"]
HF = ["--tokenizer-type", "HuggingFaceTokenizer", "--tokenizer-model", TOKENIZERS / "bert"]


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(record) + "\n" for record in RECORDS))
    return tmp_path / "in.jsonl"


def megatron(source, out, *flags, **options):
    return tool("megatron", "--input", source, "--output-prefix", out, *flags, **options)


def built(prefix, values, tokenize, eod):
    import numpy
    import torch
    from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder

    builder = IndexedDatasetBuilder(f"{prefix}.bin", numpy.uint16)
    for value in values:
        sequences = list(filter(None, map(tokenize, value if isinstance(value, list) else [value])))
        if sequences and eod is not None:
            sequences[-1].append(eod)
        tokens = torch.tensor([token for sequence in sequences for token in sequence])
        builder.add_document(tokens, list(map(len, sequences)))
    builder.finalize(f"{prefix}.idx")
    return stored(prefix, PAIR)


@pytest.mark.parametrize(
    ("flags", "name", "template", "eod"),
    [
        ([*LLAMA, "--append-eod", "--log-interval", 5], "mistral", False, 2),
        (
            [*GPT2, "--append-eod", "--partitions", 2, "--keep-sequential-samples"],
            "gpt2",
            True,
            50256,
        ),
        (BERT, "bert", True, None),
        ([*HF, "--append-eod"], "bert", True, 102),
        ([*HF, "--tokenizer-hf-no-include-special-tokens"], "bert", False, None),
    ],
    ids=["llama", "gpt2", "bert", "doubled", "bare"],
)
def test_megatrons_bytes(source, out, flags, name, template, eod):
    ranks = 2 if name == "gpt2" else 1
    result = megatron(
        source, out, *flags, "--json-keys", "text", "title", "--workers", ranks, ranks=ranks
    )
    tokenize = (
        processor().encode if name == "mistral" else hugging_face(PATHS[name], True, template)
    )
    for key in ("text", "title"):
        wanted = built(source, [record[key] for record in RECORDS], tokenize, eod)
        assert stored(f"{out}_{key}_document", PAIR) == wanted
    assert ("twice" in result.stderr) == (eod == 102)


@pytest.mark.parametrize(
    ("flags", "sentences"),
    [
        ([], ["It rained.", "Dr. Who left!", "Did he?", "Yes"]),
        (["--keep-newlines"], ["It rained.\n\n", "Dr. Who left!  ", "Did he? ", "Yes"]),
    ],
)
def test_sentences(tmp_path, out, monkeypatch, flags, sentences):
    model = punkt.PunktParameters()
    model.abbrev_types.add("dr")
    (folder := tmp_path / "tokenizers" / "punkt_tab" / "english").mkdir(parents=True)
    monkeypatch.setenv("NLTK_DATA", str(tmp_path))
    punkt.save_punkt_params(model, dir=str(folder))
    (source := tmp_path / "in.jsonl").write_text(json.dumps({"text": PROSE.partition(" <")[0]}))
    megatron(source, out, *LLAMA, "--split-sentences", "--append-eod", *flags, ranks=2)
    tool("encode", source, "-o", out, "--tokenizer", MISTRAL, "--split-sentences", *flags)
    wanted = built(source, [sentences], processor().encode, 2)
    assert stored(f"{out}_text_sentence", PAIR) == stored(out, PAIR) == wanted


def test_a_missing_sentence_model_gives_the_command(source, out):
    with pytest.raises(Exception, match=r"nltk\.downloader punkt_tab"):
        encode(source, out, tokenizer=MISTRAL, split_sentences=True, lang="klingon")


def test_deepspeed_flags_and_a_dataset_by_name(tmp_path, out):
    (tmp_path / "set").mkdir()
    for split in ("train", "test"):
        lines = (json.dumps({"body": f"{split} {n}"}) for n in range(5))
        (tmp_path / "set" / f"{split}.jsonl").write_text("\n".join(lines))
    flags = ["--split", "test", "--columns", "body", "--count", 3, "--dataset-impl", "mmap"]
    flags += [
        "--tokenizer-type",
        "PretrainedFromHF",
        "--tokenizer-name-or-path",
        TOKENIZERS / "gpt2",
    ]
    env = {"HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "1"}
    megatron(tmp_path / "set", out, *flags, "--torch-backend", "mpi", env=env, ranks=2)
    wanted = built(out, ["test 0", "test 1", "test 2"], hugging_face(PATHS["gpt2"]), None)
    assert stored(f"{out}_body_document", PAIR) == wanted


@pytest.mark.parametrize(
    "flags",
    [["--dataset-impl", "lazy"], ["--tokenizer-sentencepiece-legacy"], ["--tokenizer-type", "SFT"]],
    ids=str,
)
def test_refusals_name_the_flag(source, out, flags):
    one_error(megatron(source, out, *LLAMA, *flags, code=2), " ".join(flags) + " is not supported")
