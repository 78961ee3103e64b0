"""Shards with one writer, appends and buckets."""

import os
import shutil
import threading
import time
from contextlib import suppress
from pathlib import Path

import dist_prep
from benchmarks.common import CORPUS, MISTRAL, ROUNDS, WORK, compare, in_turn, note, tool
from benchmarks.loading import SEQ_LEN, timed
from benchmarks.servers import BUCKET, Proxy, bucket_at, s3_environment, seaweedfs
from dist_prep.loader import Loader

COPIES = int(os.environ.get("COPIES", 10))  # of the corpus, under an append


def _encode(source, output, *flags):
    return tool("encode", source, "-o", output, "--tokenizer", MISTRAL, *flags)


def _moved():
    lines = Path("/proc/self/io").read_text().splitlines()
    return [int(line.split()[1]) for line in lines[:2]]


def _size(folder):
    total = 0
    for path in folder.rglob("*"):
        with suppress(OSError):
            total += path.stat().st_blocks * 512
    return total


def _passes(name, **options):
    folder, sizes, done = WORK / name, [0], threading.Event()

    def watch():
        while not done.wait(0.02):
            with suppress(OSError):
                sizes.append(_size(folder))

    (watcher := threading.Thread(target=watch)).start()
    before = _moved()
    dist_prep.encode(CORPUS, folder / "web", tokenizer=MISTRAL, index_dir=WORK / "index", **options)
    read, written = (b - a for a, b in zip(before, _moved(), strict=True))
    done.set()
    watcher.join()
    size = _size(folder)
    note(
        f"{name}: {size / 1e6:.0f} MB from {CORPUS.stat().st_size / 1e6:.0f} MB",
        f"read {read / 1e6:.0f} MB, wrote {written / 1e6:.0f} MB, "
        f"peak disk {max(*sizes, size) / size:.2f}x the output",
    )


def _rows_a_second(prefix, rows):
    batches = iter(Loader(str(prefix), seq_len=SEQ_LEN, batch_size=8, tensors="numpy"))
    timed(batches, rows // 32)
    return f"{rows / timed(batches, rows // 8):,.0f} rows/s"


def _append():
    (folder := WORK / "in").mkdir()
    for n in range(COPIES):
        shutil.copy(CORPUS, folder / f"{n}.jsonl")
    first = _encode(folder, WORK / "grown" / "web", "--shard-input", "64M")
    with CORPUS.open("rb") as file:
        lines = file.readlines(CORPUS.stat().st_size * COPIES // 100)
    (folder / "new.jsonl").write_bytes(b"".join(lines))
    more = _encode(folder, WORK / "grown" / "web", "--shard-input", "64M", "--append")
    note(
        f"append 1% to {COPIES} copies of the corpus",
        f"{more.seconds / first.seconds:.1%}: {more.seconds:.2f} s after {first.seconds:.2f} s",
    )


def _bucket():
    (WORK / "s3").mkdir()
    with seaweedfs(WORK / "s3") as port, Proxy(port) as proxy:
        time.sleep(20)  # a server that has just started fails a large upload
        bucket_at(port).put("corpus.jsonl", CORPUS)
        os.environ.update(s3_environment(proxy.port))
        source, output = f"s3://{BUCKET}/corpus.jsonl", f"s3://{BUCKET}/out/web"

        def delayed(delay):
            proxy.delay = delay
            return _encode(source, WORK / "web", "--shard-input", "32M", "--overwrite")

        results = in_turn(ROUNDS, slow=lambda: delayed(0.03), fast=lambda: delayed(0))
        size = CORPUS.stat().st_size
        compare("encode from a bucket: 30 ms a request against 0", *results.values(), size)
        proxy.counts.clear()
        _encode(source, output, "--shard-input", "32M")
        figures = proxy.counts["down"] / 1e6, proxy.counts["up"] / 1e6, proxy.counts["requests"]
        note("bucket to bucket", "{:.0f} MB down, {:.0f} MB up, {} requests".format(*figures))
        proxy.delay = 0.03
        note("loader from a bucket at 30 ms", _rows_a_second(output, 3200))


def storage():
    """passes over the data, appends, many shards, and SeaweedFS on this machine"""
    _passes("merge")
    _passes("shard-input", shard_input="32M")
    _encode(
        CORPUS,
        WORK / "many" / "web",
        "--shard-size",
        (WORK / "merge/web.bin").stat().st_size // 900,
    )
    for name in ("merge", "many"):
        count = len(list((WORK / name).glob("*.bin")))
        note(f"loader, {count} local shard(s)", _rows_a_second(WORK / name / "web", 16_000))
    _bucket()
    _append()


BENCHMARKS = [storage]
