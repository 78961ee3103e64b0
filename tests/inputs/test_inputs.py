"""Inputs as users have them: other formats, folders, and the ordinary ways to save JSONL."""

import bz2
import gzip
import json
import lzma
import random
import re
import sys
import tracemalloc

import pyarrow
import pytest
from backports import zstd
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from dist_prep import DistPrepError, encode
from dist_prep.cluster.comm import OneProcess
from dist_prep.datasets.dataset import Dataset
from dist_prep.inputs import chunks
from dist_prep.inputs.indexing import ensure_indexes
from dist_prep.inputs.readers import NO_LIMIT, Reading, unpacking
from dist_prep.inputs.readers import jsonl as jsonl_reader
from dist_prep.inputs.survey import list_inputs
from tests.helpers import (
    MISTRAL,
    documents,
    expected,
    jsonl,
    manifest,
    on_ranks,
    one_error,
    real_texts,
    stored,
    tool,
    write_jsonl,
)

COMPRESS = {"gz": gzip.compress, "zst": zstd.compress, "xz": lzma.compress, "bz2": bz2.compress}
TEXTS = ["first", "sec\u2028o\u2029n\x85d é", "third"]
PLAIN = jsonl(TEXTS)


def table(texts):
    return pyarrow.table({"id": range(len(texts)), "text": texts})


def write_arrow(path, rows, new=pyarrow.ipc.new_file):
    with new(str(path), rows.schema) as writer:
        writer.write_table(rows, max_chunksize=150)


def encode_each(comm, sources, folder):
    found = []
    for number, source in enumerate(sources):
        for count in (None, 777):
            prefix = folder / f"out-{comm.size}-{number}-{count}"
            encode(source, prefix, tokenizer=MISTRAL, comm=comm, count=count)
            found.append(stored(prefix, [".bin", ".idx"]))
    return found


def test_every_format_gives_the_same_bytes(tmp_path):
    texts = real_texts(1000, 1500)
    data, cut = jsonl(texts), 123_457  # not at a line end
    sources = [write_jsonl(tmp_path / "plain.jsonl", texts)]
    for ending, compress in COMPRESS.items():  # each with two members or frames
        sources.append(tmp_path / f"data.jsonl.{ending}")
        sources[-1].write_bytes(compress(data[:cut]) + compress(data[cut:]))
    sources += [tmp_path / name for name in ("16.jsonl", "t.parquet", "f.arrow", "s.arrow")]
    sources[-4].write_text(data.decode(), "utf-16")
    parquet.write_table(table(texts), sources[-3], row_group_size=333)
    write_arrow(sources[-2], table(texts))
    write_arrow(sources[-1], table(texts), pyarrow.ipc.new_stream)
    for n, text in enumerate(texts):
        write_jsonl(tmp_path / "many" / str(n // 100) / f"{n:04}.jsonl", [text])
    mixed = [
        write_jsonl(tmp_path / "a.jsonl", texts[:300]),
        tmp_path / "b.gz",
        tmp_path / "c.parquet",
    ]
    mixed[1].write_bytes(gzip.compress(jsonl(texts[300:600])))
    parquet.write_table(table(texts[600:]), mixed[2])
    found = on_ranks(3, encode_each, [*sources, tmp_path / "many", mixed], tmp_path)[0]
    assert found == found[:2] * (len(sources) + 2)
    assert documents(tmp_path / "out-3-0-None") == expected(texts)
    assert documents(tmp_path / "out-3-0-777") == expected(texts[:777])


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from([b"\n", b"\r\n", b"  ", b"x", b"y" * 9])).map(b"".join),
    st.integers(1, 20),
    st.integers(1, 20),
    st.integers(1, 20),
    st.booleans(),
)
def test_readers_equal_a_naive_split(
    tmp_path_factory, monkeypatch, data, step, block, limit, packed
):
    monkeypatch.setattr(jsonl_reader, "BATCH_BYTES", block)
    monkeypatch.setattr(unpacking, "HEAD_BYTES", 4)
    monkeypatch.setattr(unpacking, "_READ_BYTES", block + 3)
    path = tmp_path_factory.mktemp("read") / "data"
    path.write_bytes(zstd.compress(data) if packed else data)
    catalog = list_inputs(OneProcess(), [str(path)])
    ensure_indexes(OneProcess(), catalog, None)
    readers = [Reading(("text",), limit, batch_bytes=block).open(catalog[0]) for _ in range(2)]
    found, passed = [], 0
    for n in range(6):
        span = 0
        for batch in readers[n % 2].piece(n, 6, step, int):
            raw = [None] * len(batch)
            if hasattr(batch, "raw"):
                raw = [line.split(b"\n")[0] for line in batch.raw()]
            numbers = (batch.lines - batch.start.lines + passed).tolist()
            found += zip(batch.records.tolist(), numbers, raw, strict=True)
            span = batch.end.lines - batch.start.lines
        passed += span
    lines = [(n, line) for n, line in enumerate(data.split(b"\n"), 1) if line.strip()]
    wanted = [(r, n, line if len(line) <= limit else None) for r, (n, line) in enumerate(lines)]
    assert sorted(found, key=lambda record: record[0]) == wanted


