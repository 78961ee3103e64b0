"""Shards, holdouts, merging finished datasets, and the builder."""

import json
import multiprocessing
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

from dist_prep import DistPrepError, PackedDatasetBuilder, TokenDataset, encode
from dist_prep.cluster.comm import OneProcess
from dist_prep.datasets.dataset import Dataset
from dist_prep.jobs.merge import run_merge
from dist_prep.loader import open_source
from dist_prep.output import shared_files
from tests.helpers import (
    MISTRAL,
    T5,
    documents,
    expected,
    manifest,
    names,
    on_ranks,
    real_texts,
    stored,
    tool,
    write_jsonl,
)
from tests.loading import loader, take

PAIR = [".bin", ".idx"]


def shard_and_hold_out(comm, corpus, folder):
    options = {"shard_size": "50K", "holdout": 0.2, "comm": comm, "tokenizer": MISTRAL}
    encode(corpus, folder / "plain", **options)
    encode(corpus, folder / "mixed", shuffle=True, memory="256K", **options)
    return {
        name: (folder / name).read_bytes()
        for name in names(folder)
        if not name.endswith(("run.json", "work"))
    }


def test_shards_and_holdout_are_the_same_on_any_ranks(corpus, tmp_path):
    alone = shard_and_hold_out(OneProcess(), corpus, tmp_path / "1")
    assert on_ranks(3, shard_and_hold_out, corpus, tmp_path / "3")[0] == alone
    assert {"mixed-00004.bin", "plain_valid-00000.idx"} < set(alone)


def test_shards_open_as_one_dataset(corpus, out):
    encode(corpus, out, tokenizer=MISTRAL, shard_size=40_000)
    shards = [f"{out}{shard['suffix']}" for shard in manifest(out)["shards"]]
    assert (
        documents(out)
        == [ids for shard in shards for ids in documents(shard)]
        == expected(real_texts())
    )
    assert all(abs(os.path.getsize(shard + ".bin") - 40_000) < 3000 for shard in shards[:-1])
    sharded = take([loader({"web": out})], 60)
    assert take([loader({"web": out.parent})], 60) == sharded
    encode(corpus, out, tokenizer=MISTRAL, overwrite=True)
    assert take([loader({"web": out})], 60) == sharded and len(names(out.parent)) == 5


def test_shards_start_unasked_before_megatrons_limit(corpus, out, monkeypatch):
    monkeypatch.setattr(shared_files, "MOST_SEQUENCES", 150)
    encode(corpus, out, tokenizer=MISTRAL)
    assert [shard["sequences"] for shard in manifest(out)["shards"]] == [150, 150, 100]


