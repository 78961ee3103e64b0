"""A job's memory does not grow with its input."""

import gc
import gzip
import io
import json
import sys
import zipfile
from collections import Counter

import numpy as np
import pyarrow
import pytest
from pyarrow import parquet

from dist_prep.cluster.comm import OneProcess
from dist_prep.inputs.readers import Reading
from dist_prep.inputs.survey import list_inputs
from tests.helpers import MISTRAL, jsonl, sh, write, write_jsonl
from tests.marks import slow

JOB = """
import sys
from dist_prep import encode
from dist_prep.inputs import chunks
chunks.LARGE = 1 << 19  # so that both sizes have chunks of the largest kind
encode(*sys.argv[1:3], tokenizer=sys.argv[3], memory="4M", **dict.fromkeys(sys.argv[4:], True))
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""
MB = 1 << 20


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """Two sizes of text, 16 MB and 96 MB, in which no record repeats."""
    folder = tmp_path_factory.mktemp("sizes")
    words = np.array([f"w{n}" for n in range(1000)])
    bodies = [" ".join(row) for row in np.random.default_rng(0).choice(words, (512, 200))]
    texts = [f"{n} {bodies[n % 512]}" for n in range(96_000)]
    return write_jsonl(folder / "s.jsonl", texts[:16_000]), write_jsonl(folder / "l.jsonl", texts)


@pytest.mark.parametrize("options", [slow([]), ["shuffle", "dedup"]])
def test_peak_memory_at_two_sizes(inputs, tmp_path, options):
    small, large = (
        1024
        * int(sh(sys.executable, "-c", JOB, path, tmp_path / path.stem, MISTRAL, *options).stdout)
        for path in inputs
    )
    assert large - small < 24 * MB  # the added text is 80 MB, and its tokens are 128 MB


def as_parquet(texts):
    parquet.write_table(pyarrow.table({"text": texts}), file := io.BytesIO())
    return file.getvalue()


def as_zip(texts):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("a.parquet", as_parquet(texts))
    return file.getvalue()


FORMATS = {
    "a.jsonl": jsonl,
    "a.jsonl.gz": lambda texts: gzip.compress(jsonl(texts)),
    "a.json": lambda texts: json.dumps([{"text": text} for text in texts]).encode(),
    "a.csv": lambda texts: "\n".join(["text,n", *(f"{text},1" for text in texts)]).encode(),
    "a.parquet": as_parquet,
    "a.zip": as_zip,
}


def our_objects():
    kinds = map(type, gc.get_objects())
    return Counter(kind for kind in kinds if str(kind.__module__).startswith("dist_prep"))


@pytest.mark.parametrize("name", FORMATS)
def test_a_reader_that_is_dropped_midway_is_freed_without_the_collector(here, name):
    """Otherwise memory grows by a batch for each file, until the next full collection."""
    write(name, FORMATS[name]([f"text number {n}" for n in range(200_000)]))
    reading = Reading(("text",), batch_bytes=1 << 16)
    (item,) = list_inputs(OneProcess(), [name], None, reading=reading)
    gc.collect()
    gc.disable()
    try:
        assert len(next(reading.open(item).piece(0, 1, 0, lambda _: None))) < 200_000
        left = our_objects()
    finally:
        gc.enable()
    gc.collect()
    assert not left - our_objects()


MEASURED = """
import atexit
from dist_prep.cli.main import main
atexit.register(lambda: print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]))
main()
"""


def test_memory_does_not_follow_the_kept_fields(here):
    with open("a.jsonl", "w") as file:
        for n in range(38_000):
            print(json.dumps({"text": f"text {n}", "f": f"{n:05}" * 1000}), file=file)
    job = ["encode", "a.jsonl", "-o", "web", "--tokenizer", MISTRAL, "--keep", "f", "--shuffle"]
    for command in (
        [*job, "--memory", "32M"],
        ["export", "web", "--format", "hf", "-o", "hf"],
        ["info", "web", "--by", "f"],
    ):
        printed = sh(sys.executable, "-c", MEASURED, *command, "-j", 1, cwd=here).stdout
        assert 1024 * int(printed.split()[-1]) < (32 + 200) * MB, command[0]
