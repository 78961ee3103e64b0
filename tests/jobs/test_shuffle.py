import gzip
import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from dist_prep import DistPrepError, IndexedJSONL, encode, shuffle
from dist_prep.cluster import exchange
from dist_prep.cluster.comm import OneProcess
from dist_prep.output import work_folder
from dist_prep.permutation import Permutation
from dist_prep.storage.files import File
from tests.helpers import (
    MISTRAL,
    documents,
    expected,
    jsonl,
    names,
    on_ranks,
    real_texts,
    stored,
    tool,
    write_jsonl,
)
from tests.marks import slow


def naive_shuffle(records, seed):
    order = np.argsort(Permutation(len(records), "shuffle", seed)(range(len(records))))
    return [records[n] for n in order]


def lines_of(*contents):
    lines = (line for data in contents for line in data.removeprefix(b"\xef\xbb\xbf").split(b"\n"))
    return [line + b"\n" for line in lines if line.strip()]


@pytest.fixture
def mixed(tmp_path):
    """(folder, its lines): blank lines, CRLF, bad records, no last newline, gzip, a long one."""
    texts = real_texts(6000, 300)
    contents = [
        b"\xef\xbb\xbf"
        + jsonl(texts[:3000]).replace(b"}\n", b"}\r\n \n", 40)
        + b'bad\n{"text": ""}',
        jsonl([*texts[3000:], "long " * 40_000])[:-1],
    ]
    (folder := tmp_path / "in").mkdir()
    (folder / "a.jsonl").write_bytes(contents[0])
    (folder / "b.jsonl.gz").write_bytes(gzip.compress(contents[1]))
    return folder, lines_of(*contents)


def shuffle_every_way(comm, source, folder):
    found = []
    ways = [("1G", 32, False), ("16M", 32, True), ("128K", 32, False), ("512K", 1, False)]
    for number, (memory, exchange.DIRECT_RANKS, nfs) in enumerate(ways):
        work_folder.on_nfs = lambda path, nfs=nfs: nfs
        output = folder / f"{number}.jsonl"
        shuffle(source, output, seed=5, memory=memory, comm=comm, scratch=folder / "scratch")
        options = {"shuffle": True, "seed": 5, "memory": memory, "on_error": "skip"}
        encode(source, folder / str(number), tokenizer=MISTRAL, comm=comm, **options)
        found.append((output.read_bytes(), stored(folder / str(number))))
    return found


@pytest.mark.parametrize("ranks", [slow(1), slow(2), 5])
def test_same_bytes_on_any_ranks_memory_route_and_writer(mixed, tmp_path, ranks):
    source, lines = mixed
    found = on_ranks(ranks, shuffle_every_way, source, tmp_path)[0]
    assert found == found[:1] * 4 and found[0][0] == b"".join(naive_shuffle(lines, 5))
    assert names(tmp_path / "scratch") == []
    written = (tmp_path / "3.jsonl.idx").read_bytes()
    (tmp_path / "3.jsonl.idx").unlink()
    encode(tmp_path / "3.jsonl", tmp_path / "after", tokenizer=MISTRAL, on_error="skip")
    assert (tmp_path / "3.jsonl.idx").read_bytes() == written  # as a scan builds it
    assert stored(tmp_path / "after", [".bin", ".idx"]) == stored(tmp_path / "3", [".bin", ".idx"])


@settings(max_examples=40)
@given(
    st.lists(st.lists(st.sampled_from([b"\n", b"\r\n", b" ", b"1", b"22" * 9000])).map(b"".join)),
    st.integers(),
)
def test_any_files_equal_a_naive_shuffle(tmp_path_factory, contents, seed):
    folder, contents = tmp_path_factory.mktemp("any"), [b"0", *contents]
    for number, data in enumerate(contents):
        (folder / f"{number:03}.jsonl").write_bytes(data)
    shuffle(folder, folder / "out.jsonl", seed=seed, memory="64K")
    assert (folder / "out.jsonl").read_bytes() == b"".join(naive_shuffle(lines_of(*contents), seed))


def test_count_comes_after_the_shuffle(tmp_path, out):
    order = naive_shuffle(list(range(400)), 0)
    texts = [text if n in order[:50] else 7 for n, text in enumerate(real_texts())]  # 7 is bad
    source = write_jsonl(tmp_path / "in.jsonl", texts)
    assert encode(source, out, tokenizer=MISTRAL, shuffle=True, count=50).records == 50
    assert documents(out) == expected([texts[n] for n in order[:50]])


