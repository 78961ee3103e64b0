import json
import multiprocessing
import os
import struct
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dist_prep import DistPrepError, IndexedJSONL
from dist_prep.cluster.comm import OneProcess
from dist_prep.inputs import indexed_jsonl, indexing
from dist_prep.inputs.jsonl_index import GRAIN
from dist_prep.jobs.index import run_index
from tests.helpers import jsonl, names, on_ranks, real_texts, tool, write_jsonl
from tests.marks import slow

BOM = b"\xef\xbb\xbf"
AWKWARD = BOM + b'{"a":1}\r\n\n \t\r\n  {"b":"\xc3\xa9"}\n\n{}\n   \n{"c":3}'


def naive_offsets(data):
    at, offsets = 3 * data.startswith(BOM), []
    for line in data[at:].split(b"\n"):
        if line.strip(b" \t\r"):
            offsets.append(at)
        at += len(line) + 1
    return offsets


def naive_body(data):
    """The index after its header."""
    offsets = naive_offsets(data)
    marks = [
        number
        for at in range(0, len(data), GRAIN)
        for number in (sum(offset < at for offset in offsets), data.count(b"\n", 0, at))
    ]
    return struct.pack(f">{len(marks) + len(offsets)}q", *marks, *offsets)


def build_afresh(comm, groups):
    """Each group of files is one job. Returns their indexes."""
    indexing.SPILL_BYTES = 64
    found = []
    for paths in groups:
        assert run_index(comm, paths, None, None).built == len(paths)
        if comm.rank == 0:
            found += [Path(path + ".idx").read_bytes() for path in paths]
            for path in paths:
                os.unlink(path + ".idx")
    return found


@pytest.mark.parametrize("ranks", [slow(2), 3, 7])
def test_same_index_on_any_ranks_with_a_boundary_at_every_byte(tmp_path, ranks):
    # Padding either end moves each rank's boundary over every byte of the awkward text.
    pads = range(len(AWKWARD) + 1) if ranks < 7 else range(0, len(AWKWARD), 9)
    small = [AWKWARD + b" " * n for n in pads] + [b"\n" * n + AWKWARD[3:] for n in pads]
    small += [b"", b"\n", b"1", BOM, BOM + b"1", BOM + b"\n1\n"]
    large = jsonl(real_texts()).replace(b'\n{"id": 1', b'\n\n  \r\n {"id": 1')
    spaces = b"{}\n" + b" " * GRAIN + b"\n" + b" " * GRAIN + b"{}"
    contents = [[data] for data in small] + [[large, b"", AWKWARD, spaces, large[:-1], b"{}"]]
    groups = [[str(tmp_path / f"{g}-{n}") for n in range(len(c))] for g, c in enumerate(contents)]
    everything = [data for group in contents for data in group]
    for path, data in zip([path for group in groups for path in group], everything, strict=True):
        Path(path).write_bytes(data)
    found = on_ranks(ranks, build_afresh, groups)[0]
    assert [index[56:] for index in found] == [naive_body(data) for data in everything]
    assert found == build_afresh(OneProcess(), groups)
    assert len(names(tmp_path)) == len(everything)


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.text(), st.sampled_from(["\n", "\r\n", "\n\n", " \n \t\n"]))),
    st.booleans(),
    st.slices(12),
)
def test_records_equal_a_naive_read(tmp_path_factory, lines, ended, some):
    path = tmp_path_factory.mktemp("index") / "data.jsonl"
    records = [{"text": text} for text, _ in lines]
    data = "".join(json.dumps({"text": text}, ensure_ascii=False) + end for text, end in lines)
    path.write_bytes((data if ended else data.rstrip(" \t\r\n")).encode())
    indexed = IndexedJSONL(path)
    assert (len(indexed), list(indexed), indexed[some]) == (len(records), records, records[some])
    for n in range(-len(records), len(records)):
        assert indexed[n] == json.loads(indexed.read_raw(n)) == records[n]
    with pytest.raises(IndexError):
        indexed[len(records)]


def test_header_is_versioned_and_in_network_order(corpus):
    IndexedJSONL(corpus)
    head, status = Path(f"{corpus}.idx").read_bytes()[:32], corpus.stat()
    assert struct.unpack("!8sQQq", head) == (b"DPJSONIX", 1, status.st_size, status.st_mtime_ns)


def test_built_once_and_reused(corpus):
    assert "400 records in 1 file(s): 1 indexed" in tool("index", corpus, ranks=2).stdout
    assert "0 indexed, 1 up to date" in tool("index", corpus.parent).stdout


@pytest.mark.parametrize("shift", [0, -(10**9)], ids=["same mtime", "older mtime"])
def test_a_replacement_of_the_same_size_is_noticed(tmp_path, shift):
    path = write_jsonl(tmp_path / "data.jsonl", ["aaaa", "b"])
    mtime = path.stat().st_mtime_ns
    IndexedJSONL(path)
    os.utime(write_jsonl(path, ["c", "dddd"]), ns=(mtime, mtime + shift))
    assert IndexedJSONL(path)[1]["text"] == "dddd"


