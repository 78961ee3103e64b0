"""The merge that begins while chunks are still being encoded."""

import os
from pathlib import Path

import pytest

from dist_prep.output import shared_files
from tests.helpers import MISTRAL, ROOT, everything, faulty, real_texts, sh, tool, write
from tests.team import Alone

OPTIONS = {"key": ["text", "title"], "holdout": 0.2, "keep": "n"}


@pytest.fixture
def inputs(here):
    """So many files that each rank has several chunks in the second wave."""
    rows = [{"text": text, "title": text[:30], "n": n} for n, text in enumerate(real_texts())]
    for start in range(0, len(rows), 8):
        write(f"in/{start:03}.jsonl", rows[start : start + 8])
    return "in"


def test_the_bytes_are_those_of_a_merge_that_waits(inputs, ranks):
    ranks.encode(inputs, "early/web", **OPTIONS)
    Alone().encode(inputs, "late/web", merge="serial", **OPTIONS)
    assert everything(Path("early")) == everything(Path("late"))


def test_a_kill_in_the_second_wave_keeps_the_first(inputs):
    job = ["encode", inputs, "-o", "killed/web", "--tokenizer", MISTRAL]
    fault = {"at": "dist_prep.cluster.shared:SharedWriter.write_own", "do": "kill all 0"}
    sh(*faulty(fault, *job, ranks=2), code="fail", cwd=".", env={"PYTHONPATH": str(ROOT)})
    assert not Path("killed/web.bin").exists()
    assert int(tool(*job, cwd=".").stderr.split("resuming: kept ")[1].split()[0]) > 25
    Alone().encode(inputs, "late/web", merge="serial")
    assert everything(Path("killed")) == everything(Path("late"))


def test_a_head_start_is_given_up_if_the_dataset_needs_shards(inputs, monkeypatch):
    monkeypatch.setattr(shared_files, "MOST_SEQUENCES", 350)
    Alone().encode(inputs, "early/web")
    Alone().encode(inputs, "late/web", merge="serial")
    assert everything(Path("early")) == everything(Path("late"))
    assert len(list(Path("early").glob("*.bin"))) == 2


@pytest.mark.parametrize(
    "expression",
    [
        "n % 7",
        "'early' if n < 50 else 'late' if n > 380 else 'between'",
        "'EN' if n < 380 else 'en'",  # the late value takes the folder's name from the early one
        "3 if n < 380 else '3'",
    ],
)
def test_partitions_have_the_bytes_of_a_merge_that_waits(inputs, ranks, expression):
    ranks.encode(inputs, "early", partition_by=expression, **OPTIONS)
    Alone().encode(inputs, "late", partition_by=expression, merge="serial", **OPTIONS)
    assert everything(Path("early")) == everything(Path("late"))
    assert sorted(os.listdir("early")) == sorted(os.listdir("late"))