def test_tables_shuffle_in_encode_only(tmp_path, out):
    parquet.write_table(pyarrow.table({"text": real_texts()}), source := tmp_path / "t.parquet")
    encode(source, out, tokenizer=MISTRAL, shuffle=True, count=99)
    assert documents(out) == expected(naive_shuffle(real_texts(), 0)[:99])
    with pytest.raises(DistPrepError, match="Use `encode --shuffle`"):
        shuffle(source, tmp_path / "out.jsonl")


def test_all_io_is_sequential(corpus, tmp_path, monkeypatch):
    IndexedJSONL(corpus)
    writes, write = defaultdict(list), File.write

    def record(file, offset, data):
        writes[Path(file.path).name].append((offset, end := write(file, offset, data)))
        return end

    monkeypatch.setattr(File, "write", record)
    shuffle(corpus, tmp_path / "out.jsonl", memory="256K")
    del writes["out.jsonl.idx"]  # three regions, each in order
    del writes["file"]  # two bytes, which try what the folder can do
    assert sum(name.startswith("bucket") for name in writes) > 4
    for spans in writes.values():
        assert [start for start, _ in spans] == [0, *(end for _, end in spans[:-1])]


@pytest.mark.parametrize("size", [1, 2, 33, 35, 36, 37, 50, 101])
def test_two_hops_reach_every_owner(size):
    routes = [exchange.Route(rank, size) for rank in range(size)]
    for rank, route in enumerate(routes):
        assert route.row_sources == [n for n, other in enumerate(routes) if rank in other.row]
        for owner in range(size):
            assert routes[route.row[owner % route.width]].column[owner // route.width] == owner


def test_the_command_and_its_reruns(corpus):
    output = corpus.parent / "shuffled.jsonl"  # inside the input folder
    assert "records    400" in tool("shuffle", corpus.parent, "-o", output, ranks=2).stdout
    assert list(IndexedJSONL(output)) == naive_shuffle(list(IndexedJSONL(corpus)), 0)
    assert shuffle(corpus.parent, output).already_complete
    with pytest.raises(DistPrepError, match="--overwrite"):
        shuffle(corpus.parent, output, seed=1)
    with pytest.raises(DistPrepError, match="would overwrite this input"):
        shuffle(output, output, overwrite=True, comm=OneProcess())
    Path(f"{output}.idx").write_bytes(b"theirs")
    with pytest.raises(DistPrepError, match="no record of writing it"):
        shuffle(corpus, output, overwrite=True)


@pytest.mark.parametrize("flags", [["--shuffle", "--seed", 3], ["--partitions", 3]], ids=str)
def test_megatrons_orders(tmp_path, out, flags):
    texts = [*real_texts()[:30], ""]
    source = write_jsonl(tmp_path / "in.jsonl", texts)
    command = ["megatron", "--input", source, "--output-prefix", out, "--append-eod", *flags]
    result = tool(
        *command, "--tokenizer-type", "Llama2Tokenizer", "--tokenizer-model", MISTRAL, ranks=2
    )
    wanted = texts[0::3] + texts[1::3] + texts[2::3] if len(flags) == 2 else naive_shuffle(texts, 3)
    assert documents(f"{out}_text_document") == [(expected([t]) or [[]])[0] for t in wanted]
    assert ("dist_prep's order" in result.stderr) == ("--shuffle" in flags)
    assert json.loads(Path(f"{out}_text_document.json").read_text())["counts"]["skipped"] == {}


def test_a_shuffled_copy_in_a_folder_is_data_only_without_its_source(corpus, tmp_path, out):
    shuffle(corpus, corpus.parent / "copy.jsonl")
    assert encode(corpus.parent, out, tokenizer=MISTRAL).records == 400
    write_jsonl(corpus.with_name("other.jsonl"), ["x"])
    corpus.rename(tmp_path / "away.jsonl")
    with pytest.raises(DistPrepError, match="would overwrite this input"):
        shuffle(corpus.parent, corpus.parent / "copy.jsonl", overwrite=True)
    assert shuffle(corpus.parent, tmp_path / "all.jsonl").records == 401
