"""The stream of rows: every source and packing, on any topology."""

import itertools
import json
import multiprocessing
import os
import pickle
import sys
from collections import Counter

import numpy as np
import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from dist_prep import DistPrepError, TokenDataset, encode
from dist_prep.inputs.readers.table_file import TableFile
from dist_prep.loader import Loader, Mix, Source, open_source, pack
from dist_prep.loader.mix import WINDOW
from dist_prep.loader.sources import scans
from dist_prep.loader.sources import text as sources_text
from dist_prep.loader.sources.megatron import DatasetSource
from tests.helpers import MISTRAL, T5, expected, write_jsonl
from tests.loading import CASES, DOCUMENTS, TEXTS, Numbered, loader, ranks, rows, take, unpadded
from tests.references import PATHS

LENGTHS = st.lists(st.integers(0, 40), min_size=1, max_size=40)


def numbered(lengths):
    """Documents in which no token repeats."""
    counter = itertools.count(1)
    return [[next(counter) for _ in range(length)] for length in lengths]


@pytest.mark.parametrize(("kind", "packing"), CASES)
def test_rows_are_the_same_on_any_topology_and_through_any_chain_of_resumes(sources, kind, packing):
    options = {"sources": sources[kind], "packing": packing, "data_root": sources["root"]}
    wanted = take([loader(**options)], 288)
    assert list(wanted) == list(range(288))
    found, states = {}, None
    for world, workers in [(4, 2), (3, 0), (6, 0), (1, 2), (2, 0), (1, 0)]:
        loaders = ranks(world, num_workers=workers, batch_size=1 + world % 3, **options)
        for each in loaders if states else ():
            each.load_state_dict(json.loads(json.dumps(states)))
        found |= take(loaders, 48)
        states = [each.state_dict() for each in loaders]
    assert found == wanted


@pytest.mark.parametrize(("kind", "packing"), [case for case in CASES if case[1] != "concat"])
def test_one_pass_holds_each_document_once(sources, kind, packing):
    each = loader(sources[kind], packing=packing, epochs=1, seq_len=512, shift_labels=False)
    found = []
    for inputs, labels, positions in rows(each).values():
        ids = np.array(inputs)[np.array(labels) != -100]
        starts = np.flatnonzero(np.array(positions[: len(ids)]) == 0)
        found += [part.tolist() for part in np.split(ids, starts[1:])]
    assert sorted(found) == sorted(DOCUMENTS)


@pytest.mark.parametrize("kind", ["ours", "pair", "lit", "arrow", "pkl", "jsonl", "parquet"])
def test_concat_in_order_is_the_token_stream(sources, kind):
    each = loader(sources[kind], epochs=1, shuffle=False, lanes=1)
    labels = [token for _, row, _ in rows(each).values() for token in row if token != -100]
    stream = [token for document in DOCUMENTS for token in document]
    assert labels == stream[1 : len(labels) + 1] and len(stream) - 1 - len(labels) < 32


@settings(max_examples=60)
@given(LENGTHS, st.integers(1, 12), st.integers(0, 9))
def test_concat_against_a_naive_ring(lengths, seq_len, seed):
    documents = numbered([*lengths, seq_len + 1])
    size, firsts = sum(map(len, documents)), {document[0] for document in documents if document}
    count = (size - 1) // seq_len
    found = list(
        take([loader(documents, seq_len=seq_len, seed=seed, batch_size=1)], 2 * count).values()
    )
    for epoch in (found[:count], found[count:]):
        seen = [token for inputs, _, _ in epoch for token in inputs]
        assert len(set(seen)) == len(seen) >= size - seq_len
    for inputs, labels, positions in found:
        assert labels == [token % size + 1 for token in inputs] and inputs[1:] == labels[:-1]
        steps = itertools.accumulate(
            inputs[1:], lambda at, t: 0 if t in firsts else at + 1, initial=0
        )
        assert positions == list(steps)


