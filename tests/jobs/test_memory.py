"""A job's memory does not grow with its input."""

import sys

import numpy as np
import pytest

from tests.helpers import MISTRAL, sh, write_jsonl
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
