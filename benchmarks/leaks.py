"""--decontaminate on real benchmarks: the share of planted items found, and of innocent texts.

REFERENCES names a folder with the benchmarks as they are downloaded:

    mmlu/  cmmlu/            the test split's CSV files
    gsm8k.jsonl  mbpp.jsonl  TruthfulQA.csv
    math/train.jsonl  math/validation.jsonl  math500.jsonl
"""

import csv
import json
import os
from itertools import cycle
from pathlib import Path

from benchmarks.cleaning import skipped
from benchmarks.common import LARGE, WORK, encode, note, records
from benchmarks.large import GPT2

INSTRUCTION = "\nPlease reason step by step, and put your final answer within \\boxed{}."
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}"
    "{% if m.tool_calls %}{{ m.tool_calls | tojson }}{% endif %}</s>"
    "{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)


def jsonl(path):
    return list(map(json.loads, path.read_text().splitlines()))


def rows(*paths):
    return [
        row for path in paths for row in csv.reader(path.open(newline="", encoding="utf-8-sig"))
    ]


def saved(name, items):
    (WORK / name).write_text("".join(json.dumps(each) + "\n" for each in items))
    return WORK / name


def measure(label, items, benchmark, *flags):
    encode(saved("planted.jsonl", items), "--decontaminate", benchmark, *flags)
    note(label, f"{len(skipped()) / (len(items) - 1):.1%} of {len(items) - 1:,}")


def in_pages(label, texts, benchmark):
    pages = zip(texts, cycle(record["text"] for record in records()), strict=False)
    planted = [{"text": f"{page[:300]}\n{text}\n{page[300:600]}"} for text, page in pages]
    measure(label, [*planted, {"text": "One that stays."}], benchmark)


def in_tool_calls(label, codes, benchmark):
    def talk(code):
        call = {"function": {"name": "run", "arguments": {"code": code}}}
        answer = {"role": "assistant", "content": "", "tool_calls": [call]}
        return {"m": [{"role": "user", "content": "Run it."}, answer]}

    (template := WORK / "chat.jinja").write_text(TEMPLATE)
    talks = list(map(talk, [*codes, "pass"]))
    measure(label, talks, benchmark, "--chat", "m", "--chat-template", template)


def with_options(question, options):
    return "\n".join([question, *map("{}. {}".format, "ABCD", options)])


def edited(text):
    return " ".join("changed" if n % 10 == 9 else word for n, word in enumerate(text.split()))


def real_leaks():
    """recall and false drops on real benchmarks, which REFERENCES holds"""
    if not (given := os.environ.get("REFERENCES")):
        return note("not run", "set REFERENCES")
    folder = Path(given)
    mmlu, cmmlu = (rows(*(folder / name).glob("*.csv")) for name in ("mmlu", "cmmlu"))
    in_pages("MMLU", [with_options(r[0], r[1:5]) for r in mmlu], folder / "mmlu")
    in_pages("CMMLU", [with_options(r[1], r[2:6]) for r in cmmlu if r[0]], folder / "cmmlu")
    test = folder / "math" / "validation.jsonl"
    in_pages("MATH", [each["problem"] for each in jsonl(test)], test)
    gsm8k = folder / "gsm8k.jsonl"
    questions = [each["question"] for each in jsonl(gsm8k)]
    in_pages("GSM8K", questions, gsm8k)
    in_pages("GSM8K, every tenth word changed", list(map(edited, questions)), gsm8k)
    tasks = jsonl(mbpp := folder / "mbpp.jsonl")
    in_pages("MBPP's code", [each["code"] for each in tasks], mbpp)
    in_tool_calls("MBPP's code in tool calls", [each["code"] for each in tasks], mbpp)

    train = jsonl(folder / "math" / "train.jsonl")
    asked = [each["problem"] + INSTRUCTION for each in train]
    in_pages("innocent: MATH's training problems, one instruction", asked, folder / "math500.jsonl")
    in_pages("innocent: MATH's training problems", [each["problem"] for each in train], test)
    mbpp_test = saved("mbpp-test.jsonl", [each for each in tasks if 11 <= each["task_id"] <= 510])
    others = [f"{each['text']}\n{each['code']}" for each in tasks if each["task_id"] > 600]
    in_pages("innocent: MBPP's training items", others, mbpp_test)
    links = [row[-1] for row in rows(folder / "TruthfulQA.csv") if row[-1].startswith("http")]
    in_pages("innocent: links to TruthfulQA's sources", links, folder / "TruthfulQA.csv")
    encode(LARGE, "--decontaminate", folder, tokenizer=GPT2)
    note("records of the large corpus that all of them drop", len(skipped()))


BENCHMARKS = [real_leaks]