def test_holdout_keeps_duplicates_together_and_is_stable(tmp_path, out, caplog):
    texts = real_texts()
    summary = encode(
        write_jsonl(tmp_path / "a", texts[:200] * 2), out, tokenizer=MISTRAL, holdout=0.25
    )
    train, valid = documents(out), documents(f"{out}_valid")
    assert sorted(train + valid) == sorted(expected(texts[:200] * 2)) and 60 < len(valid) < 140
    assert not [ids for ids in valid if ids in train]
    assert (summary.documents, summary.held_out) == (len(train), len(valid))
    with pytest.raises(DistPrepError, match="splits train, validation"):
        open_source(out.parent)
    encode(write_jsonl(tmp_path / "b", texts), out, tokenizer=MISTRAL, holdout=0.25, overwrite=True)
    assert documents(f"{out}_valid")[: len(valid) // 2] == valid[: len(valid) // 2]
    encode(tmp_path / "b", out, tokenizer=MISTRAL, holdout=1e-9, overwrite=True)
    assert "took no document" in caplog.text and not list(out.parent.glob("*valid*"))


@pytest.fixture
def thirds(tmp_path):
    """Three datasets, the second in shards, and the one that encoding all their inputs gives."""
    texts = [*real_texts(), ["two", "sequences"], ""]
    for n, some in enumerate([texts[:3], texts[3:350], texts[350:]]):
        source = write_jsonl(tmp_path / "in" / f"{n}.jsonl", some)
        encode(source, tmp_path / str(n), tokenizer=MISTRAL, shard_size="90K" if n == 1 else None)
    encode(tmp_path / "in", tmp_path / "all", tokenizer=MISTRAL)
    return [str(tmp_path / str(n)) for n in range(3)]


@pytest.mark.parametrize(("ranks", "mode"), [(None, "auto"), (3, "parallel"), (2, "serial")])
def test_merge_equals_encoding_everything(thirds, tmp_path, out, ranks, mode):
    tool("merge", *thirds, "-o", out, "--merge", mode, ranks=ranks)
    assert stored(out) == stored(tmp_path / "all")


@pytest.mark.filterwarnings("ignore")
def test_merge_takes_megatrons_pairs_and_widens(thirds, tmp_path, out):
    import torch
    from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder

    builder = IndexedDatasetBuilder(f"{tmp_path}/theirs.bin", np.int32)
    for ids, lengths in [([], []), ([70_000, 5, 6], [1, 2]), ([], [])]:
        builder.add_document(torch.tensor(ids), lengths)
    builder.finalize(f"{tmp_path}/theirs.idx")
    result = tool("merge", tmp_path / "theirs", thirds[0], "-o", out, ranks=4)
    assert documents(out) == [[], [70_000, 5, 6], [], *documents(thirds[0])]
    assert "names no tokenizer" in result.stderr and "sound" in tool("verify", out).stdout


def test_merge_refusals(thirds, tmp_path, out):
    encode(tmp_path / "in", tmp_path / "t5", tokenizer=T5)
    encode(tmp_path / "in", tmp_path / "bos", tokenizer=MISTRAL, bos=True)
    with open(thirds[2] + ".bin", "r+b") as file:
        file.write(b"??")
    for other, output, words in [
        (f"{tmp_path}/t5", out, "different tokenizers"),
        (f"{tmp_path}/bos", out, "different settings for bos"),
        (thirds[0], out, "named twice"),
        (thirds[1], thirds[1], "would overwrite this input"),
        (thirds[2], out, r"2\.bin, documents 0 to"),
    ]:
        with pytest.raises(DistPrepError, match=words):
            run_merge(OneProcess(), [thirds[0], other], str(output), overwrite=True)


def build(prefix, rows):
    with PackedDatasetBuilder(prefix, tokenizer=MISTRAL, eod_id=2) as builder:
        for number, ids in enumerate(rows):
            builder.add(ids if number % 2 else np.array(ids[:-1]))  # EOD is added, never doubled
        builder.add([])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_one_builder_per_process_then_merge(corpus, tmp_path, out):
    rows = expected(real_texts())
    with multiprocessing.Pool(2) as pool:
        pool.starmap_async(build, [(tmp_path / "a", rows[:150]), (tmp_path / "b", rows[150:])]).get(
            60
        )
    run_merge(OneProcess(), [f"{tmp_path}/a", f"{tmp_path}/b"], str(out))
    encode(corpus, tmp_path / "encoded", tokenizer=MISTRAL)
    assert stored(out, PAIR) == stored(tmp_path / "encoded", PAIR)
    assert manifest(out)["tokenizer"] == manifest(tmp_path / "encoded")["tokenizer"]
    assert manifest(out)["counts"]["skipped"] == {"empty": 2}


INHERITED = []


def add_to_inherited(ids):
    INHERITED[-1].add(ids)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_builder_copied_into_a_pool_is_an_error(out):
    with PackedDatasetBuilder(out, vocab_size=9) as builder:
        INHERITED.append(builder)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            for function in (builder.add, add_to_inherited):
                with pytest.raises(
                    DistPrepError, match=r"one builder in each worker.*dist-prep merge"
                ):
                    pool.map_async(function, [[1]]).get(60)
        with pytest.raises(DistPrepError, match="belongs to the process"):
            pickle.dumps(builder)
        builder.add([1])
    assert len(TokenDataset(out)) == 1


def test_the_builder_writes_lit_chunks_with_their_tail(out):
    for rows, chunks in [
        ([[1] * 9, [3]], [[1] * 4, [1] * 4, [1, 8, 3, 8]]),
        ([[5]], [[5, 8, 8, 8]]),
    ]:
        with PackedDatasetBuilder(
            out, vocab_size=9, eod_id=8, format="lit", chunk_size=4, overwrite=True
        ) as builder:
            for ids in rows:
                builder.add(ids)
        files = [(out.parent / name).read_bytes() for name in names(out.parent)]
        assert [np.frombuffer(data[24:], "<u2").tolist() for data in files] == chunks
    assert files[0][:24].hex() == "4c4954504b4453" + "0100000000000000" + "08" + "0400000000000000"


@pytest.mark.parametrize(
    ("ids", "words"), [([9], "the id 9"), ([-1], "id -1"), ([0.5], "ints"), ([[1]], "shape")]
)
def test_the_builder_refuses_bad_ids_and_leaves_nothing(out, ids, words):
    with (
        pytest.raises(DistPrepError, match=f"document 1 .*{words}"),
        PackedDatasetBuilder(out, vocab_size=9) as builder,
    ):
        builder.add([1])
        builder.add(ids)
    assert names(out.parent) == []


def test_a_replaced_dataset_takes_its_holdout_with_it(corpus, out):
    encode(corpus, out, tokenizer=MISTRAL, holdout=0.2, shard_size="20K")
    encode(corpus, out, tokenizer=MISTRAL, overwrite=True)
    assert len(names(out.parent)) == 5
    encode(corpus, f"{out}_valid", tokenizer=MISTRAL, count=3)  # a dataset of its own stays
    encode(corpus, out, tokenizer=MISTRAL, overwrite=True)
    assert len(TokenDataset(f"{out}_valid")) == 3


def test_keys_are_aligned_on_request_and_otherwise_say_so(tmp_path, out, caplog):
    records = [{"a": f"a {n}" * (n % 7 > 0), "b": f"b {n}" * (n % 5 > 0)} for n in range(100)]
    (path := tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, records)))
    options = {"tokenizer": MISTRAL, "key": ["a", "b"], "holdout": 0.3, "shuffle": True}
    summary = encode(path, out, align_keys=True, **options)
    for side in ("", "_valid"):
        a, b = (Dataset(f"{out}_{key}{side}") for key in "ab")
        assert (
            a.origins_of(0, a.size.documents).tolist() == b.origins_of(0, b.size.documents).tolist()
        )
    assert summary.skipped == {"empty": 35, "other_key": 29} and "--align-keys" not in caplog.text
    encode(path, out, overwrite=True, **options)
    assert "--align-keys" in caplog.text


