"""Inputs that are small on disk and huge in memory, under a cap of 4 GB."""

import itertools
import shutil
from itertools import islice

import pyarrow
import pytest
from backports import zstd
from pyarrow import parquet

from dist_prep import DistPrepError, PackedDatasetBuilder, encode
from dist_prep.cluster.comm import OneProcess
from dist_prep.inputs.readers import Reading, table_file
from dist_prep.inputs.survey import list_inputs
from tests.helpers import MISTRAL, STABLE, documents, faulty, one_error, sh


def capped(*args, limit="-v 4000000", **options):
    return sh(
        "bash", "-c", f'ulimit {limit}; exec dist-prep "$@"', "-", *args, timeout=100, **options
    )


def test_a_dictionary_of_one_long_text(tmp_path):
    numbers = pyarrow.array([0] * 8 + [1] * 4000)
    texts = pyarrow.DictionaryArray.from_arrays(numbers, ["short", "a long text " * 40_000])
    parquet.write_table(
        pyarrow.table({"text": texts}), path := tmp_path / "t.parquet", store_schema=False
    )
    item = list_inputs(OneProcess(), [str(path)])[0]
    batches = Reading(("text",)).open(item).piece(0, 1, 1, int)
    assert max(batch.rows.nbytes for batch in islice(batches, 9)) < 5e6


def test_a_huge_value_in_a_table_never_becomes_a_string(tmp_path, out):
    parquet.write_table(
        pyarrow.table({"text": ["a", "x" * (99 << 20)]}), path := tmp_path / "t.parquet"
    )
    result = capped(
        "encode", path, "-o", out, "--tokenizer", MISTRAL, "--max-record-size", "9M", code=1
    )
    one_error(result, "t.parquet:2: the record is over the limit")


def test_shuffle_refuses_an_endless_line(tmp_path):
    (path := tmp_path / "a.zst").write_bytes(
        zstd.compress(b"{}\n") + zstd.compress(b"x" * (1 << 26)) * 70
    )
    one_error(
        capped("shuffle", path, "-o", tmp_path / "s.jsonl", "-j", 1, code=1),
        "a.zst:2",
        "--max-record-size",
    )


def test_a_record_of_millions_of_values_that_must_be_parsed(tmp_path, out):
    (path := tmp_path / "a.jsonl").write_bytes(
        b'{"text": "a", "n": NaN, "x": [' + b"{}," * 17_000_000 + b"{}]}"
    )
    one_error(
        capped("encode", path, "-o", out, "--tokenizer", MISTRAL, "-j", 1, code=1),
        "a.jsonl:1",
        "values",
    )


def test_a_signal_ends_a_rank_inside_a_native_call(corpus, out):
    fault = {"at": "dist_prep.jobs.encode.resume.parts:Parts.commit", "do": "native"}
    one_error(
        sh(
            *faulty(fault, "encode", corpus, "-o", out, "--tokenizer", MISTRAL), code=75, timeout=60
        ),
        "stopped",
    )


def test_merging_more_datasets_than_there_are_descriptors(tmp_path, out):
    with PackedDatasetBuilder(tmp_path / "0", vocab_size=9) as builder:
        builder.add([1, 2])
    for n, ending in itertools.product(range(1, 520), STABLE):
        shutil.copy(tmp_path / f"0{ending}", tmp_path / f"{n}{ending}")
    capped("merge", *(tmp_path / str(n) for n in range(520)), "-o", out, limit="-n 512")
    assert documents(out) == [[1, 2]] * 520


@pytest.mark.parametrize("options", [{}, {"use_dictionary": False, "data_page_version": "2.0"}])
def test_a_huge_page_is_refused_before_it_is_decoded(tmp_path, out, monkeypatch, options):
    monkeypatch.setattr(table_file, "_SAFE_PAGE", 0)
    rows = pyarrow.table({"text": ["a", "b", "c", "x" * 99_999]})
    parquet.write_table(rows, path := tmp_path / "t.parquet", row_group_size=2, **options)
    with pytest.raises(DistPrepError, match=r"t\.parquet:3: 2 value.* one page of 100,0"):
        encode(path, out, tokenizer=MISTRAL, max_record_size="9K", on_error="skip")
