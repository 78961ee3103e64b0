"""Which files a source takes, and token files with no index of Megatron's."""

import json
import pickle
from itertools import chain, islice

import numpy as np
import pytest

from dist_prep import DistPrepError, encode
from dist_prep.cluster.comm import OneProcess
from dist_prep.jobs.export import run_export
from dist_prep.jobs.export.settings import ExportSettings
from dist_prep.loader import Checkpoints, Loader, open_source
from tests.helpers import MISTRAL, documents, real_texts, write_jsonl


def read(*args, **options):
    source = pickle.loads(pickle.dumps(open_source(*args, **options)))
    return [np.asarray(source[n]).tolist() for n in range(len(source))]


def export(prefix, kind, folder, **options):
    run_export(OneProcess(), ExportSettings(str(prefix), kind, str(folder), **options))
    return folder


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("sets")
    source = write_jsonl(root / "a.jsonl", real_texts(60, 200))
    encode(source, root / "plain/w", tokenizer=MISTRAL, shard_size=1000)
    encode(source, root / "held/w", tokenizer=MISTRAL, shard_size=1000, holdout=0.4)
    return root


@pytest.mark.parametrize("path", ["plain", "plain/w", "plain/w-*"])
def test_a_split_takes_no_shard_from_the_training_data(root, path):
    assert read(root / path, split="train") == documents(root / "plain/w")
    with pytest.raises(DistPrepError, match="split"):
        open_source(root / path, split="valid")


def test_the_last_entry_of_a_meta_file_validates_if_nothing_else_does(root, tmp_path):
    shards = sorted(path.stem for path in (root / "plain").glob("w-*.idx"))
    (meta := tmp_path / "meta.json").write_text(json.dumps(shards))
    train, valid = (read(meta, data_root=root / "plain", split=each) for each in ("train", "valid"))
    assert valid == documents(root / "plain" / shards[-1])
    assert train + valid == documents(root / "plain/w") == read(meta, data_root=root / "plain")


def test_some_shards_are_only_themselves(root, tmp_path):
    two = documents(root / "plain/w-00000") + documents(root / "plain/w-00002")
    assert read(root / "plain/w-0000[02].idx", eos="strip") == [each[:-1] for each in two]
    (meta := tmp_path / "meta.json").write_text(json.dumps(["w", "w-00001"]))
    with pytest.raises(DistPrepError, match="and a shard of it"):
        open_source(meta, data_root=root / "plain")


@pytest.mark.parametrize("path", ["held", "held/w*", "held/*.idx"])
def test_held_out_data_is_not_swept_in(root, path):
    with pytest.raises(DistPrepError, match=r'splits train, validation\. Pass split="train"'):
        open_source(root / path)
    assert read(root / path, split="train") == documents(root / "held/w")
    assert read(root / path, split="valid") == documents(root / "held/w_valid")


def test_held_out_data_may_be_named(root, tmp_path):
    assert read(root / "held/w_valid*") == documents(root / "held/w_valid")
    (meta := tmp_path / "meta.json").write_text(json.dumps(["w", "w_valid"]))
    with pytest.raises(DistPrepError, match='split="all"'):
        open_source(meta, data_root=root / "held")
    assert len(read(meta, data_root=root / "held", split="all")) == 60
    assert read(root / "held/w", split="valid") == documents(root / "held/w_valid")


@pytest.mark.parametrize("kind", ["nanotron", "olmo"])
def test_listed_documents_give_the_width(root, tmp_path, kind):
    folder = export(root / "plain/w", kind, tmp_path / "x", shards=2)
    assert read(folder) == documents(root / "plain/w")
    with pytest.raises(DistPrepError, match="holds uint16, but dtype is uint32"):
        open_source(folder, dtype="uint32")
    file = max([*folder.glob("*.ds"), *folder.glob("*.npy")])
    file.write_bytes(file.read_bytes()[:-2])
    with pytest.raises(DistPrepError, match="damaged"):
        open_source(folder)


def test_llmc(root, tmp_path):
    folder = export(root / "plain/w", "llmc", tmp_path / "x")
    with pytest.raises(DistPrepError, match="splits train, validation"):
        open_source(folder)
    tokens = chain(*read(folder, split="valid"), *read(folder, split="train"))
    assert list(tokens) == [n for each in documents(root / "plain/w") for n in (2, *each[:-1])]


def test_nanogpts_width_is_never_guessed(tmp_path):
    np.arange(100, dtype="<u2").tofile(tmp_path / "train.bin")
    np.arange(10, dtype="<u2").tofile(tmp_path / "val.bin")
    (tmp_path / "meta.pkl").write_bytes(pickle.dumps({"vocab_size": 100}))
    with pytest.raises(DistPrepError, match="Pass dtype="):
        open_source(tmp_path / "train.bin")
    with pytest.raises(DistPrepError, match="Give an integer type"):
        open_source(tmp_path / "train.bin", dtype="float16")
    options = {"seq_len": 3, "batch_size": 1, "shuffle": False, "tensors": "numpy"}
    narrow, wide = (Loader(tmp_path, split="train", dtype=d, **options) for d in ("u2", "u4"))
    assert next(iter(narrow))["labels"].tolist() == [[1, 2, 3]]
    with pytest.raises(DistPrepError, match="fingerprint"):
        wide.load_state_dict(narrow.state_dict())


def test_a_numpy_header_is_no_token_and_a_cache_is_no_data(tmp_path):
    np.save(tmp_path / "doc_idx.npy", np.arange(6, dtype="<u4"))
    assert read(tmp_path) == [[0, 1, 2, 3, 4, 5]]
    encode(write_jsonl(tmp_path / ".in/a.jsonl", ["a"]), tmp_path / "w", tokenizer=MISTRAL)
    assert read(tmp_path) == documents(tmp_path / "w")


@pytest.mark.parametrize(("name", "words"), [("a.mds", "MosaicML"), ("chunk-0-0.bin", "LitData")])
def test_other_formats_are_named(tmp_path, name, words):
    (tmp_path / name).write_bytes(bytes(64))
    with pytest.raises(DistPrepError, match=f"{words}.*does not read"):
        open_source(tmp_path, dtype="uint16")


def test_a_cr_in_a_name_leaves_the_fms_counts_readable(tmp_path):
    encode(write_jsonl(tmp_path / "a.jsonl", ["a"]), tmp_path / "a\rb", tokenizer=MISTRAL)
    folder = export(tmp_path / "a\rb", "arrow", tmp_path / "x")
    _, row = (folder / "meta/combined_counts.csv").read_text().splitlines()
    assert (folder / row.split(",")[0][1:]).is_file()


def test_a_refused_resume_deletes_nothing(tmp_path):
    def saves(seed, **options):
        loader = Loader([[1, 2, 3]] * 50, seq_len=2, tensors="numpy", seed=seed)
        return Checkpoints(loader, tmp_path, every=2, **options)

    list(islice(saves(0), 7))
    with pytest.raises(DistPrepError, match="seed"):
        saves(1, step=2)
    assert saves(0).step == 6
