"""Files that releases wrote must keep opening. Never regenerate a fixture: add a version."""

import os
import shutil

import pytest

from dist_prep import IndexedJSONL, encode
from dist_prep.formats.dataset import Dataset
from dist_prep.inputs import indexing
from tests.helpers import MISTRAL, ROOT, documents, processor, stored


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
    assert stored(v1 / "new") == stored(v1 / "web")