def test_all_ranks_share_one_compressed_file():
    import numpy as np

    plan, owners = chunks.cut_chunks(*np.array([[10**9], [4]]), np.array([True])), {}
    for rank in range(8):
        owners |= dict.fromkeys(plan.deal(plan.everything, rank, 8).tolist(), rank)
    shares = np.bincount(
        [owners[n] for n in range(3 * 10**9 // plan.steps[0])]
    )  # it turns out to hold 3 GB
    assert len(shares) == 8 and shares.max() < 1.05 * shares.min()


def wide_window(data):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    return compressor.compress(data) + compressor.flush()


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("crlf.jsonl", PLAIN.replace(b"\n", b"\r\n")),
        ("mixed.JSONL", PLAIN.replace(b"\n", b"\r\n", 1)),
        ("bom.json", b"\xef\xbb\xbf" + PLAIN),
        ("joined boms.ndjson", b"".join(b"\xef\xbb\xbf" + jsonl([text]) for text in TEXTS)),
        ("blank [lines].jsonl", b"\n" + PLAIN.replace(b"\n", b"\n \t\n\n")),
        ("без конца.jsonl", PLAIN[:-1]),
        ("nan.jsonl", PLAIN.replace(b": 0", b": NaN").replace(b": 1", b": -Infinity")),
        (
            "digits.jsonl",
            PLAIN.replace(b": 0", b": " + b"9" * 400).replace(b": 1", b": " + b"9" * 5000),
        ),
        ("tab.jsonl", PLAIN.replace(b": 0", b': "a\tb"')),
        ("le.jsonl", b"\xff\xfe" + PLAIN.decode().encode("utf-16-le")),
        ("be.jsonl.gz", gzip.compress(b"\xfe\xff" + PLAIN.decode().encode("utf-16-be"))),
        ("bom.jsonl.zst", zstd.compress(b"\xef\xbb\xbf" + PLAIN[:-1])),
        ("gzip.jsonl", gzip.compress(PLAIN)),
        ("plain.gz", PLAIN),
        ("part-00000", PLAIN),
        ("long.zst", "2 GiB window"),
        ("skippable.zst", b"\x50\x2a\x4d\x18\1\0\0\0x" + zstd.compress(PLAIN)),
    ],
    ids=lambda value: ascii(value) if isinstance(value, str) else "",
)
def test_ordinary_files_just_work(tmp_path, out, name, data):
    write_jsonl(tmp_path / "in" / "empty.jsonl", [])
    (tmp_path / "in" / name).write_bytes(wide_window(PLAIN) if isinstance(data, str) else data)
    assert encode(tmp_path / "in", out, tokenizer=MISTRAL).records == 3
    assert documents(out) == expected(TEXTS)


