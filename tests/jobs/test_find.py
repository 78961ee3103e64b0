"""`find` equals a search of the decoded documents."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dist_prep import TokenDataset, encode
from dist_prep.cluster.comm import OneProcess
from dist_prep.datasets.dataset import Dataset
from dist_prep.jobs.inspect import find
from dist_prep.recipe.recorded import tokenizer_files
from tests.helpers import real_texts, refusal, tool, write
from tests.native.fuzzing import random_texts
from tests.references import PATHS
from tests.team import Alone


@pytest.mark.parametrize("name", ["gpt2", "mistral", "t5", "bert"])
def test_it_equals_a_search_of_the_texts(here, name):
    texts = [text[:400] for text in [*real_texts(30), *random_texts(0, 60)]]
    marks = {"no_eod": True} if name == "bert" else {"bos": name == "mistral"}
    encode(write("a.jsonl", texts), "web", tokenizer=PATHS[name], special_tokens="parse", **marks)
    documents, dataset = TokenDataset("web"), Dataset("web")
    decoded = list(map(documents.text, range(len(documents))))
    search, files = find._Search, tokenizer_files(dataset, None)
    assert search(dataset, files, "the")._speller, "the short cut is in use"
    joined = "".join(decoded)

    @settings(max_examples=12)
    @given(st.integers(0, 2**32))
    def check(seed):
        rng = random.Random(seed)
        start = rng.randrange(len(joined))
        text = joined[start : start + rng.choice([1, 2, 3, 7, 40])]
        found = find.run_find(OneProcess(), ["web"], text)
        forms = find._wanted(search(dataset, files, text)._decoder, text)
        assert forms[0] == text
        holding = [n for n, each in enumerate(decoded) if any(form in each for form in forms)]
        assert [each.document for each in found] == holding
        assert all(any(form in each.snippet for form in forms) for each in found)

    check()


def test_a_common_string_needs_a_limit(here, monkeypatch):
    Alone().encode(write("a.jsonl", ["one cat", "two cats", "a cat and a dog"]), "web")
    monkeypatch.setattr(find, "MOST_UNASKED", 2)
    with refusal("more than 2 documents"):
        find.run_find(OneProcess(), ["web"], "cat")
    assert len(find.run_find(OneProcess(), ["web"], "cat", limit=5)) == 3
    assert len(find.run_find(OneProcess(), ["web"], "o ")) == 1


def test_the_command(here):
    records = [{"text": f"Number {n} is unbelievable.", "id": n} for n in range(100)]
    Alone().encode(write("a.jsonl", records), "parts", keep="id", partition_by="id % 2")
    found = tool("find", "parts", "--text", "7 is unbeli", "--json", "--limit", 8, ranks=3, cwd=".")
    found = json.loads(found.stdout)
    assert [each["fields"]["id"] for each in found] == list(range(7, 80, 10))
    assert (found[0]["document"], found[0]["line"]) == (3, 8)
    shown = tool("find", "parts/0/data", "--text", "ber 42 ", cwd=".").stdout
    assert (
        shown
        == 'parts/0/data document 21 from a.jsonl:43 {"id": 42}\n  | Number 42 is unbelievable.\n'
    )
    missed = tool("find", "parts", "--text", "</s>", cwd=".", code=1)
    assert (missed.stdout, missed.stderr) == ("", "")
    assert "no dataset" in tool("find", "nothing", "--text", "a", cwd=".", code=2).stderr
