"""Buckets in and out, against a real S3 server."""

import bz2
import csv
import gzip
import json
import lzma
import multiprocessing
import os
import tarfile
import time
import zipfile

import pyarrow
import pytest
from backports import zstd
from pyarrow import parquet

from benchmarks.servers import Proxy, s3_environment
from dist_prep import DistPrepError, TokenDataset, encode
from dist_prep.cluster.comm import OneProcess
from dist_prep.jobs.export import run_export
from dist_prep.jobs.export.settings import ExportSettings
from dist_prep.jobs.merge import run_merge
from dist_prep.storage import store, writing
from tests.helpers import (
    MISTRAL,
    documents,
    expected,
    faulty,
    jsonl,
    on_ranks,
    one_error,
    real_texts,
    sh,
    tool,
    write_jsonl,
)
from tests.loading import loader, take
from tests.marks import seeds_for
from tests.sharding import FLAGS, SHARDED, contents, files, kill, write_inputs

MOMENTS = [
    ("output.whole_shards:ShardWriter.add", 3),
    ("storage.writing:place", 9),
    ("storage.writing:commit", 1),
    ("jobs.encode.resume.finished_shards:write_checked", 3),
    ("jobs.encode.run:discard_parts", 1),
    ("storage.writing:put", 2),
    ("storage.writing:delete", 2),
]
CASES = {"plain": {}, "mixed": {"shuffle": True, "holdout": 0.1}}


def encode_cases(comm, source, folder):
    for name, options in CASES.items():
        encode(source, f"{folder}/{name}/web", comm=comm, **SHARDED, **options)


def test_bucket_to_bucket_gives_the_local_bytes(bucket, source, tmp_path):
    url = bucket.upload(source)
    encode_cases(None, source, tmp_path)
    on_ranks(3, encode_cases, url, bucket / "3", timeout=90)
    for name in CASES:
        assert files(bucket / f"3/{name}") == files(tmp_path / name)
    assert encode(url, bucket / "3/plain/web", **SHARDED).already_complete


def encode_one(comm, source, output):
    encode(source, output, comm=comm, **SHARDED)


@pytest.mark.slow  # the mock lists slowly, also for all later tests
def test_over_a_thousand_objects(bucket, tmp_path):
    for n, text in enumerate(real_texts(1010, 300)):
        write_jsonl(tmp_path / "in" / f"{n:04}.jsonl", [text])
    url = bucket.upload(tmp_path / "in")
    encode_one(None, tmp_path / "in", tmp_path / "out" / "web")
    encode_one(None, url, bucket / "1/web")
    on_ranks(3, encode_one, url, bucket / "3/web", timeout=90)
    assert files(bucket / "1") == files(bucket / "3") == files(tmp_path / "out")


