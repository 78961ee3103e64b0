import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dist_prep import DistPrepError, IndexedJSONL, TokenDataset, encode
from dist_prep.cluster.comm import OneProcess
from dist_prep.columns.documents import Documents, Extent
from dist_prep.datasets.dataset import Dataset
from dist_prep.datasets.shard_files import files_for
from dist_prep.encoders.kernel import Kernel
from dist_prep.inputs import chunks, indexing
from dist_prep.storage.files import File
from tests.helpers import (
    MISTRAL,
    T5,
    documents,
    expected,
    manifest,
    names,
    on_ranks,
    one_error,
    processor,
    real_texts,
    sh,
    stored,
    tool,
    write_jsonl,
)
from tests.marks import slow

BAD = b'{"text": "one"}\n\n{"content": "x"}\n{"text": ""}\nnot json\n{"text": 7}\n{"text": "two"}'


@pytest.mark.parametrize("model", [MISTRAL, T5])
def test_the_main_job(corpus, out, model):
    result = tool("encode", corpus, "-o", out, "--tokenizer", model, ranks=2)
    wanted = expected(real_texts(), model)
    assert documents(out) == wanted
    assert names(out.parent) == ["web.bin", "web.idx", "web.json", "web.run.json", "web.src"]
    for words in ["records    400", f"{sum(map(len, wanted)):,}", "C kernel", "index ", "merge "]:
        assert words in result.stdout
    assert "adding </s>" in result.stderr


def encode_cases(comm, cases, folder):
    """Each case in both merge modes. Returns what was stored."""
    found = []
    for number, (inputs, step) in enumerate(cases):
        saved = chunks.SMALLEST, chunks.USUAL
        chunks.SMALLEST, chunks.USUAL = (step, step) if step else saved
        for mode in ("parallel", "serial"):
            prefix = folder / f"{comm.size}-{number}-{mode}"
            encode(inputs, prefix, tokenizer=MISTRAL, comm=comm, merge=mode, on_error="skip")
            found.append(stored(prefix))
            if os.path.exists(f"{prefix}.skipped.jsonl"):
                found[-1] |= stored(prefix, [".skipped.jsonl"])
        chunks.SMALLEST, chunks.USUAL = saved
    return found


@pytest.mark.parametrize("ranks", [slow(2), 3, slow(7)])
def test_same_bytes_on_any_ranks_and_merge_mode(tmp_path, corpus, ranks):
    (tmp_path / "bad.jsonl").write_bytes(b"\xef\xbb\xbf" + BAD)
    one = write_jsonl(tmp_path / "one.jsonl", ["fewer records than ranks"])
    mixed = [one, write_jsonl(tmp_path / "empty.jsonl", []), corpus, tmp_path / "bad.jsonl"]
    wanted = encode_cases(OneProcess(), [(mixed, 0), (one, 0), (mixed[3], 0)], tmp_path)
    # With one-byte chunks, there is a boundary at every byte.
    found = on_ranks(ranks, encode_cases, [(mixed, 0), (one, 0), (mixed[3], 1)], tmp_path)[0]
    assert found == wanted and wanted[::2] == wanted[1::2]


@pytest.mark.parametrize("dtype", ["uint16", "int32"])
@pytest.mark.filterwarnings("ignore")
def test_megatron_reads_it_and_would_write_the_same(corpus, out, dtype):
    import torch
    from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder

    tool("encode", corpus, "-o", out, "--tokenizer", MISTRAL, "--dtype", dtype, "-j", 2)
    wanted, theirs = expected(real_texts()), IndexedDataset(str(out))
    assert [theirs[n].tolist() for n in range(len(theirs))] == wanted
    builder = IndexedDatasetBuilder(f"{out}2.bin", getattr(np, dtype))
    for ids in wanted:
        builder.add_document(torch.tensor(ids), [len(ids)])
    builder.finalize(f"{out}2.idx")
    assert stored(out, [".bin", ".idx"]) == stored(f"{out}2", [".bin", ".idx"])
    assert documents(f"{out}2") == wanted  # a pair with no manifest


@settings(max_examples=12)
@given(st.lists(st.lists(st.text(), max_size=8), min_size=1, max_size=4), st.integers(1, 30))
def test_any_files_and_count_equal_a_naive_loop(tmp_path_factory, files, count):
    folder, files = tmp_path_factory.mktemp("any"), [["first"], *files]
    paths = [write_jsonl(folder / f"{n}.jsonl", texts) for n, texts in enumerate(files)]
    summary = encode(paths, folder / "out", tokenizer=MISTRAL, count=count)
    taken = [(n, line, text) for n, t in enumerate(files) for line, text in enumerate(t, 1)][:count]
    assert documents(folder / "out") == expected([text for *_, text in taken])
    assert summary.records == len(taken) == summary.documents + sum(summary.skipped.values())
    origins = Dataset(folder / "out").origins().read(0, summary.documents)
    assert origins.tolist() == [(n, line) for n, line, text in taken if text]


