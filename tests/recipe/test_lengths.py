"""`--min-length` and `--max-length`, against a filter of the unfiltered dataset."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers import documents, manifest, refusal, texts_of, tool, write
from tests.team import Alone

TEXTS = [" ".join(["word"] * words) for words in (1, 2, 3, 5, 8, 13, 5, 2, 0)]


@settings(max_examples=12)
@given(
    st.integers(1, 6), st.integers(6, 16), st.sampled_from(["bos", "no_eod", "shuffle", "dedup"])
)
def test_it_keeps_the_documents_of_those_stored_lengths(here, least, most, other):
    source, options = write("a.jsonl", [*TEXTS, "a b c d", "a b c d e f"]), {other: True}
    Alone().encode(source, "all", overwrite=True, **options)
    Alone().encode(source, min_length=least, max_length=most, overwrite=True, **options)
    wanted = [ids for ids in documents("all") if least <= len(ids) <= most]
    assert documents("out/web") == wanted


def test_drops_are_counted_and_verify_agrees(ranks):
    ranks.encode(write("a.jsonl", TEXTS), min_length=3, max_length=6, shard_input="1K")
    assert manifest("out/web")["counts"]["skipped"] == {"empty": 1, "too_short": 1, "too_long": 2}
    tool("verify", "out/web", "--source", cwd=".")
    with refusal("--min-length was 3"):
        ranks.encode(write("b.jsonl", ["a b c"]), min_length=2, max_length=6, append=True)


def test_aligned_keys_go_together(ranks):
    rows = [{"en": "a", "de": "x"}, {"en": "b", "de": "x y z"}]
    ranks.encode(write("a.jsonl", rows), key=["en", "de"], align_keys=True, max_length=2)
    assert (texts_of("out/web_en"), texts_of("out/web_de")) == (["a"], ["x"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"min_length": 5, "max_length": 4}, "--min-length 5 is above --max-length 4"),
        ({"max_length": 0}, "--max-length is 0"),
        ({"min_length": 1000}, "--min-length dropped all"),
    ],
)
def test_limits_that_keep_nothing_are_refused(ranks, options, words):
    with refusal(words):
        ranks.encode(write("a.jsonl", ["a", "b"]), **options)