@pytest.mark.parametrize("compress", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize(
    ("data", "words"),
    [
        (json.dumps({"text": "a"}, indent=1).encode(), ": pretty-printed JSON, not JSONL. Convert"),
        (PLAIN.replace(b"\n", b"\r"), ": its lines end in CR alone"),
        (b"version https://git-lfs.github.com/spec/v1\n", ": a Git LFS pointer"),
        (PLAIN.decode().encode("utf-16-le"), ": starts with NUL bytes, so it is not UTF-8"),
        (
            '{"text": "café"}'.encode("cp1252"),
            ":1: byte 0xE9 at column 14 is not UTF-8. If the file is",
        ),
        (b'{"text": {"a": 1}}', ':1: "text" is an object'),
        (b'\n{"text": 3}', ':2: "text" is a number'),
        (b'{"text": "a", "b": ' + b"[" * 9999 + b"]" * 9999 + b"}", ":1: JSON nested past"),
        (PLAIN[:21] + bytes(30) + PLAIN[51:], ":1: a zero byte at column 22"),
        (PLAIN + b'{"text": "cut', ":4: not JSON: Unterminated string"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(tmp_path, out, compress, data, words):
    (tmp_path / "data").write_bytes(compress(data))
    with pytest.raises(DistPrepError, match=re.escape("/data" + words)):
        encode(tmp_path / "data", out, tokenizer=MISTRAL)


@pytest.mark.parametrize("data", [b"", b'{"text": ""}\n{"text": null}\n', b'{"other": "a"}'])
def test_no_usable_record(tmp_path, out, data):
    (tmp_path / "data").write_bytes(data)
    with pytest.raises(DistPrepError, match="no usable record"):
        encode(tmp_path / "data", out, tokenizer=MISTRAL, on_error="skip")


@pytest.mark.parametrize("ending", [*COMPRESS, "parquet", "arrow"])
def test_a_cut_or_damaged_file_fails_even_with_skip(tmp_path, out, ending):
    path = tmp_path / f"data.{ending}"
    if ending == "parquet":
        parquet.write_table(table(TEXTS), path)
    elif ending == "arrow":
        write_arrow(path, table(TEXTS), pyarrow.ipc.new_stream)
    else:
        path.write_bytes(COMPRESS[ending](PLAIN))
    whole = path.read_bytes()
    for data in (whole[:-1], whole[:-8], whole[:30], whole + b"damaged second frame"):
        path.write_bytes(data)
        with pytest.raises(DistPrepError, match=f"data.{ending}: this .* is cut short or damaged"):
            encode(path, out, tokenizer=MISTRAL, on_error="skip")


def test_records_past_the_count_cannot_fail_the_job(tmp_path, out):
    (tmp_path / "a.gz").write_bytes(gzip.compress(jsonl(real_texts()) + b"broken\n")[:-5])
    (tmp_path / "b.gz").write_bytes(b"\x1f\x8b")
    (tmp_path / "c.jsonl").write_bytes(b"version https://git-lfs.github.com/spec/v1")
    assert encode(tmp_path, out, tokenizer=MISTRAL, count=9).documents == 9


def test_one_bad_byte_or_surrogate_costs_one_record(tmp_path, out):
    (tmp_path / "data").write_bytes(b'{"text": "a\xff"}\n{"text": "b\\ud800"}\n' + PLAIN)
    summary = encode(tmp_path / "data", out, tokenizer=MISTRAL, on_error="skip")
    assert (summary.skipped, summary.repaired) == ({"invalid_utf8": 1}, 1)
    assert documents(out) == expected(["b\ufffd", *TEXTS])


def test_a_64_mb_record_and_the_size_limit(tmp_path, out):
    words = random.Random(0).choices([" one", " two", " three", " four"], k=1000)
    path = write_jsonl(tmp_path / "data", ["small", "".join(words * 14_200)[1:], "last"])
    assert path.stat().st_size > 64e6
    assert encode(path, out, tokenizer=MISTRAL, no_eod=True).tokens == 14_200_002
    with pytest.raises(DistPrepError, match=r"data:2: the record is over .* --max-record-size"):
        encode(path, f"{out}2", tokenizer=MISTRAL, max_record_size="32M")
    catalog = list_inputs(OneProcess(), [str(path)])
    ensure_indexes(OneProcess(), catalog, None)
    tracemalloc.start()
    assert (
        sum(map(len, Reading(("text",), 32 << 20, None).open(catalog[0]).piece(0, 1, 1, int))) == 3
    )
    assert tracemalloc.get_traced_memory()[1] < 4e6
    tracemalloc.stop()


def test_a_folders_other_files_are_not_data(tmp_path):
    write_jsonl(tmp_path / "b" / "deep" / "er.jsonl", ["third"])
    write_jsonl(tmp_path / "a.json", TEXTS[:2])
    write_jsonl(tmp_path / ".cache" / "hidden.jsonl", ["no"])
    (tmp_path / "README.md").write_text("# Data")
    (tmp_path / "list.json").write_text('["a.json"]')
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    for name, source in [("one", tmp_path), ("two", tmp_path), ("three", f"{tmp_path}/[ab]*")]:
        if name == "three":
            (tmp_path / "b" / "loop").unlink()
        encode(source, tmp_path / name, tokenizer=MISTRAL)
        assert documents(tmp_path / name) == expected(TEXTS)
    assert [each["name"] for each in manifest(tmp_path / "one")["inputs"]] == [
        "a.json",
        "b/deep/er.jsonl",
    ]


def test_meta_files(tmp_path, out):
    first = write_jsonl(tmp_path / "z.jsonl", TEXTS[:1])
    write_jsonl(tmp_path / "root" / "a.jsonl", TEXTS[1:])
    (tmp_path / "meta.json").write_text(json.dumps([str(first), "a.jsonl"], indent=1))
    with pytest.raises(DistPrepError, match=r"a\.jsonl: no such file .*--data-root"):
        encode(tmp_path / "meta.json", out, tokenizer=MISTRAL)
    encode(tmp_path / "meta.json", out, tokenizer=MISTRAL, data_root=tmp_path / "root")
    assert documents(out) == expected(TEXTS)


def test_datasets_folders(tmp_path, out):
    import datasets

    split = datasets.Dataset.from_dict({"text": TEXTS})
    datasets.DatasetDict(train=split, test=split).save_to_disk(
        tmp_path / "set", num_shards={"train": 2, "test": 1}
    )
    with pytest.raises(DistPrepError, match="holds the splits test, train"):
        encode(tmp_path / "set", out, tokenizer=MISTRAL)
    datasets.load_from_disk(tmp_path / "set" / "train").map(lambda row: {"n": 1})  # leaves a cache
    encode(tmp_path / "set" / "train", out, tokenizer=MISTRAL)
    assert documents(out) == expected(TEXTS)


def test_table_columns(tmp_path, out):
    columns = {"content": ["a", None, "c"], "meta": [{"t": "x"}, None, {"t": "z"}], "n": [1, 2, 3]}
    parquet.write_table(pyarrow.table(columns), path := tmp_path / "t.parquet")
    encode(path, out, tokenizer=MISTRAL, key=["content", "meta.t"])
    assert documents(f"{out}_content") == expected(["a", "c"])
    assert documents(f"{out}_meta.t") == expected(["x", "z"])
    assert Dataset(f"{out}_content").origins().read(0, 2)["line"].tolist() == [1, 3]
    for key, words in [("text", 'no key "text" .* Pass --key content'), ("n", '"n" is a number')]:
        with pytest.raises(DistPrepError, match=f"t.parquet:1: {words}"):
            encode(path, out, tokenizer=MISTRAL, key=key)


def test_without_pyarrow_the_install_command_is_given(tmp_path, out, monkeypatch):
    parquet.write_table(table(TEXTS), tmp_path / "t.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(DistPrepError, match="pip install pyarrow"):
        encode(tmp_path / "t.parquet", out, tokenizer=MISTRAL)


def test_an_ascii_locale(tmp_path, out):
    path = write_jsonl(tmp_path / "данные [1].jsonl", TEXTS)
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    tool("encode", path, "-o", out, "--tokenizer", MISTRAL, env=env, ranks=2)
    encode(path, f"{out}2", tokenizer=MISTRAL)
    assert stored(out) == stored(f"{out}2")
    result = tool(
        "encode", path, "-o", f"{out}3", "--tokenizer", MISTRAL, "--key", "x", env=env, code=1
    )
    one_error(result, "[1].jsonl:1")


def test_data_with_misleading_names_or_bytes(tmp_path, out):
    names = ["license.jsonl", "readme.jsonl", "social.work/x.jsonl", "state.json"]
    text = "x" * 234 + " a gustar mucho"  # "ustar " stands where a tar archive has it
    assert jsonl([text]).index(b"ustar") == 257
    for name in names:
        write_jsonl(tmp_path / "in" / name, [text])
    assert encode(tmp_path / "in", out, tokenizer=MISTRAL).documents == 4
    with pytest.raises(DistPrepError, match="would overwrite this input"):
        encode(tmp_path / "in", tmp_path / "in" / "state", tokenizer=MISTRAL, overwrite=True)


def test_backups_are_left_out_and_a_link_to_nothing_is_refused(tmp_path, out, caplog):
    for name in ("a.jsonl", "a.jsonl.bak", "a.jsonl~", "index.json"):
        write_jsonl(tmp_path / "in" / name, TEXTS)
    assert encode(tmp_path / "in", out, tokenizer=MISTRAL).records == 3
    assert "left out 2 file(s)" in caplog.text
    (tmp_path / "in" / "part2").symlink_to(tmp_path / "unmounted")
    with pytest.raises(DistPrepError, match="part2: a link to nothing"):
        encode(tmp_path / "in", out, tokenizer=MISTRAL)


def test_awkward_tables(tmp_path, out):
    views = pyarrow.table({"text": pyarrow.array(TEXTS, pyarrow.string_view())})
    write_arrow(tmp_path / "views.arrow", views)
    assert (
        encode(tmp_path / "views.arrow", out, tokenizer=MISTRAL, shuffle=True, count=2).documents
        == 2
    )
    write_arrow(tmp_path / "twice.arrow", pyarrow.table([TEXTS, TEXTS], names=["text", "text"]))
    with pytest.raises(DistPrepError, match="two columns named 'text'"):
        encode(tmp_path / "twice.arrow", f"{out}2", tokenizer=MISTRAL)
    parquet.write_table(table(["same " * 20_000] * 300), tmp_path / "repeats.parquet")
    item = list_inputs(OneProcess(), [str(tmp_path / "repeats.parquet")])[0]
    assert max(map(len, Reading(("text",), NO_LIMIT, None).open(item).piece(0, 1, 1, int))) < 12


def test_one_long_text_does_not_make_all_the_batches_of_a_table_tiny(tmp_path):
    texts = ["long " * 60_000, *real_texts(1000, 1500)]
    parquet.write_table(table(texts), tmp_path / "a.parquet")
    item = list_inputs(OneProcess(), [str(tmp_path / "a.parquet")])[0]
    batches = list(Reading(("text",), NO_LIMIT, None).open(item).piece(0, 1, 1, int))
    assert [row["text"] for batch in batches for row in batch.values()] == texts
    assert 1 < len(batches) < 6


@pytest.mark.parametrize("ending", ["gz", "zst"])
def test_a_file_that_compresses_very_well_is_still_cut_evenly(tmp_path, ending):
    data = jsonl(["the same prompt again " * 40] * 20_000)
    (tmp_path / "data").write_bytes(COMPRESS[ending](data))
    catalog = list_inputs(OneProcess(), [str(tmp_path / "data")])
    plan = chunks.chunks_of(catalog, catalog.sizes)
    assert plan.steps[0] * len(plan) > len(data) > 20 * plan.steps[0]
