"""The loader inside Trainer, accelerate and Lightning, and the options that they need."""

import json
import os
import re
import sys
from collections import Counter, defaultdict
from itertools import islice

import numpy as np
import pytest

from dist_prep import DistPrepError, PackedDatasetBuilder, encode
from dist_prep.loader import Loader
from tests.helpers import BIN, MISTRAL, ROOT, documents, expected, real_texts, sh, write_jsonl


def build(prefix, count, seed, masked=False):
    rng = np.random.default_rng(seed)
    with PackedDatasetBuilder(prefix, vocab_size=100, eod_id=2) as builder:
        for _ in range(count):
            ids = rng.integers(3, 100, rng.integers(8, 30))
            builder.add(ids, np.arange(len(ids)) > 3 if masked else None)
    return prefix


def samples(output):
    """The ranks print in any order, so each line says all that there is to know about it."""
    found = defaultdict(list)
    for host, kind, step, ids in re.findall(r"^(\w+) (train|valid) (\d+) (.*)$", output, re.M):
        found[host, kind, int(step)] += json.loads(ids)
    return {key: sorted(ids) for key, ids in found.items()}


@pytest.mark.timeout(400)
def test_a_run_on_two_processes_resumes_on_one_in_each_trainer(tmp_path):
    for seed, (name, count) in enumerate({"a": 200, "b": 200, "a_valid": 10, "chat": 20}.items()):
        build(tmp_path / name, count, seed, masked=name == "chat")
    write_jsonl(tmp_path / "raw.jsonl", real_texts(40, 300))
    env = os.environ | {"PYTHONPATH": f"{ROOT}/.venv/makers:{ROOT}", "OMP_NUM_THREADS": "1"}
    launch = BIN / "torchrun", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 2
    sh(sys.executable, "-m", "tests.loader.in_hosts", "before_two", tmp_path, env=env)
    first = samples(sh(*launch, "-m", "tests.loader.in_hosts", "on_two", tmp_path, env=env).stdout)
    second = samples(
        sh(sys.executable, "-m", "tests.loader.in_hosts", "on_one", tmp_path, env=env).stdout
    )
    valid_rows = len(plain(tmp_path / "a_valid", seq_len=32, epochs=1))
    for host in ("trainer", "accelerate", "lightning"):
        for run, steps, ranks in (first, [0, 1], 2), (second, [2, 3], 1):
            trained = {
                step: ids
                for (each, kind, step), ids in run.items()
                if (each, kind) == (host, "train")
            }
            assert trained == {step: list(range(8 * step, 8 * step + 8)) for step in steps}, host
            checked = [
                ids for (each, kind, _), ids in run.items() if (each, kind) == (host, "valid")
            ]
            assert checked, host
            # Trainer goes through all the rows, and the other two stop after one batch.
            wanted = list(range(valid_rows if host == "trainer" else 2 * ranks))
            assert all([n for n in ids if n >= 0] == wanted for ids in checked), (host, checked)


def plain(source, **options):
    return Loader(source, **{"tensors": "numpy", "seq_len": 4, "batch_size": 1} | options)


def test_boundaries():
    options = {"shuffle": False, "mask_boundaries": True, "cu_seqlens": True, "batch_size": 2}
    source = [[1, 2, 3], [4, 5, 6, 7, 8], [9, 10]]
    batch = next(iter(plain(source, **options)))
    assert batch["labels"].tolist() == [[2, 3, -100, 5], [6, 7, 8, -100]]
    assert (batch["cu_seq_lens_q"].tolist(), batch["max_length_k"]) == ([0, 3, 4, 8], 4)
    batch = next(iter(plain(source, shift_labels=False, **options)))
    assert batch["labels"].tolist() == [[-100, 2, 3, -100], [-100, 6, 7, 8]]


def test_lit_chunks_are_split_at_an_id_when_asked(tmp_path):
    with PackedDatasetBuilder(
        tmp_path / "x", vocab_size=9, eod_id=0, format="lit", chunk_size=10
    ) as builder:
        builder.add([1, 2])
        builder.add([3, 4, 5, 6, 7, 8])
    batch = next(iter(plain(tmp_path, shuffle=False, split_at=0)))
    assert batch["position_ids"].tolist() == [[0, 1, 2, 0]]


