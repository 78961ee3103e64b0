"""--decontaminate."""

import gzip
import random
import re

import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from dist_prep.formats.texts import Texts
from dist_prep.recipe.references import References
from tests.helpers import MISTRAL, jsonl, refusal, texts_of, tool, write
from tests.jobs.test_near_dedup import TEMPLATE, page, skips
from tests.team import Alone

WORDS = ["the", "cat", "sat", "on", "mat", "été", "мир", "a", "b", "7", "42", "x1"]
GAPS = [" ", "  ", "\n", ", ", "-", "_", " (", "!\t", "\u2014", "\xa0"]


def naive_share(reference, record, length):
    """The share of the reference's words that match, or 0 if they tell too little."""
    wanted, words = (re.findall(r"[^\W_]+", text.lower()) for text in (reference, record))
    runs = {tuple(words[n : n + length]) for n in range(len(words) - length + 1)}
    starts = [n for n in range(len(wanted)) if tuple(wanted[n : n + length]) in runs]
    matched = {n + more for n in starts for more in range(length)}
    telling = {wanted[n] for n in matched if len(wanted[n]) > 1 and not wanted[n].isdigit()}
    return len(matched) / len(wanted) if len(telling) >= 4 else 0


@settings(max_examples=150)
@given(
    st.integers(0, 2**32), st.sampled_from([1, 3, 4, 8, 13]), st.sampled_from([0, 0.3, 0.5, 0.9])
)
def test_leaks_equal_a_naive_implementation(seed, length, overlap):
    rng = random.Random(seed)

    def spelled(words):
        cases = [str.lower, str.upper, str.title]
        return "".join(rng.choice(cases)(word) + rng.choice(GAPS) for word in words)

    def record():
        words = []
        for some in rng.choices([*items, rng.choices(WORDS, k=30)], k=rng.randrange(4)):
            words += some[
                rng.randrange(len(some) // 2 + 1) : rng.randint(len(some) // 2, len(some))
            ]
        return spelled(words)

    items = [rng.choices(WORDS, k=rng.randint(length, 30)) for _ in range(rng.randint(1, 6))]
    references, records = list(map(spelled, items)), [record() for _ in range(20)]
    wanted = {}
    for at, text in enumerate(records):
        shares = [naive_share(each, text, length) for each in references]
        if max(shares) > overlap:
            wanted[at] = shares.index(max(shares)), max(shares)
    found = References.of(Texts.of(references), length).leaks(Texts.of(records), length, overlap)
    assert {at: leak[:2] for at, leak in found.items()} == wanted


def test_benchmarks_of_any_format_split_and_depth(ranks):
    items = [page(n, 12) for n in range(5)]
    write("bench/one/test.jsonl.gz", gzip.compress(jsonl(["too short", items[0]], "question")))
    write("bench/one/train.csv", f"id,question\n1,{items[1]}\n")
    parquet.write_table(pyarrow.Table.from_pylist([{"a": {"b": [items[2]]}}]), "bench/two.parquet")
    write("bench/README.md", "# Two benchmarks")
    write("bench/LICENSE", "MIT")
    write("lines.txt", f"{items[3]}\n{items[4]}\n")
    records = [f"Before. {item.upper()}, and after." for item in [*items, items[0]]]
    summary = ranks.encode(
        write("a.jsonl", [page(9), *records]), decontaminate=["bench", "lines.txt"]
    )
    assert texts_of() == [page(9)] and summary.skipped == {"contaminated": 6}
    first = skips()[0]
    assert (first["input"], first["line"], first["words"]) == ("a.jsonl", 2, items[0])
    assert first["reference"] == {"input": "bench/one/test.jsonl.gz", "line": 2}
    files = [(each["dropped"], each["left_out"]) for each in summary.findings["references"]]
    assert files == [(2, 1), (1, 1), (1, 0), (2, 0)]
    assert summary.findings["most_matched"][0] == first["reference"] | {"dropped": 2}


def test_keys_choose_the_texts_and_the_content_is_part_of_the_job(here):
    job, source = Alone(), write("a.jsonl", [page(0), page(1), page(2)])
    write("b.jsonl", [{"question": page(0), "context": page(1)}])
    options = {"decontaminate": "b.jsonl", "decontaminate_key": "question"}
    job.encode(source, **options)
    assert texts_of() == [page(1), page(2)] and job.encode(source, **options).already_complete
    write("b.jsonl", [{"question": page(2)}])
    with refusal("what --decontaminate reads", "--overwrite"):
        job.encode(source, **options)


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        (["short", "1 2 3 4 5 6 7 8 9 10"], {}, ["b.jsonl", "no usable text"]),
        ([page(0)], {"decontaminate_key": "other"}, ["b.jsonl", "no usable text under other"]),
        ([page(0)], {"decontaminate_key": ["text", "qeustion"]}, ["qeustion", "has text"]),
        (jsonl([page(0)]) + b"{oops\n", {"on_error": "skip"}, ["b.jsonl:2", "JSON"]),
        ([page(0)], {"overlap": 1}, ["--overlap is 1"]),
    ],
)
def test_unusable_references_are_refused(here, data, options, words):
    with refusal(*words):
        Alone().encode(write("a.jsonl", ["text"]), decontaminate=write("b.jsonl", data), **options)


def test_a_leak_in_either_answer_drops_the_pair(here):
    def pair(better, worse):
        return {"prompt": [{"role": "user", "content": "Well?"}], "good": better, "bad": worse}

    write("a.jsonl", [pair(page(1), page(0)), pair(page(2), page(3)), pair(page(0), page(4))])
    fields = {"prompt": "prompt", "chosen": "good", "rejected": "bad"}
    template, references = write("a.jinja", TEMPLATE), write("b.jsonl", [page(0)])
    summary = Alone().encode("a.jsonl", chat_template=template, decontaminate=references, **fields)
    assert summary.documents == 2 and page(3) in texts_of("out/web_rejected")[0]


def test_looking_before_and_after(here):
    write("a.jsonl", [page(0), f"Quote: {page(1, 10)}"])
    write("b.jsonl", [{"question": page(1, 10)}])
    job = "encode", "a.jsonl", "-o", "web", "--tokenizer", MISTRAL, "--decontaminate", "b.jsonl"
    assert "1 in the sample for b.jsonl" in tool(*job, "--dry-run", cwd=".").stdout
    assert "most often b.jsonl:1 (1)" in tool(*job, cwd=".").stdout
    shown = tool("show", "web", "a.jsonl:2", cwd=".").stdout
    assert "| Quote: " in shown and '| {"question": ' in shown
    tool("verify", "web", "--source", cwd=".")
