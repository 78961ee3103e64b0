"""Files that releases wrote must keep opening. Never regenerate a fixture: add a version."""

import json
import os
import shutil

import pytest

from dist_prep import IndexedJSONL, TokenDataset, encode
from dist_prep.datasets.dataset import Dataset
from dist_prep.inputs import indexing
from dist_prep.storage.receipt import Receipt, read_receipt
from tests.helpers import MISTRAL, ROOT, documents, processor, refusal, stored, tool, write_jsonl
from tests.loading import loader, take
from tests.release.stored import as_version_1


@pytest.fixture
def v1(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "fixtures" / "v1", tmp_path / "v1")
    os.utime(folder / "data.jsonl", (1_700_000_000, 1_700_000_000))
    return folder


def test_index_v1(v1, monkeypatch):
    monkeypatch.delattr(indexing, "_Scan")
    records = IndexedJSONL(v1 / "data.jsonl")
    assert (len(records), records.read_raw(2)) == (4, b"broken")


def test_dataset_v1(v1):
    assert documents(v1 / "web") == [
        [1, *processor().encode("The quick brown fox"), 2],
        [1, *processor().encode("Two"), *processor().encode("sequences"), 2],
    ]
    assert Dataset(v1 / "web").origins().read(0, 2).tolist() == [(0, 1), (0, 5)]


def test_the_same_job_still_writes_the_same_bytes(v1):
    encode(v1 / "data.jsonl", v1 / "new", tokenizer=MISTRAL, on_error="skip", bos=True)
    now = {ending: as_version_1(data) for ending, data in stored(v1 / "new").items()}
    assert now == stored(v1 / "web")


def v1_loader(folder, packing):
    sources = {"tokens": folder / "web", "text": folder / "data.jsonl"}
    options = {"seq_len": 3, "batch_size": 2, "lanes": 2, "on_error": "skip", "seed": 5}
    return loader(sources, weights="3,2", packing=packing, **options)


@pytest.mark.parametrize("packing", ["concat", "pad", "best-fit"])
def test_loader_state_v1_and_the_order_of_a_seed(v1, packing):
    saved = json.loads((v1 / "loader.json").read_text())[packing]
    fresh, resumed = v1_loader(v1, packing), v1_loader(v1, packing)
    assert [inputs for inputs, _, _ in take([fresh], 16).values()] == saved["inputs"]
    resumed.load_state_dict(saved["state after 6"])
    assert [inputs for inputs, _, _ in take([resumed], 10).values()] == saved["inputs"][6:]


def test_a_receipt_of_version_1_opens():
    path = ROOT / "tests" / "fixtures" / "v1" / "export.dist_prep"
    wanted = Receipt({"web_00000.pkl": 40}, dataset="web", eod=2, padding={"web_00000.pkl": 3})
    assert read_receipt(str(path)) == wanted and wanted.to_bytes() == path.read_bytes()


@pytest.fixture
def cleaned(tmp_path):
    """Version 1 of .sketch, the kept fields and partitions.json."""
    return shutil.copytree(ROOT / "tests" / "fixtures" / "cleaned", tmp_path / "cleaned")


def test_partitions_and_kept_fields_v1(cleaned):
    for number, folder in enumerate(["en", "de", "null"], 1):
        assert TokenDataset(cleaned / "parts" / folder / "data").fields(0) == {"id": number}
        tool("verify", cleaned / "parts" / folder / "data")
    assert "null/data" in tool("info", cleaned / "parts").stdout


def test_sketches_v1_open_but_are_not_compared(cleaned):
    lines = (cleaned / "data.jsonl").read_text().splitlines()
    texts = [json.loads(line)["text"].upper() + "!" for line in lines]
    source = write_jsonl(cleaned / "again.jsonl", [*texts, "A text that is not among them."])
    old = [cleaned / "parts" / folder / "data" for folder in ("en", "de", "null")]
    with refusal("version 1", "--near-dedup"):
        encode(source, cleaned / "new", tokenizer=MISTRAL, near_dedup=0.9, dedup_against=old)
    with refusal("holds these texts already"):  # its hashes still serve
        encode(cleaned / "data.jsonl", cleaned / "new", tokenizer=MISTRAL, dedup_against=old)
