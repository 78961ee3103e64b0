"""--decontaminate."""

import gzip
import json

import pyarrow
import pytest
from pyarrow import parquet

from tests.helpers import MISTRAL, jsonl, refusal, texts_of, tool, write
from tests.jobs.test_near_dedup import TEMPLATE, page, skips
from tests.team import Alone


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
    files = [(each["dropped"], each["never_match"]) for each in summary.findings["references"]]
    assert sorted(files) == [(1, 0), (1, 0), (2, 0), (2, 1)]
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
    assert summary.documents == 1 and page(3) in texts_of("out/web_rejected")[0]


def test_looking_before_and_after(here):
    write("a.jsonl", [page(0), f"Quote: {page(1, 10)}"])
    write("b.jsonl", [{"question": page(1, 10)}])
    job = "encode", "a.jsonl", "-o", "web", "--tokenizer", MISTRAL, "--decontaminate", "b.jsonl"
    assert "1 in the sample for b.jsonl" in tool(*job, "--dry-run", cwd=".").stdout
    assert "most often b.jsonl:1 (1)" in tool(*job, cwd=".").stdout
    shown = tool("show", "web", "a.jsonl:2", cwd=".").stdout
    assert "| Quote: " in shown and '| {"question": ' in shown
    tool("verify", "web", "--source", cwd=".")


QUESTIONS = [page(n, 9) for n in range(3)]
NESTED = {"version": 1, "data": [{"qas": [{"question": each} for each in QUESTIONS]}]}
ROWS = "".join(f"{each},yes,no,A\n" for each in QUESTIONS)


@pytest.mark.parametrize(
    ("files", "options"),
    [
        ({"test.csv": ROWS}, {}),
        ({"test.csv": f"A benchmark\nquestion,a,b,key\n{ROWS}"}, {"decontaminate_key": "question"}),
        ({f"{n}.json": json.dumps({"problem": q}, indent=2) for n, q in enumerate(QUESTIONS)}, {}),
        ({"all.json": json.dumps(NESTED, indent=1)}, {}),
        ({"all.json": json.dumps(NESTED)}, {"decontaminate_key": "data.qas.question"}),
        ({"test.questions": "\n".join(QUESTIONS), "run.py": "import os"}, {}),
    ],
)
def test_benchmarks_as_they_are_downloaded(here, files, options):
    for name, text in files.items():
        write(f"bench/{name}", text)
    source = write("a.jsonl", [page(9), *QUESTIONS])
    summary = Alone().encode(source, decontaminate="bench", **options)
    assert texts_of() == [page(9)] and len(summary.findings["references"]) == 1
    assert len({json.dumps(each["reference"]) for each in skips()}) == 3


def test_a_file_that_cannot_be_read_stops_the_job(here):
    write("bench/a.jsonl", QUESTIONS)
    write("bench/b.pkl", b"\x80\x04\x95\0\0")
    with refusal("b.pkl", "cannot read it"):
        Alone().encode(write("a.jsonl", ["text"]), decontaminate="bench")


def test_code_in_a_tool_call_is_searched_as_it_was_written(here):
    code = "\n".join(f"\tvalue{n} = other{n}" for n in range(9))
    call = {"function": {"name": "run", "arguments": json.dumps({"code": code})}}
    answers = [{"content": "", "tool_calls": [call]}, {"content": "No."}]
    asked = {"role": "user", "content": "Go on."}
    write("a.jsonl", [{"m": [asked, {"role": "assistant", **each}]} for each in answers])
    template = write("a.jinja", TEMPLATE.replace("</s>", "{{ m.tool_calls or '' }}</s>"))
    references = write("b.jsonl", [code])
    Alone().encode("a.jsonl", chat="m", chat_template=template, decontaminate=references)
    assert [each["line"] for each in skips()] == [1]


SHORT = {
    "question": "Which planet is largest?",
    "choices": ["Mars", "Venus", "Jupiter", page(7, 9)],
}


@pytest.mark.parametrize(
    "item",
    [
        {"id": "Mercury_71", **SHORT},
        {"input": SHORT["question"], "target_scores": dict.fromkeys(SHORT["choices"], 0)},
    ],
)
def test_a_short_question_leaks_with_its_options_and_an_option_alone_does_not(here, item):
    source = write("a.jsonl", [page(7, 9), " ".join([SHORT["question"], *SHORT["choices"]])])
    Alone().encode(source, decontaminate=write("bench/citation_intent.jsonl", [item]).parent)
    assert texts_of() == [page(7, 9)]


def test_a_folder_for_each_item_is_one_benchmark(here):
    for n in range(8):
        write(f"bench/{n}/problem.json", json.dumps({"problem": f"{page(n, 9)} {page(99, 30)}"}))
    Alone().encode(write("a.jsonl", [page(99, 30), page(3, 9)]), decontaminate="bench")
    assert texts_of() == [page(99, 30)]
