"""A job as a file, and a project's folder that moves."""

import os
import random
import shutil
from pathlib import Path

import pytest

from dist_prep import TokenDataset, encode
from dist_prep.datasets.dataset import Dataset
from dist_prep.datasets.job_file import read_config
from dist_prep.jobs.inspect.stored_config import config_of
from tests.helpers import MISTRAL, T5, everything, manifest, refusal, texts_of, tool, write
from tests.jobs.test_near_dedup import TEMPLATE, page
from tests.team import Alone

TEXTS = [
    {"key": ["text", "other"]},
    {"template": "{other}\n\\n{text}"},
    {"map": "cleaning:upper"},
    {"prompt": "other", "completion": "text"},
    {"chosen": "text", "rejected": "other"},
    {"chat": "turns", "chat_template": "a.jinja", "chat_arg": {"lead": "a b"}},
]
OTHERS = [
    {"shuffle": True, "seed": 2**63 + 1},
    {"holdout": 0.2},
    {"where": ['other not in lines("blocked.txt")', "n % 7"]},
    {"sample": 0.9},
    {"near_dedup": 0.7},
    {"decontaminate": "bench.jsonl", "ngram": 5, "overlap": 0},
    {"keep": ["n", "other"]},
    {"partition_by": "n % 2"},
    {"bos": True, "eod_token": "<unk>"},
    {"shard_size": "4K"},
    {"count": 30, "dtype": "int32"},
    {"exclude": "b.*"},
]


def project():
    for name in "ab":
        records = [{"text": page(name + str(n), 20), "other": f"o{n}", "n": n} for n in range(40)]
        for each in records:
            each["turns"] = [
                {"role": role, "content": each["text"]} for role in ("user", "assistant")
            ]
        write(f"in/{name}.jsonl", records)
    write("bench.jsonl", [page("a3", 20)])
    write("blocked.txt", "o5\n")
    write("cleaning.py", "def upper(record):\n    return record['text'].upper()\n")
    write("a.jinja", "{{ lead }}" + TEMPLATE)


@pytest.mark.parametrize("seed", range(12))
def test_the_printed_job_gives_the_same_bytes_in_another_folder(here, monkeypatch, seed):
    rng, options = random.Random(seed), dict(TEXTS[seed % len(TEXTS)])
    for some in rng.sample(OTHERS, 5):
        options |= some
    project()
    summary = encode("in", "first/web", tokenizer=MISTRAL, **options)
    write("other/job.toml", config_of(Dataset(rng.choice(summary.datasets))))
    monkeypatch.chdir("other")
    keywords = read_config("job.toml")
    assert keywords["output"] == os.path.realpath("../first/web")
    encode(**keywords | {"output": "again/web"})
    assert everything("again") == everything("../first")


def test_paths_start_at_the_file_and_flags_overrule_it(here):
    write("job/in/a.jsonl", ["one", "two", "three"])
    write("job/blocked.txt", "two\n")
    shutil.copy(MISTRAL, "job/my.model")
    keys = 'inputs = "in"\noutput = "out/web"\ntokenizer = "my.model"\n'
    write("job/job.toml", keys + """where = 'text not in lines("blocked.txt")'\ncount = 1\n""")
    tool("encode", "--config", "job/job.toml", "--count", 3, cwd=".", ranks=2)
    assert texts_of("job/out/web") == ["one", "three"]
    write("again.toml", tool("info", "job/out/web", "--config", cwd=".").stdout)
    tool("encode", "--config", "again.toml", "--tokenizer", T5, "-o", "t5", cwd=".")
    assert manifest("t5")["documents"] == 2
    described = tool("info", "job/out/web", cwd=".").stdout
    assert "--count 3" in described and "my.model" in described and "dist_prep 0." in described


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("near-dedup = 0.8", "'near-dedup' is not an option. Write near_dedup"),
        ('shuffle = "false"', "Give true or false"),
        ("key = [1]", "Give a text, or a list of texts"),
        ("holdout = true", "Give a number"),
        ("seed = ", "line 1"),
        ("""where = 'town == "Ko\u0308ln"'""", "where has an accent"),
    ],
)
def test_a_wrong_file_is_refused(here, text, words):
    with refusal("job.toml", words):
        read_config(str(write("job.toml", text + "\n")))


def test_a_loose_accent_that_is_meant_survives_printing(here):
    Alone().encode(write("a.jsonl", ["one"]), "web", template="Ko\u0308ln {text}")
    printed = write("job.toml", tool("info", "web", "--config", cwd=".").stdout)
    assert read_config(str(printed))["template"] == "Ko\u0308ln {text}"


def test_a_secret_in_lines_is_refused(here):
    with refusal("http://localhost/a.txt: lines() names it with a password"):
        where = 'text in lines("http://me:secret@localhost/a.txt")'
        encode(write("a.jsonl", ["a"]), "web", tokenizer=MISTRAL, where=where)


@pytest.mark.parametrize("how", [shutil.move, shutil.copytree])
def test_a_project_that_is_moved_or_copied_uses_its_own_files(here, how):
    write("old/in/a.jsonl", [page(0), page(0), page(1)])
    model = shutil.copy(MISTRAL, "old/my.model")
    encode("old/in/*.jsonl", "old/out/web", tokenizer=model, dedup=True)
    how("old", "deep/new")
    new = str(Path("deep/new").resolve())
    assert TokenDataset("deep/new/out/web").origin(1) == (f"{new}/in/a.jsonl", 3)
    assert page(0) in tool("show", "deep/new/out/web", 0, "--dropped", cwd=".").stdout
    tool("verify", "deep/new/out/web", "--source", cwd=".")
    config = config_of(Dataset("deep/new/out/web"))
    assert config.count(new) == 3 and "/old/" not in config


def test_no_job_is_made_up_for_a_merged_dataset(here):
    for name in "ab":
        Alone().encode(write(f"{name}.jsonl", [f"text {name}"]), name)
    Alone().merge(["a", "b"], "both")
    with refusal("was not made by one job"):
        config_of(Dataset("both"))
