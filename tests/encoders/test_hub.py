"""Hub ids, from a cache that each test fills by hand."""

import shutil

import pytest
from huggingface_hub import constants, file_download
from huggingface_hub.errors import OfflineModeIsEnabled

from dist_prep import DistPrepError
from dist_prep.datasets.job import TokenizerSource
from dist_prep.encoders.load import read_tokenizer
from tests.helpers import MISTRAL, T5, refusal, texts_of, write
from tests.models import LANGUAGES
from tests.team import Alone

MAIN, OLD = "a" * 40, "b" * 40
ABSENT = [
    "tokenizer.json",
    "tokenizer_config.json",
    "added_tokens.json",
    "special_tokens_map.json",
    "config.json",
]


@pytest.fixture
def repo(tmp_path, monkeypatch):

    def unreached(*args, **options):
        raise OfflineModeIsEnabled("offline")

    # The library reads HF_HUB_OFFLINE once, and keeps a session that was made before.
    monkeypatch.setattr(file_download, "get_hf_file_metadata", unreached)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    repo = tmp_path / "models--maker--model"
    (repo / "refs").mkdir(parents=True)
    for name, commit, model in (("main", MAIN, MISTRAL), ("v1.0", OLD, T5)):
        (repo / "refs" / name).write_text(commit)
        (repo / "snapshots" / commit).mkdir(parents=True)
        shutil.copy(model, repo / "snapshots" / commit / "tokenizer.model")
        (repo / ".no_exist" / commit).mkdir(parents=True)
        for absent in ABSENT:
            (repo / ".no_exist" / commit / absent).touch()
    return repo


@pytest.mark.parametrize(("revision", "model"), [("", MISTRAL), ("@v1.0", T5), (f"@{OLD}", T5)])
def test_a_revision_picks_its_files(repo, revision, model):
    files = read_tokenizer(TokenizerSource("maker/model" + revision))
    assert (files.source, files.data) == ("maker/model" + revision, model.read_bytes())


@pytest.mark.parametrize("unknown", ABSENT)
def test_a_half_filled_cache_picks_no_other_file(repo, unknown):
    (repo / ".no_exist" / MAIN / unknown).unlink()
    with pytest.raises(DistPrepError, match=f"neither has {unknown} nor knows"):
        read_tokenizer(TokenizerSource("maker/model"))


@pytest.mark.parametrize("name", ["maker/model", "maker/model@v1.0/small/lid.ftz"])
def test_a_score_takes_its_model_from_the_hub(repo, here, name):
    (repo / ".no_exist" / MAIN / "model.bin").touch()
    for path in f"{MAIN}/model.ftz", f"{OLD}/small/lid.ftz":
        write(repo / "snapshots" / path, LANGUAGES.read_bytes())
    texts = ["The river rises in the hills.", "Der Fluss entspringt in den Bergen."]
    job = {"inputs": write("a.jsonl", texts), "where": "l.label == 'de'"}
    Alone().encode(**job, score=f"l={name}")
    assert texts_of() == texts[1:]
    with refusal("no such model"):
        Alone().encode(**job, score="l=maker/model/model.bin", overwrite=True)
