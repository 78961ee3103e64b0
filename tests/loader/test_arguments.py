"""What a loader makes of its arguments before it reads anything."""

import pytest

from dist_prep.errors import UsageError
from dist_prep.loader import Loader
from dist_prep.loader.source_names import named_sources
from tests.helpers import MISTRAL, write
from tests.loading import Numbered, loader


def test_names_hold_no_secrets(monkeypatch):
    monkeypatch.setattr("dist_prep.storage.paths.full_urls", {})
    a, b = (f"https://me:SECRET@host.invalid/{each}/web?sig=SECRET" for each in "ab")
    assert named_sources(a) == {"web": a}
    assert "SECRET" not in str(list(named_sources([a, b])))
    with pytest.raises(UsageError, match="once") as caught:
        named_sources([a, a])
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize(
    "bad", [{"pad_id": None}, {"split_at": "</s>"}, {"schedule": [5]}, {"schedule": {"5": 1, 6: 1}}]
)
def test_bad_values_are_named(bad):
    with pytest.raises(UsageError, match=next(iter(bad))):
        loader(sources={"a": Numbered(7)}, seq_len=3, **bad)


def test_max_length_holds_for_raw_text(here):
    source = write("a.jsonl", ["short one", "word " * 50] * 8)
    settings = {"tokenizer": MISTRAL, "packing": "pad", "lanes": 1, "epochs": 1, "tensors": "numpy"}
    rows = list(Loader(source, seq_len=64, batch_size=1, max_length=20, **settings))
    assert [(each["labels"] != -100).sum() for each in rows] == [2] * 8
