"""By default the loader trains on the right tokens, and an older state goes on as it was."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from dist_prep import PackedDatasetBuilder
from dist_prep.formats import lit
from dist_prep.loader import Loader, open_source
from tests.helpers import MISTRAL, SMOLLM2, documents, numbered, refusal, write
from tests.release import stored_2e5837b
from tests.team import Alone


def plain(source, **options):
    return Loader(source, **{"tensors": "numpy", "batch_size": 1, "lanes": 1} | options)


def conversations(lengths):
    with PackedDatasetBuilder("chat", vocab_size=9, eod_id=2) as builder:
        for length in lengths:
            builder.add([1] + [5] * (length - 2), mask=np.arange(length - 1) > 1)
    return "chat"


def test_a_batch_tells_transformers_that_its_labels_are_shifted(ranks):
    ranks.encode(write("a.jsonl", numbered(200)))
    batch = next(iter(plain("out/web", seq_len=16)))
    assert batch["shift_labels"].tolist() == batch["labels"].tolist()
    assert "shift_labels" not in next(iter(plain("out/web", seq_len=16, shift_labels=False)))


@pytest.mark.parametrize("beside", [{}, {"web": [[7] * 99]}], ids=["alone", "in a mix"])
def test_conversations_are_packed_whole(here, beside):
    loader = plain({"chat": conversations(range(5, 30)), **beside}, seq_len=32, epochs=1)
    rows = [row for batch in loader if (row := batch["input_ids"][0].tolist())[0] != 7]
    assert all(row[0] == 1 and row.count(1) == row.count(2) for row in rows)
    assert sum(row.count(1) for row in rows) == 25


def test_a_conversation_that_fits_no_row_is_not_cut_unasked(here):
    source = conversations([5, 9, 40])
    with refusal("1 of 3 conversations", "max_length=32", 'packing="best-fit"'):
        iter(plain(source, seq_len=32))
    assert len(list(plain(source, seq_len=32, epochs=1, max_length=32))) == 1
    assert len(list(plain(source, seq_len=32, epochs=1, packing="best-fit"))) == 2


@pytest.mark.parametrize("shards", [1, 8])
@pytest.mark.parametrize("kind", ["lit", "accessory"])
def test_the_fill_of_an_export_is_not_trained_on(ranks, kind, shards):
    tokenizer = {"tokenizer": SMOLLM2 / "tokenizer.json", "eod_token": "<|endoftext|>"}  # id 0
    ranks.encode(write("a.jsonl", numbered(45)), **tokenizer)
    ranks.export("out/web", kind, "x", seq_len=20, shards=shards)
    loader = plain("x", seq_len=1, epochs=1, shuffle=False, split="all", batch_size=999)
    labels = next(iter(loader))["labels"].ravel()
    assert labels[labels != -100].tolist() == [n for ids in documents("out/web") for n in ids][1:]


def test_the_fill_of_other_tools_files_is_not_trained_on(here):
    for number, tokens in enumerate([[5, 6, 6, 6], [6, 2, 1, 1]]):  # TinyLlama fills with BOS
        header = lit.header(np.dtype("<u2"), 4)
        write(lit.chunk_path("lit/a", number), header + np.array(tokens, "<u2").tobytes())
    assert [ids.tolist() for ids in open_source("lit")] == [[5, 6, 6, 6], [6, 2, 1]]
    write("pkl/a.pkl", pickle.dumps([[5, 0, 6, 2], [7, 2, 0, 0]]))
    (batch,) = plain("pkl", seq_len=8, epochs=1)
    assert batch["labels"].tolist() == [[0, 6, 2, 7, 2, -100, -100, -100]]


def test_arrow_shards_get_their_eos_or_ask_for_it(ranks):
    ranks.encode(write("a.jsonl", numbered(9)))
    ranks.export("out/web", "arrow", "x")
    assert [ids.tolist() for ids in open_source("x")] == documents("out/web")
    Path("x/.dist_prep").unlink()  # as IBM's own tools leave them
    with refusal("store no EOS", "eos_id=", 'eos="keep"'):
        open_source("x")
    assert open_source("x", tokenizer=MISTRAL)[0].tolist() == documents("out/web")[0]
    assert open_source("x", eos="keep")[0].tolist() == documents("out/web")[0][:-1]


def test_a_builder_with_a_tokenizer_ends_its_documents(here):
    for name, options, wanted in ("a", {}, [5, 6, 2]), ("b", {"no_eod": True}, [5, 6]):
        with PackedDatasetBuilder(name, tokenizer=MISTRAL, **options) as builder:
            builder.add([5, 6])
        assert documents(name) == [wanted]
    with refusal("Pass eod_id="):
        PackedDatasetBuilder("c", vocab_size=9, format="lit")


@pytest.mark.parametrize("options", [{}, {"shard_input": "1K"}], ids=["parts", "shards"])
def test_a_folder_with_an_unfinished_job_is_refused(ranks, options):
    ranks.encode(write("a.jsonl", numbered(200)), "out/a")
    write("bad.jsonl", Path("a.jsonl").read_text() + "{broken\n")
    with refusal("bad.jsonl:201"):
        ranks.encode("bad.jsonl", "out/c", **options)
    for source in ("out", "out/*", "out/*.idx"):
        with refusal("out/c: its job has not finished"):
            open_source(source)
    ranks.encode("bad.jsonl", "out/c", on_error="skip", **options)
    assert len(open_source("out")) == 400


def test_an_unfinished_append_leaves_its_folder_readable(here):
    Alone().encode(write("in/a.jsonl", numbered(20)))
    write("in/b.jsonl", "{broken\n")
    with refusal("b.jsonl:1"):
        Alone().encode("in", append=True)
    assert len(open_source("out")) == 20


SAVED = json.loads((stored_2e5837b.FIXTURE / "loaders.json").read_text())
# What a program must now say about such a source. CHANGELOG.md has these steps.
UPGRADES = {
    "arrow": {"eos_id": 2},
    "accessory": {"split": "all"},
    "last shard": {"sources": "shards.json"},
}


@pytest.mark.parametrize("name", stored_2e5837b.LOADERS)
def test_a_state_of_release_2e5837b_goes_on_with_the_same_rows(here, name):
    shutil.copytree(stored_2e5837b.FIXTURE, here, dirs_exist_ok=True)
    write("shards.json", json.dumps(sorted(path.stem for path in here.glob("sharded-*.idx"))))
    state, rows = SAVED[name]
    for _ in range(2):  # the state that it saves then must do the same
        loader = stored_2e5837b.open_loader(name, **UPGRADES.get(name, {}))
        loader.load_state_dict(state)
        state = loader.state_dict()
        assert stored_2e5837b.next_rows(loader) == rows


@pytest.mark.parametrize("epochs", [1, None])
def test_restart_goes_on_from_a_loaded_state_once(epochs):
    def made():
        options = {"seq_len": 4, "batch_size": 1, "tensors": "numpy", "restart": True}
        return Loader({"a": [list(range(41))]}, epochs=epochs, **options)

    first, second = made(), made()
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert [next(iter(second))["sample_ids"].tolist() for _ in range(2)] == [[1], [0]]


def test_a_masked_shard_can_be_named_singly(here):
    rows = [{"q": f"Question {n}?", "a": f"Answer {n}"} for n in range(40)]
    Alone().encode(write("a.jsonl", rows), prompt="q", completion="a", shard_size=300)

    def trained_on(source):
        options = {"packing": "pad", "epochs": 1, "shuffle": False, "tensors": "numpy"}
        batches = Loader(source, seq_len=16, batch_size=1, **options)
        return [batch["labels"].tolist() for batch in batches]

    shards = sorted(Path("out").glob("web-*.idx"))
    assert len(shards) > 1
    assert [row for shard in shards for row in trained_on(shard)] == trained_on("out/web")


def test_a_loader_is_told_that_its_dataset_was_replaced(here):
    source = write("a.jsonl", numbered(400))
    Alone().encode(source, shard_size=1)
    loader = Loader("out/web", seq_len=8, epochs=1, tensors="numpy")
    Alone().encode(source, overwrite=True)
    with refusal("was replaced"):
        list(loader)