@settings(max_examples=150)
@given(LENGTHS, st.integers(1, 16), st.integers(0, 2**62))
def test_best_fit_against_naive_best_fit_decreasing(lengths, seq_len, shift):
    documents, rooms = numbered(lengths), []
    for rest in sorted((length % seq_len for length in lengths), reverse=True):
        if rest:
            best = min((room for room in rooms if room >= rest), default=None)
            best = rooms.pop(rooms.index(best)) if best else seq_len
            rooms.append(best - rest)
    packed = pack(documents, "best-fit", seq_len=seq_len)
    assert len(packed) == len(rooms) + sum(length // seq_len for length in lengths)
    found = [packed.read(row, shift) for row in range(len(packed))]
    assert sorted(t for row in found for t in row.tokens[:seq_len]) == list(
        range(1, sum(lengths) + 1)
    )
    for document, start, stop in (piece for row in found for piece in row.pieces):
        assert lengths[document] > seq_len or (start, stop) == (0, lengths[document])


def test_pad_truncates_pads_and_reports():
    options = {"packing": "pad", "seq_len": 3, "shuffle": False, "epochs": 1, "pad_id": 9}
    each = loader([[1, 2, 3, 4, 5, 6], [7, 8]], **options)
    assert list(rows(each).values()) == [
        ([1, 2, 3], [2, 3, 4], [0, 1, 2]),
        ([7, 8, 9], [8, -100, -100], [0, 1, 0]),
    ]
    report = {"rows": 2, "tokens": 5, "epochs": 1, "share": 1, "padded": 1 / 6, "cut": 3 / 8}
    assert each.progress()["source"] == pytest.approx(report)
    assert rows(loader([[7, 8]], shift_labels=False, **options))[0][1] == [7, 8, -100]


def test_seeds_and_epochs_share_no_order():
    orders = []
    for seed in (1, 2):
        found = take([loader(Numbered(40), packing="pad", seed=seed)], 160)
        firsts = [inputs[0] for inputs, _, _ in found.values()]
        orders += [tuple(firsts[at : at + 40]) for at in range(0, 160, 40)]
    assert len(set(orders)) == 8 and {tuple(sorted(order)) for order in orders} == {
        tuple(range(40))
    }


def test_lanes_never_repeat_each_other(sources):
    each = loader(sources["jsonl"], packing="pad", lanes=96, batch_size=96)
    places = [place for batch in itertools.islice(each, 12) for place in batch["locations"]]
    for epoch in (0, 1):
        lines = Counter(place.spans[0][:2] for place in places if place.epoch == epoch)
        assert len(lines) == len(TEXTS) and set(lines.values()) == {1}
    assert 3.5 < each.progress()["jsonl"]["epochs"] < 5


@settings(max_examples=40)
@given(
    st.lists(st.integers(0, 10**6) | st.integers(1, 5), min_size=1, max_size=60),
    st.integers(0, 10**9),
)
def test_totals_stay_within_two_rows_of_their_share(weights, window):
    weights = {f"{n:02}": weight for n, weight in enumerate([1, *weights])}
    mix, start = Mix(weights), window * WINDOW
    before, after = mix.counts(start), mix.counts(start + WINDOW)
    assert all(abs(before[n] - start * w / sum(weights.values())) < 2 for n, w in weights.items())
    which, numbers = mix.draw(np.arange(start, start + WINDOW))
    for index, name in enumerate(mix.names):
        assert numbers[which == index].tolist() == list(range(before[name], after[name]))


def test_extreme_weights_are_exact_and_the_small_source_starts_again():
    both = {"small": Numbered(2), "large": Numbered(999, first=10)}
    each = loader(both, weights="0.001, 0.999", packing="pad", batch_size=64)
    firsts = [inputs[0] for inputs, _, _ in take([each], 4 * WINDOW).values()]
    small = [first for first in firsts if first < 10]
    assert sorted(small[:2]) == sorted(small[2:]) == [0, 1]
    assert each.progress()["small"]["epochs"] == 2


def test_every_rank_sees_every_source_in_proportion_to_size():
    for each in ranks(
        2, {"a": Numbered(100), "b": Numbered(300, first=100)}, packing="pad", batch_size=4
    ):
        firsts = [inputs[0] for inputs, _, _ in take([each], WINDOW).values()]
        assert 100 < sum(first < 100 for first in firsts) < 156
        assert each.progress()["a"]["share"] == 0.25


@pytest.mark.parametrize("kind", ["ours", "jsonl", "mix"])
@pytest.mark.parametrize("world", [3, 7])
def test_a_finite_pass_has_equal_steps_and_masked_filler(sources, kind, world):
    options = {"sources": sources[kind], "packing": "pad", "epochs": 1, "batch_size": 4}
    loaders, wanted = ranks(world, **options), rows(loader(**options))
    for _ in range(2):  # and it can be run again
        batches = [list(each) for each in loaders]
        assert {len(some) for some in batches} == {len(loaders[0])}
        assert {n: row for some in batches for n, row in rows(some).items()} == wanted
    assert list(wanted) == list(range(len(TEXTS) * (2 if kind == "mix" else 1)))
    filler = [b["labels"][b["sample_ids"] < 0] for some in batches for b in some]
    assert sum(map(len, filler)) > 0 and all((labels == -100).all() for labels in filler)


def test_less_data_than_ranks(sources, tmp_path):
    assert len(take(ranks(6, [[1, 2, 3]], seq_len=2), 36)) == 36
    with pytest.raises(DistPrepError, match="3 tokens, too few for one row"):
        loader([[1, 2, 3]])
    with pytest.raises(DistPrepError, match="2 records for 12 lanes"):
        loader(write_jsonl(tmp_path / "two.jsonl", ["a", "b"]))
    with pytest.raises(DistPrepError, match="gives no row"):
        next(iter(loader(write_jsonl(tmp_path / "empty.jsonl", [""] * 12), num_workers=2)))
    with pytest.raises(DistPrepError, match=r"world size 5 does not divide the 12 lanes.*lanes=60"):
        ranks(5, sources["jsonl"])
    (tmp_path / "tiny.pkl").write_bytes(pickle.dumps([[5, 6, 7]]))
    assert len(take(ranks(6, tmp_path / "tiny.pkl", shuffle=False), 36)) == 36


def in_a_spawned_worker(each, results):
    results.put((take([each], 24), "mpi4py" in sys.modules))


def test_pickled_into_a_spawned_worker(sources):
    each, context = loader(sources["mix"], packing="best-fit"), multiprocessing.get_context("spawn")
    take([each], 12)
    results = context.Queue()
    context.Process(target=in_a_spawned_worker, args=(each, results), daemon=True).start()
    assert results.get(timeout=60) == (take([each], 24), False)


def test_forked_workers_after_fastokens_has_run(sources):
    options = {"sources": sources["jsonl"], "tokenizer": PATHS["gpt2"], "lanes": 2}
    assert take([loader(**options)], 24) == take([loader(num_workers=2, **options)], 24)


class Dies(Numbered):
    def read(self, *args):
        return os._exit(3) if multiprocessing.parent_process() else super().read(*args)


def test_a_dead_worker_is_an_error_and_not_a_hang():
    with pytest.raises(DistPrepError, match="died with exit code 3"):
        next(iter(loader(Dies(99), num_workers=2)))


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({"bos": "add", "eos": "add"}, [[1, 5, 2], [1, 6, 7, 2], [1, 8, 2]]),
        ({"bos": "strip", "eos": "strip"}, [[5], [6, 7], [8]]),
        ({"eos": "add", "min_length": 3}, [[1, 5, 2], [6, 7, 2]]),
        ({"min_length": 2}, [[1, 5, 2], [6, 7], [8, 2]]),
    ],
)
def test_bos_eos_and_short_documents(options, wanted):
    source = open_source([[1, 5, 2], [6, 7], [], [8, 2], [2]], bos_id=1, eos_id=2, **options)
    assert [document.tolist() for document in source] == wanted
    stream = [token for document in wanted for token in document]
    assert [row.tokens.tolist() for row in pack(source, seq_len=1)] == list(
        map(list, itertools.pairwise(stream))
    )