@pytest.mark.parametrize(
    ("options", "before", "after"),
    [({"bos": True}, [1], [2]), ({"no_eod": True}, [], []), ({"eod_token": "<unk>"}, [], [0])],
)
def test_bos_and_eod(tmp_path, out, options, before, after):
    path = write_jsonl(tmp_path / "in.jsonl", ["a </s> b", "", "<s>"])
    encode(path, out, tokenizer=MISTRAL, **options)
    assert documents(out) == [before + processor().encode(t) + after for t in ["a </s> b", "<s>"]]


def test_parsing_special_tokens(tmp_path, out):
    path, plain = write_jsonl(tmp_path / "in.jsonl", ["a</s>b", "<s></s>", "c"]), processor().encode
    encode(path, out, tokenizer=MISTRAL, special_tokens="parse", no_eod=True)
    assert documents(out) == [[*plain("a"), 2, *plain("b")], [1, 2], plain("c")]


def test_dotted_keys(tmp_path, out):
    (tmp_path / "in.jsonl").write_text('{"a": {"b": "nested"}}\n{"a.b": "flat"}\n{"a": null}\n')
    assert encode(tmp_path / "in.jsonl", out, tokenizer=MISTRAL, key="a.b").skipped == {"empty": 1}
    assert documents(out) == expected(["nested", "flat"])


def test_engine_scratch_and_location_leave_no_trace(tmp_path, corpus, out):
    encode(corpus, out, tokenizer=MISTRAL)
    copy = write_jsonl(tmp_path / "elsewhere" / corpus.name, real_texts())
    other = encode(copy, f"{out}2", tokenizer=MISTRAL, engine="reference", scratch=tmp_path / "s")
    assert stored(out) == stored(f"{out}2") and other.engine.startswith("sentencepiece")
    assert names(tmp_path / "s") == []


def test_a_second_run_scans_nothing(corpus, out, monkeypatch):
    encode(corpus, out, tokenizer=MISTRAL)
    monkeypatch.delattr(indexing, "_Scan")
    assert encode(corpus, f"{out}2", tokenizer=MISTRAL).documents == 400


def test_a_bad_record_stops_the_job_and_skip_lists_it(tmp_path, out):
    (tmp_path / "bad.jsonl").write_bytes(BAD)
    command = ["encode", tmp_path / "bad.jsonl", "-o", out, "--tokenizer", MISTRAL]
    message = 'bad.jsonl:3: no key "text" (found "content"). Pass --key content, or pass --on-error'
    one_error(tool(*command, ranks=2, code=1), message)
    assert names(out.parent) == ["web.work"]
    assert "web.skipped.jsonl" in tool(*command, "--on-error", "skip", ranks=2).stdout
    assert documents(out) == expected(["one", "two"])
    skipped = {"empty": 1, "invalid_json": 1, "missing_key": 1, "not_text": 1}
    assert manifest(out)["counts"]["skipped"] == skipped
    listed = map(json.loads, Path(f"{out}.skipped.jsonl").read_text().splitlines())
    assert [(entry["input"], entry["line"]) for entry in listed] == [
        ("bad.jsonl", n) for n in (3, 5, 6)
    ]
    encode(tmp_path / "bad.jsonl", out, tokenizer=MISTRAL, count=1, overwrite=True)
    assert "web.skipped.jsonl" not in names(out.parent)


def test_lines_are_right_deep_in_a_file_with_blank_lines(corpus, out):
    corpus.write_bytes(corpus.read_bytes().replace(b"\n", b"\n\r\n") + b"{")
    with pytest.raises(DistPrepError, match=r"corpus\.jsonl:801: not JSON"):
        encode(corpus, out, tokenizer=MISTRAL)


def test_existing_output_needs_overwrite(corpus, out):
    encode(corpus, out, tokenizer=MISTRAL, count=5)
    with pytest.raises(DistPrepError, match="--overwrite"):
        encode(corpus, out, tokenizer=MISTRAL)
    assert len(TokenDataset(out)) == 5
    encode(corpus, out, tokenizer=MISTRAL, overwrite=True)
    assert len(TokenDataset(out)) == 400


