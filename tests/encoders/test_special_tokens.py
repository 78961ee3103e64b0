"""Special tokens: spelled in texts, shown, and added by a template."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from dist_prep import DistPrepError, encode
from dist_prep.cluster.comm import OneProcess
from dist_prep.jobs.export import run_export
from dist_prep.jobs.export.settings import ExportSettings
from dist_prep.loader import Loader, open_source
from tests.encoders.test_tokenizers import encoder_for
from tests.helpers import MISTRAL, TOKENIZERS, manifest, real_texts, tool, write_jsonl

BODIES = [[7592], [2088, 999]]


@pytest.mark.parametrize(
    ("every", "mode", "told"), [(1, "text", 1), (99, "text", 0), (1, "parse", 0)]
)
def test_many_spelled_tokens_are_noticed(every, mode, told):
    encoder = encoder_for(MISTRAL, mode)
    encoder.encode([text + "</s>" * (n % every == 0) for n, text in enumerate(real_texts())])
    encoder.encode([])
    assert ["--special-tokens parse" in each for each in encoder.notices()] == [True] * told


def test_show_tells_an_id_from_its_spelling(tmp_path, out):
    encode(write_jsonl(tmp_path / "a.jsonl", ["a</s>⟦</s>⟧"]), out, tokenizer=MISTRAL)
    assert "| a</s>⟦⟦</s>⟧⟧⟦</s>⟧\n" in tool("show", out, 0, timeout=60).stdout


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """[CLS] text [SEP] [SEP]: the template, and then EOD."""
    root = tmp_path_factory.mktemp("template")
    flags = "--tokenizer-type", "BertWordPieceLowerCase", "--vocab", TOKENIZERS / "bert/vocab.txt"
    source = write_jsonl(root / "a.jsonl", ["hello", "world!"])
    tool(
        "megatron",
        "--input",
        source,
        "--output-prefix",
        root / "w",
        "--append-eod",
        *flags,
        timeout=60,
    )
    return root


@pytest.fixture(params=["recorded", "released"])
def prefix(made, tmp_path, request):
    prefix = shutil.copytree(made, tmp_path / "copy") / "w_text_document"
    facts = manifest(prefix)
    assert facts["tokenizer"]["template_ids"] == {"before": [101], "after": [102]}
    if request.param == "released":
        del facts["tokenizer"]["template_ids"]
        Path(f"{prefix}.json").write_text(json.dumps(facts))
    return prefix


@pytest.mark.parametrize(
    ("bos", "eos", "before", "after"),
    [("strip", "strip", [], []), ("keep", "strip", [101], []), ("add", "add", [101], [102])],
)
def test_the_loader_strips_a_template(prefix, bos, eos, before, after):
    source = open_source(prefix, bos=bos, eos=eos)
    assert [source[n].tolist() for n in (0, 1)] == [before + body + after for body in BODIES]


def test_an_export_moves_a_template(prefix, tmp_path):
    run_export(OneProcess(), ExportSettings(str(prefix), "llmc", str(tmp_path / "x")))
    files = sorted((tmp_path / "x").glob("*.bin"), reverse=True)  # val, then train
    tokens = np.concatenate([np.fromfile(each, "<u2", offset=1024) for each in files])
    assert tokens.tolist() == [102, *BODIES[0], 102, *BODIES[1]]


@pytest.mark.parametrize("prefix", ["released"], indirect=True)
def test_a_released_dataset_asks_for_its_tokenizer_and_its_states_resume(prefix):
    def loader():
        return Loader(prefix, eos="strip", seq_len=2, batch_size=4, tensors="numpy")

    path, facts = Path(f"{prefix}.json"), manifest(prefix)
    path.write_text(json.dumps(facts | {"tokenizer": facts["tokenizer"] | {"template": False}}))
    earlier = loader()  # like the release's, it knows nothing of the template
    path.write_text(json.dumps(facts))
    (resumed := loader()).load_state_dict(earlier.state_dict())
    assert next(iter(resumed))["labels"].tolist() == next(iter(earlier))["labels"].tolist()
    Path(f"{prefix}.run.json").unlink()
    with pytest.raises(DistPrepError, match=r"template added.*Pass tokenizer="):
        loader()
    source = open_source(prefix, bos="strip", eos="strip", tokenizer=TOKENIZERS / "bert/vocab.txt")
    assert source[1].tolist() == BODIES[1]