@pytest.mark.parametrize("kind", ["ours", "pair", "arrow", "jsonl"])
def test_ids_come_from_the_manifest_or_the_tokenizer(sources, kind):
    options = {
        "packing": "pad",
        "seq_len": 512,
        "epochs": 1,
        "shuffle": False,
        "shift_labels": False,
    }
    assert unpadded(loader(sources[kind], bos="add", eos="add", **options)) == [
        [1, *d] for d in DOCUMENTS
    ]
    assert unpadded(loader(sources[kind], eos="strip", **options)) == [d[:-1] for d in DOCUMENTS]


def test_locate_names_the_documents_in_a_row(sources):
    each, dataset = loader(sources["mix"], batch_size=30), TokenDataset(sources["ours"])
    batch = list(itertools.islice(each, 3))[-1]
    assert {place.source for place in batch["locations"]} == {"tokens", "text"}
    for number, inputs, place in zip(
        batch["sample_ids"], batch["input_ids"], batch["locations"], strict=True
    ):
        assert each.locate(number) == place
        tokens = []
        for path, document, start, stop in place.spans:
            if place.source == "tokens":
                assert path == str(sources["ours"])
                tokens += dataset[document][start:stop].tolist()
            else:
                with open(path) as file:
                    tokens += expected([json.loads(file.readlines()[document - 1])["text"]])[0][
                        start:stop
                    ]
        assert inputs.tolist()[: len(tokens)] == tokens[:32]