def test_inputs_are_never_overwritten_or_read_twice(tmp_path, corpus, out):
    data = write_jsonl(tmp_path / "data.json", ["text"])
    for source, prefix in [(corpus, corpus), (data, tmp_path / "data")]:
        with pytest.raises(DistPrepError, match="would overwrite this input or its index"):
            encode(source, prefix, tokenizer=MISTRAL, overwrite=True)
    (tmp_path / "link.jsonl").symlink_to(corpus)
    with pytest.raises(DistPrepError, match="named twice"):
        encode([corpus, tmp_path / "link.jsonl"], out, tokenizer=MISTRAL)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--eod-token", "<nope>"], "has no token '<nope>'"),
        (["--no-eod", "--eod-token", "</s>"], "contradict"),
        (["--max-record-size", "lots"], "such as 64M"),
        (["-j", "3"], "-j 3 contradicts"),
    ],
)
def test_wrong_usage_exits_2(corpus, out, flags, words):
    one_error(
        tool("encode", corpus, "-o", out, "--tokenizer", MISTRAL, *flags, ranks=2, code=2), words
    )


def break_kernel(monkeypatch, trigger):
    call = Kernel.__call__

    def wrong(self, texts):
        tokens, lengths = call(self, texts)
        return tokens ^ any(trigger in text for text in texts), lengths

    monkeypatch.setattr(Kernel, "__call__", wrong)


def test_an_engine_that_fails_a_probe_is_not_used(corpus, out, monkeypatch):
    break_kernel(monkeypatch, "\t")
    assert encode(corpus, out, tokenizer=MISTRAL).engine.startswith("sentencepiece")
    assert documents(out) == expected(real_texts())


def test_an_engine_that_fails_on_real_text_stops_the_job(corpus, out, monkeypatch):
    break_kernel(monkeypatch, "self")
    with pytest.raises(DistPrepError, match=r"corpus\.jsonl:\d+: C kernel and .* different ids"):
        encode(corpus, out, tokenizer=MISTRAL)


def test_offsets_past_4_gib(tmp_path):
    prefix, dtype, size = str(tmp_path / "big"), np.dtype("<i4"), Extent(4, 4, 3 * (2**31 - 1) + 2)
    lengths = np.array([2**31 - 1] * 3 + [2], "<i4")
    batch = Documents(
        {"sequences": np.ones(4, int), "lengths": lengths, "tokens": np.zeros(0, dtype)}
    )
    for kind in files_for():
        with File(kind.path(prefix), "create") as file:
            file.resize(kind.size(size, dtype))  # a sparse file
            for offset, data in [
                (0, kind.header(size, dtype)),
                *kind.pieces(size, batch["tokens"].dtype, Extent(), batch),
            ]:
                file.write(offset, data)
    File(prefix + ".bin", "write").write(4 * (size.tokens - 2), np.array([5, 6], dtype))
    assert TokenDataset(prefix)[3].tolist() == [5, 6]


def test_token_dataset(corpus, out):
    encode(corpus, out, tokenizer=MISTRAL)
    dataset, wanted = pickle.loads(pickle.dumps(TokenDataset(f"{out}.bin"))), expected(real_texts())
    assert [ids.tolist() for ids in [dataset[-1], *dataset[2:4]]] == [wanted[-1], *wanted[2:4]]
    assert (dataset.dtype, dataset.num_tokens) == (np.uint16, sum(map(len, wanted)))
    with pytest.raises(IndexError):
        dataset[400]
    os.truncate(f"{out}.bin", 100)
    with pytest.raises(DistPrepError, match=r"web\.bin: damaged"):
        TokenDataset(out)


@pytest.mark.parametrize("options", [{}, {"shuffle": True, "count": 399}, {"count": 399}], ids=str)
@pytest.mark.parametrize("place", [7, 15, 8, 23, 31])
def test_a_damaged_index_changes_nothing_and_blocks_nothing(corpus, out, options, place):
    encode(corpus, out, tokenizer=MISTRAL, **options)
    IndexedJSONL(corpus)
    with File(f"{corpus}.idx", "write") as index:
        index.write(56 + 16 + place, bytes([index.read(56 + 16 + place, 1)[0] ^ 4]))
    encode(corpus, f"{out}2", tokenizer=MISTRAL, **options)
    assert stored(out) == stored(f"{out}2")


def test_local_ranks_leave_a_shell_loops_input_alone(corpus):
    script = f"printf 'a\\nb\\n' | while read x; do dist-prep index {corpus} -j 2; done"
    result = sh("bash", "-c", script, env={"SLURM_STEP_NUM_TASKS": "1"})
    assert result.stdout.count("400 records") == 2
