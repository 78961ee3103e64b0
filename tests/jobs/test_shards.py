"""`--shard-input` and standard input."""

import gzip

import pytest

from dist_prep import DistPrepError, encode
from tests.helpers import BIN, MISTRAL, faulty, manifest, on_ranks, one_error, sh, stored, tool
from tests.sharding import FLAGS, SHARDED, contents, files, kept, write_inputs

CASES = {
    "plain": {},
    "shuffle": {"shuffle": True, "seed": 3},
    "holdout": {"holdout": 0.1},
    "both": {"shuffle": True, "holdout": 0.1},
    "count": {"count": 200},
}


@pytest.fixture
def source(tmp_path):
    return write_inputs(tmp_path / "in")


def encode_cases(comm, source, folder):
    for name, options in CASES.items():
        encode(source, folder / name / "web", comm=comm, **SHARDED, **options)


@pytest.mark.parametrize("options", CASES.values(), ids=CASES)
def test_the_same_documents_as_the_single_pair(source, tmp_path, options):
    pair, shards = tmp_path / "pair" / "web", tmp_path / "shards" / "web"
    encode(source, pair, tokenizer=MISTRAL, on_error="skip", **options)
    encode(source, shards, **SHARDED, **options)
    assert len(manifest(shards)["shards"]) > 1
    for split in ["", "_valid"][: 1 + ("holdout" in options)]:
        assert contents(f"{shards}{split}") == contents(f"{pair}{split}")
        assert manifest(f"{shards}{split}")["counts"] == manifest(f"{pair}{split}")["counts"]
    assert stored(shards, [".skipped.jsonl"]) == stored(pair, [".skipped.jsonl"])
    assert encode(source, shards, **SHARDED, **options).already_complete


def test_the_same_bytes_on_three_ranks(source, tmp_path):
    encode_cases(None, source, tmp_path / "1")
    on_ranks(3, encode_cases, source, tmp_path / "3", timeout=90)
    for name in CASES:
        assert files(tmp_path / "3" / name) == files(tmp_path / "1" / name)
    tool("verify", tmp_path / "3" / "plain" / "web", "--source")


def test_it_resumes_by_shard(source, out, tmp_path, caplog):
    fault = {"at": "dist_prep.output.whole_shards:ShardWriter.finish", "after": 4}
    sh(*faulty(fault | {"do": "kill one 0"}, "encode", source, "-o", out, *FLAGS), code="fail")
    with caplog.at_level("INFO", "dist_prep"):
        encode(source, out, **SHARDED)
    encode(source, tmp_path / "clean" / "web", **SHARDED)
    assert kept(caplog.text) == 4 and files(out.parent) == files(tmp_path / "clean")


def test_a_replacement_leaves_nothing_of_the_old(source, out, tmp_path):
    pair = {"tokenizer": MISTRAL, "on_error": "skip"}
    for n, options in enumerate([pair, SHARDED, SHARDED | {"bos": True}, pair]):
        encode(source, out, overwrite=True, **options)
        encode(source, tmp_path / str(n) / "web", **options)
        assert files(out.parent) == files(tmp_path / str(n))


def test_it_excludes_shard_size(source, out):
    with pytest.raises(DistPrepError, match="--shard-size"):
        encode(source, out, shard_size="1M", **SHARDED)


@pytest.mark.parametrize("ranks", [1, 2])
def test_standard_input(corpus, out, tmp_path, ranks):
    encode(corpus, tmp_path / "file", tokenizer=MISTRAL)
    (packed := tmp_path / "x.gz").write_bytes(gzip.compress(corpus.read_bytes()))
    line = f"zcat {packed} | {BIN}/dist-prep encode - -o {out} --tokenizer {MISTRAL} -j {ranks}"
    assert "cannot resume" in sh("bash", "-c", line, timeout=60).stderr
    assert stored(out, [".bin", ".idx"]) == stored(tmp_path / "file", [".bin", ".idx"])
    assert sorted(files(out.parent)) == ["web.bin", "web.idx", "web.json", "web.src"]


def test_empty_standard_input(out):
    line = f"true | {BIN}/dist-prep encode - -o {out} --tokenizer {MISTRAL}"
    one_error(sh("bash", "-c", line, code="fail", timeout=60), "standard input is empty")