def test_a_pass_that_was_cut_short_restarts():
    loader = plain([list(range(40))], epochs=1, restart=True)
    assert [int(next(iter(loader))["sample_ids"][0]) for _ in range(3)] == [0, 0, 0]


def test_a_schedules_shares_hold_in_every_window_across_a_rescale():
    sources = {"a": [[1] * 50], "b": [[2] * 50]}
    options = {
        "weights": [3, 1],
        "schedule": {2048: {"a": 1, "b": 1}, 3172: {"a": 0, "b": 1}, 3272: {"a": 1, "b": 0}},
    }
    rows, state = {}, None
    for ranks, steps in (2, 21), (3, 12):
        loaders = [
            plain(sources, rank=r, world_size=ranks, batch_size=50, **options) for r in range(ranks)
        ]
        for loader in loaders:
            if state:
                loader.load_state_dict(state)
            for batch in islice(loader, steps):
                rows |= zip(
                    batch["sample_ids"].tolist(), batch["input_ids"][:, 0].tolist(), strict=True
                )
        state = loaders[0].state_dict()
    ones = {(0, 1024): 768, (1024, 2048): 768, (2048, 3072): 512, (3072, 3172): 50, (3172, 3272): 0}
    for (start, stop), count in (ones | {(3272, 3900): 628}).items():
        assert Counter(rows[n] for n in range(start, stop))[1] == count
    unbroken = next(iter(plain(sources, batch_size=3900, **options)))
    assert unbroken["input_ids"][:, 0].tolist() == [rows[n] for n in range(3900)]


@pytest.mark.parametrize("options", [{"packing": "pad"}, {"shuffle": False}], ids=str)
def test_a_longer_seq_len_repeats_nothing(options):
    source = np.arange(1, 401).reshape(-1, 4).tolist()
    short, long = plain(source, **options), plain(source, seq_len=8, **options)
    seen = [batch["input_ids"] for batch in islice(short, 30)]
    with pytest.raises(DistPrepError, match="new_seq_len=True"):
        long.load_state_dict(short.state_dict())
    long.load_state_dict(short.state_dict(), new_seq_len=True)
    seen += [batch["input_ids"] for batch in islice(long, 10)]
    again = plain(source, seq_len=8, **options)
    again.load_state_dict(long.state_dict())
    seen += [batch["input_ids"] for batch in islice(again, 20)]
    tokens = [token for row in seen for token in row[0].tolist() if token]
    assert len(tokens) == len(set(tokens)) >= 240


def test_a_longer_seq_len_says_what_it_repeats(caplog):
    short, long = (plain([list(range(401))], seq_len=length) for length in (4, 8))
    list(islice(short, 25))
    long.load_state_dict(short.state_dict(), new_seq_len=True)
    assert "25.0% of it" in caplog.text
    assert long.locate(25).epoch == 1


def test_masks_in_every_packing_and_beside_plain_sources(tmp_path, caplog):
    chat = build(tmp_path / "chat", 30, 0, masked=True)
    for packing in ("concat", "pad", "best-fit"):
        loader = plain(
            {"chat": chat, "web": [[1] * 99]}, seq_len=20, packing=packing, shift_labels=False
        )
        for batch in islice(loader, 40):
            where = loader.locate(batch["sample_ids"][0])
            wanted = [
                where.source == "web" or n > 3 for s in where.spans for n in range(s.start, s.stop)
            ]
            assert (batch["labels"][0] != -100).tolist() == (wanted + [False] * 20)[:20]
    long = sum(len(ids) > 20 for ids in documents(chat))
    assert f"{long} of 30 conversations" in caplog.text
    assert len(plain(chat, seq_len=20, packing="pad", max_length=20, epochs=1)) == 30 - long
    with pytest.warns(UserWarning, match="no token to train on"):
        next(iter(plain(chat, seq_len=2, packing="pad")))


def test_encode_takes_a_dataset_as_it_stands(out):
    from datasets import Dataset

    data = Dataset.from_dict({"text": ["a", "b", "c"]}).select([2, 0])
    encode(data, out, tokenizer=MISTRAL)
    assert documents(out) == expected(["c", "a"])
