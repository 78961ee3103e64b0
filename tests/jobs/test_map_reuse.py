"""The work of `--map` is reused if the function would give it again, and only then."""

import shutil
import sys

import pytest

from tests.helpers import (
    MISTRAL,
    ROOT,
    faulty,
    numbered,
    real_texts,
    refusal,
    sh,
    texts_of,
    tool,
    write,
)

TRAIN = """
import sys, fasttext
fasttext.train_supervised(
    "train.txt", dim=8, epoch=50, lr=1, thread=1, minCount=1, seed=1, verbose=0
).save_model(sys.argv[1])
"""
CLASSIFY = """
import fasttext
MODEL = fasttext.load_model("model.bin")
def f(record):
    return MODEL.predict(record["text"].replace("\\n", " "))[0][0] + record["text"]
"""
# pyarrow opens its file from C, and this code does not spell the file's name.
UNSEEN = """
from pyarrow import parquet
WORDS = set(parquet.read_table("".join(["words", ".parquet"]))["w"].to_pylist())
class Model:
    __module__ = "pyarrow"
    has = WORDS.__contains__
MODEL = Model()
def f(record):
    return record["text"] if MODEL.has(record["text"]) else None
"""


def train(label):
    write("train.txt", f"__label__{label} def import self\n__label__prose the and of\n" * 500)
    sh(sys.executable, "-c", TRAIN, "model.bin", cwd=".")


def words(texts):
    import pyarrow
    from pyarrow import parquet

    parquet.write_table(pyarrow.table({"w": texts}), "words.parquet")


def run(*flags, fault=(), ranks=None, code=0):
    job = "encode", "a.jsonl", "-o", "out/web", "--tokenizer", MISTRAL, "--map", "f.py:f", *flags
    return sh(*faulty(fault, *job, ranks=ranks), cwd=".", env={"PYTHONPATH": ROOT}, code=code)


def test_a_job_with_a_fasttext_model_is_killed_and_resumes(here):
    write("a.jsonl", real_texts())
    write("f.py", CLASSIFY)
    kill = {"at": "dist_prep.jobs.encode.resume.parts:Parts.commit", "after": 3, "do": "kill all 0"}
    train("code")
    run(fault=kill, ranks=2, code="fail")
    shutil.copytree("out", "killed")
    assert "resuming: kept" in run(ranks=3).stderr
    assert [text.partition("__label__")[2][:4] in ("code", "pros") for text in texts_of()] == [
        True
    ] * 400
    assert "already complete" in run().stdout
    train("python")
    assert "model.bin, which --map reads, has changed" in run(code=1).stderr
    shutil.rmtree("out")
    shutil.move("killed", "out")
    assert "resuming" not in run().stderr
    assert not any(text.startswith("__label__code") for text in texts_of())


def test_a_change_that_only_the_results_show(ranks):
    write("f.py", UNSEEN)
    texts = numbered(50)
    write("a.jsonl", texts)
    words(texts[:40])
    ranks.encode("a.jsonl", map="f.py:f")
    assert ranks.encode("a.jsonl", map="f.py:f").already_complete
    words(texts[:41])  # it keeps all that it kept before
    with refusal("--map gives other results", "--overwrite"):
        ranks.encode("a.jsonl", map="f.py:f")
    with refusal("--map gives other results", "--assume unchanged"):
        ranks.encode(write("b.jsonl", texts[:1]), map="f.py:f", append=True)


@pytest.mark.parametrize("flags", [[], ["--shard-input", "64K"]], ids=["parts", "shards"])
def test_unfinished_work_with_other_results_is_done_again(here, flags):
    write("f.py", UNSEEN)
    write("a.jsonl", texts := real_texts())
    words(texts[::2])
    run(*flags, fault={"at": "dist_prep.jobs.encode.run:check_outcome", "do": "raise"}, code=1)
    words(texts[1::2])
    assert "--map gives other results" in run(*flags).stderr
    assert len(texts_of()) == 200 and texts_of()[0] == texts[1]


def test_a_function_that_draws_random_numbers_is_still_complete(ranks):
    write("f.py", "import random\ndef f(r):\n    return r['text'] + random.choice('ab')\n")
    ranks.encode(write("a.jsonl", numbered(50)), map="f.py:f")
    assert ranks.encode("a.jsonl", map="f.py:f").already_complete


def test_a_function_with_a_state_sees_each_record_once(ranks):
    seen = "SEEN = set()\ndef f(r):\n    if r['text'] not in SEEN:\n        SEEN.add(r['text'])\n"
    write("f.py", seen + "        return r | {'size': 1}\n")
    assert (
        ranks.encode(write("a.jsonl", real_texts(1000)), map="f.py:f", keep="size").documents
        == 1000
    )


@pytest.mark.parametrize("depends", ["model/weights", "model"])
def test_map_depends(ranks, depends):
    write("f.py", "def f(r):\n    return r['text']\n")
    job = {"inputs": write("a.jsonl", ["a"]), "map": "f.py:f", "map_depends": depends}
    with refusal("--map-depends finds no such file"):
        ranks.encode(**job)
    write("model/weights", "old")
    ranks.encode(**job)
    assert ranks.encode(**job).already_complete
    write("model/weights", "new")
    with refusal("--map-depends", "--overwrite"):
        ranks.encode(**job)


def test_a_function_with_a_memory_loses_no_record_to_the_sample(here):
    write(
        "f.py",
        "S = set()\ndef f(r):\n    return None if r['text'] in S else S.add(r['text']) or r",
    )
    write("in/a.jsonl", [f"text {n}" for n in range(50)])
    write("in/b.jsonl", b"{oops\n")
    job = "encode", "in", "-o", "web", "--tokenizer", MISTRAL, "--map", "f.py:f"
    tool(*job, cwd=".", code=1)
    assert "documents  50" in tool(*job, "--on-error", "skip", "--dedup", cwd=".").stdout