def test_a_change_under_an_open_reader_is_refused(corpus):
    records = IndexedJSONL(corpus)
    write_jsonl(corpus, ["other"] * 400)
    with pytest.raises(DistPrepError, match="changed while"):
        records[3]


def test_a_torn_index_is_rebuilt_and_a_newer_one_refused(corpus):
    IndexedJSONL(corpus)
    index = Path(f"{corpus}.idx")
    whole = index.read_bytes()
    index.write_bytes(whole[:-3])
    assert len(IndexedJSONL(corpus)) == 400 and index.read_bytes() == whole
    index.write_bytes(whole[:15] + b"\2" + whole[16:])
    with pytest.raises(DistPrepError, match="version 2 is newer"):
        IndexedJSONL(corpus)


def test_another_tools_index_is_left_alone(corpus):
    Path(f"{corpus}.idx").write_bytes(b"theirs")
    result = tool("index", corpus)
    assert Path(f"{corpus}.idx").read_bytes() == b"theirs"
    assert Path(result.stderr.split("kept at ")[1].strip()).exists()
    assert IndexedJSONL(corpus)[399]["id"] == 399


def test_read_only_folder_and_index_dir(corpus, tmp_path, monkeypatch):
    access = os.access  # root may write anywhere
    monkeypatch.setattr(os, "access", lambda p, mode: p != str(corpus.parent) and access(p, mode))
    assert len(IndexedJSONL(corpus)) == len(IndexedJSONL(corpus, index_dir=tmp_path / "i")) == 400
    assert names(corpus.parent) == ["corpus.jsonl"] and len(names(tmp_path / "i")) == 1


def test_a_slice_is_one_read(corpus, monkeypatch):
    records, reads, pread = IndexedJSONL(corpus), [], os.pread
    monkeypatch.setattr(os, "pread", lambda *args: reads.append(args) or pread(*args))
    assert [record["id"] for record in records[10:200]] == list(range(10, 200))
    assert len(reads) == 1


def test_short_reads_and_writes(corpus, monkeypatch):
    pread, preadv, pwrite = os.pread, os.preadv, os.pwrite
    monkeypatch.setattr(os, "pread", lambda fd, size, at: pread(fd, min(size, 99), at))
    monkeypatch.setattr(os, "preadv", lambda fd, views, at: preadv(fd, [views[0][:99]], at))
    monkeypatch.setattr(os, "pwrite", lambda fd, data, at: pwrite(fd, data[:99], at))
    monkeypatch.setattr(indexed_jsonl, "SMALL_INDEX", 0)
    assert [record["text"] for record in IndexedJSONL(corpus)] == real_texts()


def all_ids(records, results):
    results.put([records[n]["id"] for n in range(len(records))])


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_workers(corpus, monkeypatch, method):
    monkeypatch.setattr(indexed_jsonl, "SMALL_INDEX", 0)
    context, records = multiprocessing.get_context(method), IndexedJSONL(corpus)
    results = context.Queue()
    for _ in range(2):
        context.Process(target=all_ids, args=(records, results), daemon=True).start()
    assert [results.get(timeout=60) for _ in range(2)] == [list(range(400))] * 2


def read_with_mpi4py(comm, path):
    from mpi4py import MPI

    return IndexedJSONL(path, comm=MPI.COMM_WORLD)[comm.rank]["id"]


def test_collective_use(corpus):
    assert on_ranks(3, read_with_mpi4py, corpus) == [0, 1, 2]


def test_a_bad_record_is_named_by_line(tmp_path):
    (tmp_path / "data.jsonl").write_text('{"a": 1}\n\n{"a": \n')
    with pytest.raises(DistPrepError, match=r"data\.jsonl:3: not JSON"):
        IndexedJSONL(tmp_path / "data.jsonl")[1]


def test_long_integers_are_exact(tmp_path):
    (tmp_path / "data.jsonl").write_text(json.dumps({"id": 10**30 + 1}))
    assert IndexedJSONL(tmp_path / "data.jsonl")[0] == {"id": 10**30 + 1}


def test_dots_after_a_link(tmp_path):
    write_jsonl(tmp_path / "x.jsonl", ["wrong"])
    write_jsonl(tmp_path / "real" / "x.jsonl", ["right"])
    (tmp_path / "real" / "sub").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "real" / "sub")
    assert IndexedJSONL(f"{tmp_path}/link/../x.jsonl")[0]["text"] == "right"


@pytest.mark.parametrize("place", [56 + 16 + 15, 56 + 48 + 8 * 390 + 7])
def test_a_flipped_bit_is_mended(corpus, place):
    corpus.write_bytes(corpus.read_bytes().replace(b'{"id": 250,', b'{"id"? 250,'))
    IndexedJSONL(corpus)
    whole = (index := Path(f"{corpus}.idx")).read_bytes()
    index.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
    records = IndexedJSONL(corpus)
    with pytest.raises(DistPrepError, match=r"corpus\.jsonl:251: "):
        records[250]
    assert records[390]["id"] == 390 and index.read_bytes() == whole
