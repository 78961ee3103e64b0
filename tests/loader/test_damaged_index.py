"""The index beside raw text is only a cache, so damage to it must not stop training."""

import os

import pytest

from dist_prep import DistPrepError
from dist_prep.loader import Loader
from tests.helpers import MISTRAL, jsonl

TEXTS = [f"text number {n}" for n in range(40)]


def loader(path):
    options = {"seq_len": 8, "batch_size": 1, "lanes": 2, "epochs": 1, "tensors": "numpy"}
    return Loader(str(path), tokenizer=MISTRAL, **options)


def rows(batches):
    return [batch["input_ids"].tolist() for batch in batches]


@pytest.mark.parametrize("damage", ["flipped", "removed"])
def test_the_index_is_built_again(tmp_path, damage):
    (path := tmp_path / "a.jsonl").write_bytes(jsonl(TEXTS))
    wanted, index = rows(loader(path)), tmp_path / "a.jsonl.idx"
    sound, again = index.read_bytes(), loader(path)
    if damage == "flipped":
        index.write_bytes(sound[:-1] + bytes([sound[-1] ^ 1]))
    else:
        index.unlink()
    assert wanted and rows(again) == wanted
    assert index.read_bytes() == sound


def test_a_source_with_other_records_under_the_same_stamp_is_refused(tmp_path):
    (path := tmp_path / "a.jsonl").write_bytes(data := jsonl(TEXTS))
    started, status, first = loader(path), path.stat(), data.index(b"\n")
    path.write_bytes(b" " * first + data[first:])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(DistPrepError, match="changed"):
        rows(started)