def test_comma_strings_map_and_torch(sources):
    import torch

    each = Loader("pair, lit", weights="1,3", data_root=sources["root"], seq_len=8, batch_size=2)
    batch = next(iter(each.map(lambda batch: batch | {"extra": batch["input_ids"] + 1})))
    assert batch["extra"].shape == (2, 8) and batch["labels"].dtype == torch.int64
    assert list(each.progress()) == ["pair", "lit"]


def test_a_long_document_is_sliced_and_not_loaded():
    class Endless(Source):
        def __len__(self):
            return 1

        def __getitem__(self, document):
            raise AssertionError("loaded whole")

        def lengths(self):
            return [10**15]

        def read(self, document, start, stop):
            return np.arange(start, stop)

    each = loader(Endless())
    each.seek(10**12)
    inputs, labels, _ = take([each], 3)[10**12]
    assert labels == [token + 1 for token in inputs]


def test_scans_are_cached_and_pairs_need_none(sources, monkeypatch):
    pass

    monkeypatch.setattr(scans, "WORTH_KEEPING", 1)
    options = {"sources": sources["ours"], "packing": "best-fit", "min_length": 9}
    wanted = take([loader(**options)], 30)
    monkeypatch.setattr(DatasetSource, "lengths", None)
    assert take([loader(**options)], 30) == wanted
    for packing in ("concat", "pad"):
        assert len(take([loader(sources["pair"], packing=packing)], 30)) == 30


def test_one_pass_over_a_large_row_group_serves_all_lanes(tmp_path, monkeypatch):
    parquet.write_table(pyarrow.table({"text": TEXTS}), tmp_path / "one.parquet")
    passes, start = [], TableFile.from_row
    monkeypatch.setattr(TableFile, "from_row", lambda *a: passes.append(1) or start(*a))
    monkeypatch.setattr(sources_text, "CHUNK_BYTES", 1000)
    assert (
        len(take([loader(tmp_path / "one.parquet", packing="pad")], 12)) == 12 and len(passes) == 1
    )


def test_refusals(sources, tmp_path):
    encode(sources["jsonl"], tmp_path / "t5", tokenizer=T5)
    (tmp_path / "code.pkl").write_bytes(pickle.dumps([os.getcwd]))
    (tmp_path / "floats.pkl").write_bytes(pickle.dumps([[1.5]]))
    (tmp_path / "bad.jsonl").write_bytes(b'{"text": "a"}\n' * 20 + b"{\n")
    for options, words in [
        (
            {"sources": [sources["ours"], tmp_path / "t5"], "split": "all", "tokenizer": None},
            "'ours' and 't5' have different tokenizers",
        ),
        ({"sources": sources["lit"], "packing": "pad"}, "no document boundaries"),
        ({"sources": sources["pkl"], "packing": "best-fit"}, "no document boundaries"),
        ({"sources": tmp_path / "code.pkl"}, "refers to posix.getcwd"),
        ({"sources": tmp_path / "floats.pkl"}, "not a pickled list of lists of token ids"),
        ({"sources": tmp_path / "bad.jsonl"}, r'bad.jsonl:21: not JSON.*on_error="skip"'),
        ({"sources": sources["jsonl"], "tokenizer": None}, "is raw text. Pass tokenizer="),
        ({"sources": sources["arrow"], "tokenizer": None, "eos": "add"}, "needs eos_id="),
        ({"sources": [Numbered(99), Numbered(99)]}, "need names"),
        ({"sources": {"a": ["x", None]}}, "is no source"),
        ({"sources": pack(Numbered(99), seq_len=4)}, "packed for seq_len 4, not 32"),
        ({"sources": tmp_path / "nothing"}, "no such file"),
        ({"sources": tmp_path}, "A source is files of one kind"),
        ({"sources": sources["mix"], "weights": "1"}, "1 weights for the sources"),
        ({"sources": sources["mix"], "weights": "1,-1"}, "weight of 'text' is '-1'"),
        ({"sources": sources["ours"], "rank": 2, "world_size": 2}, "rank is 2"),
    ]:
        with pytest.raises(DistPrepError, match=words):
            take([loader(**options)], 24)
    assert len(take([loader(tmp_path / "bad.jsonl", on_error="skip", tokenizer=MISTRAL)], 24)) == 24


def test_a_source_can_bring_its_own_packing():
    own = loader({"a": pack(Numbered(50), "pad", seq_len=32)})
    assert take([own], 60) == take([loader({"a": Numbered(50)}, packing="pad")], 60)


def test_tasks_that_do_not_know_their_rank_are_refused(monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    with pytest.raises(DistPrepError, match="pass rank and world_size"):
        next(iter(loader(Numbered(99))))
