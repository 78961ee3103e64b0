"""`samples_of` is the inverse of `locate`."""

import json
import random
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dist_prep import TokenDataset
from dist_prep.loader import Loader
from dist_prep.permutation import Permutation
from tests.helpers import real_texts, refusal, write
from tests.team import Alone


def check(loader, samples, epochs, path=False):
    """`samples` must reach past the end of `epochs` of each source."""
    located = defaultdict(set)
    for sample in range(samples):
        source, epoch, spans = loader.locate(sample)
        for span in spans:
            located[source, epoch, span.path if path else None, span.document].add(sample)
    assert located
    for (source, epoch, where, document), wanted in located.items():
        found = loader.samples_of(source, document, epoch, path=where)
        assert [n for n in found if n < samples] == sorted(wanted)
        assert epoch >= epochs or len(found) == len(wanted)
    return located


@settings(max_examples=10)
@given(st.integers(0, 2**32), st.sampled_from(["concat", "pad", "best-fit"]), st.booleans())
def test_inverses_in_a_mix_with_a_schedule(seed, packing, shuffle):
    rng = random.Random(seed)
    sources = {name: [[7] * rng.randint(1, 25) for _ in range(rng.randint(9, 20))] for name in "ab"}
    how = {"weights": {"a": 2, "b": 1}, "schedule": {17: {"a": 0, "b": 1}, 30: {"a": 1, "b": 1}}}
    loader = Loader(
        sources, seq_len=8, seed=seed, packing=packing, shuffle=shuffle, tensors="numpy", **how
    )
    check(loader, 220, 1)


@pytest.mark.parametrize("packing", ["concat", "pad", "best-fit"])
def test_partitions_and_documents_that_are_left_out(here, packing):
    records = [{"text": text[: 20 + 9 * n], "n": n} for n, text in enumerate(real_texts(30))]
    Alone().encode(write("a.jsonl", records), "parts", partition_by="n % 2", shard_size="1K")
    loader = Loader("parts", seq_len=16, packing=packing, epochs=2, min_length=12, tensors="numpy")
    check(loader, loader.position.stop, 2, path=True)
    assert loader.samples_of("parts", 0, path="parts/0/data") == []
    assert loader.samples_of("parts", 14, epoch=2, path="parts/0/data") == []
    with refusal("Pass path="):
        loader.samples_of("parts", 3)


def test_single_shards_number_their_documents_as_their_dataset_does(here):
    source = write("a.jsonl", [text[:200] for text in real_texts(40)])
    Alone().encode(source, "web", shard_size="1K")
    dataset = TokenDataset("web")
    shards = sorted(path.name for path in here.glob("web-*.idx"))
    Path("late.json").write_text(json.dumps(shards[-2:]))
    loader = Loader("late.json", seq_len=16, epochs=1, tensors="numpy")
    check(loader, loader.position.stop, 1)
    check(loader, loader.position.stop, 1, path=True)
    row = next(iter(loader))["input_ids"][0]
    path, document, start, stop = loader.locate(0).spans[0]
    assert Path(path).name == "web"
    assert row[: stop - start].tolist() == dataset[document][start:stop][:16].tolist()
    assert loader.samples_of("late.json", 0) == []
    with refusal("there is no document 40"):
        loader.samples_of("late.json", 40)


@pytest.mark.parametrize("size", [1, 4096, 4097, 100_003, 2**40 + 1])
def test_the_permutation_has_an_inverse(size):
    order, numbers = Permutation(size, "key"), np.arange(0, size, size // 5000 + 1)
    assert np.array_equal(order.inverse(order(numbers)), numbers)