def test_every_format(bucket, tmp_path):
    texts, folder = real_texts(30), tmp_path / "in"
    plain, table = write_jsonl(folder / "a.jsonl", texts), pyarrow.table({"text": texts})
    for ending, packing in {"gz": gzip, "zst": zstd, "xz": lzma, "bz2": bz2}.items():
        (folder / f"b.jsonl.{ending}").write_bytes(packing.compress(jsonl(texts)))
    (folder / "c.jsonl").write_text(jsonl(texts).decode(), "utf-16")
    (folder / "d.json").write_text(json.dumps(table.to_pylist()))
    (folder / "e.txt").write_text(texts[0])
    for name, delimiter in (("f.csv", ","), ("f.tsv", "\t")):
        with open(folder / name, "w", newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows([("id", "text"), (1, "one"), (2, "b")])
    parquet.write_table(table, folder / "g.parquet", row_group_size=7)
    for name, new in (("h.arrow", pyarrow.ipc.new_file), ("i.arrow", pyarrow.ipc.new_stream)):
        with new(str(folder / name), table.schema) as writer:
            writer.write_table(table, max_chunksize=7)
    with tarfile.open(folder / "j.tar", "w") as tar, zipfile.ZipFile(folder / "k.zip", "w") as zip_:
        tar.add(plain, "a.jsonl")
        zip_.write(plain, "a.jsonl")
    wet = b"WARC/1.0\r\nWARC-Type: conversion\r\nContent-Length: 5\r\n\r\nhello\r\n\r\n"
    (folder / "l.warc.wet").write_bytes(wet)
    paths, url = sorted(folder.iterdir()), bucket.upload(folder)
    encode(paths, tmp_path / "local", tokenizer=MISTRAL, include="*")
    urls = [f"{url}/{path.name}" for path in paths]
    encode(urls, tmp_path / "remote", tokenizer=MISTRAL, include="*")
    assert contents(tmp_path / "remote") == contents(tmp_path / "local")
    assert len({name for _, name, _ in contents(tmp_path / "remote")}) == len(paths)


def test_globs(bucket, tmp_path):
    names = ["a.jsonl", "b.jsonl", "deep/c d+é.jsonl", "deep/er/e.jsonl"]
    for name in names:
        bucket.put(f"in/{name}", jsonl([name]))
    cases = {"": names, "*.jsonl": names[:2], "**/*.jsonl": names, "d*/*.jsonl": names[2:3]}
    for n, (pattern, found) in enumerate(cases.items()):
        encode(bucket / f"in/{pattern}", tmp_path / str(n), tokenizer=MISTRAL)
        assert documents(tmp_path / str(n)) == expected(found)


def test_an_object_that_changes_while_it_is_read(bucket):
    for new in (b"y" * 100, b"short"):
        bucket.put("a", b"x" * 100)
        file = store.open_file(bucket / "a")
        bucket.put("a", new)
        with pytest.raises(DistPrepError, match="changed while"):
            file.read(50, 10)


def test_an_object_that_changes_between_resumes(bucket, source):
    command = ["encode", bucket.upload(source), "-o", bucket / "out/web", *FLAGS, "-j", 1]
    fault = {"at": "dist_prep.storage.writing:place", "after": 7, "do": "kill one 0"}
    sh(*faulty(fault, *command), code="fail", timeout=60)
    bucket.put("in/a.jsonl", (source / "a.jsonl").read_bytes().replace(b"broken", b"BROKEN", 1))
    with pytest.raises(DistPrepError, match=r"input has changed.*a\.jsonl"):
        encode(bucket / "in", bucket / "out/web", **SHARDED)


def test_each_mistake_has_its_message(bucket, s3_port, source, out, request):
    url, wrong = bucket.upload(source), {"AWS_SECRET_ACCESS_KEY": "not-the-key"}
    if os.environ.get("S3_SERVER") != "seaweedfs":  # the mock takes any key
        guard = Proxy(s3_port, share=1, faults=["deny"]).__enter__()
        request.addfinalizer(guard.__exit__)
        wrong = s3_environment(guard.port) | wrong
    for paths, env, words in [
        ((url, out), wrong, "refuses access"),
        (("s3://absent/in", out), {}, "no such bucket"),
        ((bucket / "nothing/", out), {}, "no object"),
    ]:
        done = tool("encode", paths[0], "-o", paths[1], *FLAGS, env=env, code="fail", timeout=10)
        one_error(done, words)
        assert "not-the-key" not in done.stderr


@pytest.mark.slow
def test_through_a_proxy_that_misbehaves(bucket, proxy, source, tmp_path):
    url, counts = bucket.upload(source), proxy(share=0.05).counts
    encode_cases(None, source, tmp_path)
    encode_cases(None, url, bucket / "out")
    for name in CASES:
        assert files(bucket / f"out/{name}") == files(tmp_path / name)
    assert counts["throttle"] and counts["fail"] and counts["cut"]


@pytest.mark.parametrize("fault", ["throttle", "fail", "cut", "stall"])
def test_a_lasting_fault_is_retried_and_named(bucket, proxy, monkeypatch, fault):
    bucket.put("redirects", b"x" * 100)
    listed = store.stat(bucket / "redirects")
    monkeypatch.setattr("dist_prep.storage.requests.TRIES", 3)
    monkeypatch.setenv("DIST_PREP_TIMEOUT", "0.2")
    counts = proxy(share=1, faults=[fault]).counts
    with pytest.raises(DistPrepError, match="redirects: the request failed 3 times"):
        store.open_file(bucket / "redirects", listed).read(0, 100)
    assert counts[fault] == 3


@pytest.mark.parametrize("seed", seeds_for(MOMENTS))
def test_a_bucket_run_killed_at_a_random_moment(bucket, source, out, seed):
    url, prefix = bucket.upload(source), bucket / "out/web"
    encode(source, out, **SHARDED)
    kill(seed, ["encode", url, "-o", prefix, *FLAGS], MOMENTS)
    if store.find(prefix + ".json"):
        assert contents(prefix) == contents(out)
    encode(url, prefix, **SHARDED)
    assert files(bucket / "out") == files(out.parent)


def test_an_append(bucket, source, out):
    for names in ("", "d"):
        url = bucket.upload(write_inputs(source, names))
        encode(url, bucket / "out/web", append=True, **SHARDED)
        encode(source, out, append=True, **SHARDED)
    assert files(bucket / "out") == files(out.parent)


def test_the_second_of_two_commits_is_refused(bucket):
    writing.commit(bucket / "web.json", b"first", None, "")
    with pytest.raises(DistPrepError, match="another job"):
        writing.commit(bucket / "web.json", b"second", None, "")


def test_merge_and_export(bucket, source, tmp_path):
    parts = [str(tmp_path / "local/a"), bucket / "b/web"]
    encode(source / "a.jsonl", parts[0], tokenizer=MISTRAL, on_error="skip")
    encode(source / "b.jsonl", parts[1], **SHARDED)
    run_merge(OneProcess(), parts, local := str(tmp_path / "web"))
    run_merge(OneProcess(), parts, remote := bucket / "1/web", shard_size="64K")
    tool("merge", *parts, "-o", bucket / "3/web", "--shard-size", "64K", ranks=3, timeout=60)
    assert contents(remote) == contents(local) and files(bucket / "1") == files(bucket / "3")
    for prefix, folder in ((local, str(tmp_path / "llmc")), (remote, bucket / "llmc")):
        run_export(OneProcess(), ExportSettings(prefix, format="llmc", output=folder))
    exports = files(bucket / "llmc"), files(tmp_path / "llmc")
    for export in exports:
        del export[".dist_prep"]  # it names the job, and their datasets have other shards
    assert exports[0] == exports[1]


def test_shuffle_takes_a_bucket_as_input_only(bucket, corpus, tmp_path):
    url = bucket.upload(corpus.parent)
    tool("shuffle", url, "-o", tmp_path / "s.jsonl")
    lines = (tmp_path / "s.jsonl").read_bytes().splitlines()
    assert sorted(lines) == sorted(corpus.read_bytes().splitlines())
    one_error(tool("shuffle", url, "-o", bucket / "s.jsonl", code="fail"))


@pytest.fixture
def both(bucket, source, out):
    encode(source, out, **SHARDED)
    encode(bucket.upload(source), bucket / "out/web", **SHARDED)
    return bucket / "out/web", out


@pytest.mark.slow
def test_reading(both):
    remote, local = map(TokenDataset, both)
    assert all(remote.text(n) == local.text(n) for n in range(0, len(local), 15))
    for packing in ("concat", "best-fit"):
        remote, local = (take([loader(each, seq_len=64, packing=packing)], 64) for each in both)
        assert remote == local
    assert "450" in tool("info", both[0]).stdout
    assert "a.jsonl" in tool("show", both[0], 0).stdout
    tool("verify", both[0], "--source")


def in_a_fork(function):
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def run():
        try:
            theirs.send(function())
        except Exception as error:
            theirs.send(str(error))

    (child := context.Process(target=run)).start()
    try:
        assert ours.poll(20), "the child hangs"
        return ours.recv()
    finally:
        child.kill()
        child.join()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_reads_or_refuses_at_once(bucket, both, monkeypatch):
    opened, wanted = TokenDataset(both[0]), documents(both[1])
    assert in_a_fork(lambda: [each.tolist() for each in opened[::20]]) == wanted[::20]
    assert in_a_fork(lambda: TokenDataset(both[0])[-1].tolist()) == wanted[-1]
    started, advice = time.monotonic(), 'multiprocessing_context="spawn"'
    assert advice in in_a_fork(lambda: writing.put(bucket / "x", b""))
    assert advice in in_a_fork(lambda: store.children(bucket / "out"))
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert advice in in_a_fork(lambda: opened[0]) and time.monotonic() - started < 5


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_loader_with_workers(both):
    remote = take([loader(both[0], seq_len=64, num_workers=2)], 32)
    assert remote == take([loader(both[1], seq_len=64)], 32)