def test_merge_keeps_folders_and_skips_and_refuses_overlaps(tmp_path, out, caplog):
    for name in "ab":
        path = write_jsonl(tmp_path / name / "data.jsonl", [*(f"{name} {n}" for n in range(30)), 7])
        encode(path, tmp_path / name, tokenizer=MISTRAL, on_error="skip", holdout=0.3)
    run_merge(OneProcess(), [f"{tmp_path}/{name}" for name in "ab"], str(out))
    listed = map(json.loads, Path(f"{out}.skipped.jsonl").read_text().splitlines())
    wanted = ["a/data.jsonl", "b/data.jsonl"]
    assert (
        [each["input"] for each in listed]
        == [each["name"] for each in manifest(out)["inputs"]]
        == wanted
    )
    assert not caplog.text
    more = [str(out), f"{tmp_path}/a", f"{tmp_path}/b_valid"]
    with pytest.raises(DistPrepError, match=r"b_valid: is held-out.*--split all"):
        run_merge(OneProcess(), more, f"{out}2")
    with pytest.raises(DistPrepError, match=r"a/data.jsonl:\d+: went into both.*--allow-repeats"):
        run_merge(OneProcess(), more, f"{out}2", split="all")
    run_merge(OneProcess(), more, f"{out}2", split="train", allow_repeats=True)
    assert documents(f"{out}2") == documents(out) + documents(tmp_path / "a")
