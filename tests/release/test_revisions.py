"""The bytes that each set of rules gives, pinned to its revision.

If a test here fails, stored datasets no longer have the bytes that their jobs would give now. Raise
the revision in `options/revisions.py`, and add its pin. Never change the pin of a revision.
"""

import gzip
import hashlib
import json
from pathlib import Path

import pytest

from dist_prep.options import revisions
from tests.helpers import FOREIGN, refusal, write
from tests.models import LANGUAGES
from tests.release.stored_6782a44 import FIXTURE, FUNCTION, TEMPLATE
from tests.team import Alone

CHAT = {"chat_template": "chat.jinja"}
JOBS = {
    "reading": {"inputs": "formats", "include": "*", "keep": "k", "on_error": "skip"},
    "tokenizing": {"bos": True, "special_tokens": "parse"},
    "--where": {"where": 'n % 3 and meta.lang in ["en", "7"] or len(text) > 200'},
    "--map": {"map": "f.py:f"},
    "--template": {"template": "{n}: {meta.lang}\n{text}"},
    "--prompt": {"prompt": "meta.lang", "chosen": "text", "rejected": "n"},
    "chats": {"chat": "m", **CHAT},
    "nested chats": {"chat": "x.m", **CHAT},
    "--split-sentences": {"split_sentences": True},
    "--filter": {"filter": "repetition", "keep": "_stats.split.words"},
    "--score": {"score": f"l={LANGUAGES}", "keep": "l.label", "where": "l.score > 0.5"},
    "--redact": {"redact": "email,ip", "inputs": "private.jsonl", "template": "{text} e@d.org"},
    "--sample": {"sample": 0.5, "seed": 4},
    "--decontaminate": {"decontaminate": "benchmark.jsonl"},
    "lengths": {"min_length": 40, "max_length": 90},
    "--dedup": {"dedup": True},
    "--near-dedup": {"near_dedup": 0.7},
    "--dedup-by": {"dedup_by": "meta"},
    "--keep": {"keep": ["n", "meta", "meta.score"]},
    "--partition-by": {"partition_by": "meta.lang"},
    "--group-by": {"group_by": "n % 7", "group_header": "<{_group}>", "group_tokens": 200},
    "--holdout": {"holdout": 0.3},
    "datasets as inputs": {"inputs": str(FIXTURE / "fields"), "where": "n % 2", "keep": "_tokens"},
    "--shuffle": {"shuffle": True, "seed": 9},
    "budgets": {"count": 30, "max_tokens": 1000},
}
PINS = {
    ("reading", 1): "d1448bded885",
    ("tokenizing", 1): "f4d806162d3c",
    ("--where", 1): "b3c483c24f4a",
    ("--map", 1): "abe5a07be455",
    ("--template", 1): "2eb9f5377ca4",
    ("--prompt", 1): "2253ef9f79ad",
    ("chats", 1): "dcfa068fdc1f",
    ("nested chats", 2): "d06a1ada42c1",
    ("--split-sentences", 1): "d75523dccc58",
    ("--sample", 1): "3b7d333bdc7b",
    ("--decontaminate", 1): "c81a8b1dd0e6",
    ("lengths", 1): "bcbeb77da092",
    ("--dedup", 1): "bc16598c01e5",
    ("--near-dedup", 1): "c7f5b5ec1d7e",
    ("--keep", 1): "41182a48e61c",
    ("--partition-by", 1): "ea2d001b8b1b",
    ("--holdout", 1): "63000ae0e4f8",
    ("--shuffle", 1): "473b9c26c050",
    ("budgets", 1): "fe495c3a84f0",
    ("--decontaminate", 2): "07343a560b74",
    ("--dedup-by", 1): "1626416cf79f",
    ("--near-dedup", 2): "dbca20d02f81",
    ("datasets as inputs", 1): "0d537a1ba33b",
    ("--filter", 1): "aae2f94db747",
    ("--score", 1): "246cf73930d1",
    ("--redact", 1): "3b0d3ad11976",
    ("--group-by", 1): "bcbb52fd96cf",
    ("--score", 2): "246cf73930d1",
    ("--decontaminate", 3): "07343a560b74",
    ("--redact", 2): "01c04e3a92ee",
    ("--redact", 3): "2dc871b8b99f",
}


def record(n):
    words = [f"word{(n % 25) * 7 + at}" for at in range(8 + n % 5 * 3)]
    text = f"{FOREIGN[n % 5]} Dr. No ran. {' '.join(words)} </s> {'ab'[n // 25 % 2] * (n > 40)}."
    turns = [{"from": "human", "value": text}, {"role": "assistant", "content": f"No {n}"}]
    meta = {"lang": ["en", "de", 7][n % 3], "score": n / 8}
    return {"n": n, "text": text, "meta": meta, "m": turns, "x": {"m": turns, "system": "Be brief"}}


@pytest.fixture
def job(here, monkeypatch):
    records = list(map(record, range(60)))
    plain = write("a.jsonl", records).read_bytes()
    write("formats/k=01/a.jsonl.gz", gzip.compress(plain[:2000]))
    write("formats/k=2/b.csv", '\ufeffid;text\r\n1;"two\r\nlines"\r\n2;plain\r\n')
    write("formats/k=2/c.txt", "A whole\r\n\r\nfile")
    write("formats/k=3/d.json", json.dumps([{"text": ["two", "parts \ud800"]}, {"text": None}]))
    write("benchmark.jsonl", [{"q": each["text"]} for each in records[3:5]])
    private = ["a@b.org 8.8.8.8, but not version 8.8.8.8 or a@2x.png", r"a\nb@c.xn--p1ai\n8.8.8.8"]
    write("private.jsonl", private)
    write("chat.jinja", TEMPLATE)
    write("f.py", FUNCTION)
    for name in "collocations.tab", "sent_starters.txt", "ortho_context.tab":
        write(f"nltk/tokenizers/punkt_tab/english/{name}", "")
    write("nltk/tokenizers/punkt_tab/english/abbrev_types.txt", "dr")
    monkeypatch.setattr("nltk.data.path", [str(here / "nltk")])
    return lambda name, **more: Alone().encode(**{"inputs": "a.jsonl"} | JOBS[name] | more)


def pin():
    """Of all that a job wrote but its records, which may gain fields."""
    paths = sorted(p for p in Path("out").rglob("*") if p.is_file() and p.suffix != ".json")
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()[:12]


@pytest.mark.parametrize("name", revisions.RULES)
def test_the_bytes_change_only_with_the_revision(job, name):
    job(name)
    assert pin() == PINS[name, revisions.RULES[name].revision]


@pytest.mark.parametrize("name", revisions.RULES)
def test_the_work_of_an_earlier_revision_is_not_reused(job, name, monkeypatch):
    job(name)
    rules = revisions.RULES[name]
    monkeypatch.setitem(revisions.RULES, name, rules._replace(revision=rules.revision + 1))
    with refusal(f"rules for {name} was {rules.revision}", "--overwrite"):
        job(name)
    if name not in ("reading", "budgets", "datasets as inputs", "--group-by"):
        with refusal("--append would mix", f"rules for {name}"):
            job(name, inputs=write("b.jsonl", [record(99)]), append=True)


def test_another_sentence_model_is_another_job(job):
    job("--split-sentences")
    assert job("--split-sentences").already_complete
    write("nltk/tokenizers/punkt_tab/english/abbrev_types.txt", "mr")
    with refusal("NLTK's sentence model", "--overwrite"):
        job("--split-sentences")
