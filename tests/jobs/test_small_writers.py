"""nanoGPT's files, and builders whose outputs are merged."""

import pickle
from pathlib import Path

import numpy as np

from dist_prep import IndexedJSONL, PackedDatasetBuilder, TokenDataset
from dist_prep.loader import open_source
from tests.helpers import MISTRAL, documents, numbered, refusal, write
from tests.team import Alone


def read_as_nanogpt_does(path):
    return np.memmap(path, dtype=np.uint16, mode="r").tolist()


def test_nanogpt(ranks):
    source = write("a.jsonl", numbered(200))
    ranks.encode(source, holdout=0.1)
    ranks.export("out/web", "nanogpt", "with")
    for file, prefix in ("train", "web"), ("val", "web_valid"):
        wanted = np.concatenate(documents(f"out/{prefix}")).tolist()
        assert read_as_nanogpt_does(f"with/{file}.bin") == wanted
    assert pickle.loads(Path("with/meta.pkl").read_bytes()) == {"vocab_size": 32000}
    ranks.encode(source, "all")
    ranks.export("all", "nanogpt", "cut")
    train, val = (read_as_nanogpt_does(f"cut/{file}.bin") for file in ("train", "val"))
    assert train + val == np.concatenate(documents("all")).tolist() and 0 < len(val) < len(train)
    assert open_source("cut", split="train", dtype="uint16").joined_size() == len(train)


def test_builders_with_a_bos_and_a_merge_of_their_folder(here):
    for worker in range(3):
        with PackedDatasetBuilder(f"built/w{worker}", tokenizer=MISTRAL, bos=True) as builder:
            builder.add([100 + worker], mask=[1])
            builder.add([1, 200 + worker])
    Alone().merge(["built"], "all")
    assert documents("all") == [[1, base + n, 2] for n in range(3) for base in (100, 200)]
    assert TokenDataset("all").mask(0).tolist() == [False, True, True]
    Path("built/w3.work").mkdir()
    with refusal("w3.work", "has not finished"):
        Alone().merge(["built"], "more")


def test_records_by_a_list_of_numbers(here):
    records = IndexedJSONL(write("a.jsonl", numbered(5)))
    wanted = [{"text": f"text {n}"} for n in (3, 0, 4)]
    assert records[[3, 0, -1]] == records[np.array([3, 0, 4])] == wanted
