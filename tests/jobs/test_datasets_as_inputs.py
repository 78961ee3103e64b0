"""Finished datasets as the inputs of `encode`, computed fields, and exports of text."""

import random
import shutil
import tarfile
from contextlib import chdir
from pathlib import Path

import duckdb
import pytest
from datasets import load_dataset
from hypothesis import given, settings
from hypothesis import strategies as st

from dist_prep import TokenDataset, encode
from dist_prep.datasets.group.opening import open_group
from tests.helpers import (
    MISTRAL,
    ROOT,
    everything,
    faulty,
    real_texts,
    refusal,
    sh,
    stored,
    texts_of,
    tool,
    write,
)
from tests.jobs.test_groups import PAIR, pairs
from tests.jobs.test_near_dedup import page, skips
from tests.references import PATHS
from tests.release.stored_6782a44 import FIXTURE
from tests.team import Alone


def records(seed, count=60):
    rng, texts = random.Random(seed), [text[:600] for text in real_texts(40)]
    return [
        {
            "text": rng.choice(texts) + rng.choice(["", " more", " </s> x"]),
            "n": n,
            "lang": rng.choice(["en", "de"]),
            "url": f"https://www.site{n % 7}.org/{n}",
        }
        for n in range(count)
    ]


def contents(path):
    """By dataset. An order that partitions or a holdout have changed does not count."""
    found = {}
    for member in open_group(path).with_holdouts:
        each = TokenDataset(member.prefix)
        documents = (
            (each.origin(n), each[n].tolist(), each.mask(n).tolist(), each.fields(n))
            for n in range(len(each))
        )
        found[member.partition, member.side, member.key] = sorted(
            documents, key=lambda each: each[0]
        )
    return found


# In the order in which one job applies them.
STEPS = [
    {"where": "n % 5"},
    {"sample": 0.8},
    {"min_length": 40},
    {"near_dedup": 0.8},
    {"holdout": 0.3},
    {"partition_by": '"long" if _tokens > 120 else lang'},
    {"shuffle": True},
]


@settings(max_examples=12)
@given(st.integers(0, 2**32), st.sampled_from(["mistral", "gpt2"]))
def test_two_jobs_in_a_row_equal_the_one_that_they_amount_to(tmp_path_factory, seed, name):
    rng = random.Random(seed)
    steps = [each for each in STEPS if rng.random() < 0.6]
    cut = rng.randint(0, len(steps))
    first, second = (
        {n: v for each in some for n, v in each.items()} for some in (steps[:cut], steps[cut:])
    )
    common = {"tokenizer": PATHS[name], "bos": name == "mistral"}
    with chdir(tmp_path_factory.mktemp("stages")):
        write("in/x/a.jsonl", records(seed))
        encode("in", "parent", keep=["n", "lang"], **common, **first)
        encode("parent", "child", keep="file=_path", **second)
        encode("in", "one", keep=["n", "lang", "file=_path"], **common, **first, **second)
        assert contents("child") == contents("one")
        assert encode("parent", "child", keep="file=_path", **second).already_complete


@pytest.mark.parametrize(("old", "new"), [("mistral", "gpt2"), ("llama3", "mistral")])
@pytest.mark.parametrize("special_tokens", ["text", "parse"])
def test_another_tokenizer_gives_the_bytes_of_encoding_afresh(here, old, new, special_tokens):
    write("a.jsonl", [*records(0), " two  spaces ", "\n"])
    encode("a.jsonl", "parent", tokenizer=PATHS[old], special_tokens=special_tokens)
    encode("parent", "child", tokenizer=PATHS[new])
    encode("a.jsonl", "fresh", tokenizer=PATHS[new], special_tokens=special_tokens)
    assert stored("child", [".bin", ".idx", ".src"]) == stored("fresh", [".bin", ".idx", ".src"])


def test_masks_and_pairs_are_copied(ranks):
    write("a.jsonl", pairs(30))
    ranks.encode("a.jsonl", "parent", keep="n", dedup=True, holdout=0.3, **PAIR)
    ranks.encode("parent", "child", where="n % 2", dedup=True)
    ranks.encode("a.jsonl", "one", keep="n", where="n % 2", holdout=0.3, **PAIR)
    assert contents("child") == contents("one") and open_group("child").is_pairs
    tool("verify", "child", "--source", cwd=".")
    with refusal("has a loss mask", "info", "--config"):
        ranks.encode("parent", "other", sample=0.5)


def test_a_grandchild_names_its_chain_and_verifies(here):
    write("a.jsonl", records(1))
    write("f.py", "def f(record):\n    return record['text'].upper()")
    Alone().encode("a.jsonl", "parent", keep=["n", "url"], where="n > 4")
    tool(
        "encode", "parent", "-o", "child", "--map", "f.py:f", "--tokenizer", PATHS["gpt2"], cwd="."
    )
    encode("child", "out/web", keep="host=domain(url)", dedup=True, shuffle=True)
    tool("verify", "out/web", "--source", "--map", "f.py:f", cwd=".")
    assert "parent --where 'n > 4'" in tool("info", "out/web", cwd=".").stdout
    first, raw = skips()[0], records(1)
    assert (
        first["input"] == "a.jsonl"
        and raw[first["line"] - 1]["text"] == raw[first["match"]["line"] - 1]["text"]
    )
    assert TokenDataset("out/web").fields(0)["host"].startswith("site")


def test_the_same_bytes_on_any_ranks_and_after_a_kill(here):
    Alone().encode(
        write("a.jsonl", records(2, 900)), "parent", keep="n", holdout=0.2, shard_size="50K"
    )
    flags = ["encode", "parent", "--where", "n % 3", "--near-dedup", 0.8, "--shuffle", "-o"]
    for count in 1, 8:
        tool(*flags, f"on{count}/web", ranks=count, cwd=".")
    fault = {"at": "dist_prep.jobs.encode.verdicts.candidates:_groups", "do": "kill all 0"}
    assert sh(
        *faulty(fault, *flags, "on3/web", ranks=3),
        code=None,
        cwd=".",
        env={"PYTHONPATH": str(ROOT)},
    ).returncode
    assert "resuming" in tool(*flags, "on3/web", ranks=3, cwd=".").stderr
    assert everything("on1") == everything("on3") == everything("on8") != {}


def test_a_takedown_stays_down(ranks):
    pages = [("a.org/1", page(1)), ("mirror.org/1", page(1)), ("b.org/2", page(2))]
    write("in/a.jsonl", [{"url": url, "text": text} for url, text in pages])
    write("takedown.txt", "a.org\n")
    ranks.encode("in", "parent", keep="url", near_dedup=0.8)
    ranks.encode("parent", where='domain(url) not in lines("takedown.txt")')
    ranks.encode("parent", "removed", where='domain(url) in lines("takedown.txt")')
    assert (texts_of(), texts_of("removed")) == ([page(2)], [page(1)])
    later = [
        ("c.org", page(1) + " again"),
        ("sub.a.org/3", page(3)),
        ("d.org", page(2)),
        ("e.org", page(4)),
    ]
    write("in/b.jsonl", [{"url": url, "text": text} for url, text in later])
    for each in Path().glob("parent.*"):
        each.unlink()
    with refusal("is gone", "--dedup-against"):
        ranks.encode("in", append=True)
    ranks.encode("in", append=True, dedup_against="removed")
    assert texts_of() == [page(2), page(4)] and not Path("out/web.work").exists()
    assert ranks.encode("in", append=True, dedup_against="removed").already_complete
    tool("verify", "out/web", "--source", cwd=".")


def test_a_released_datasets_sketches_are_brought_up_to_date(here):
    shutil.copytree(FIXTURE, here, dirs_exist_ok=True)
    Alone().encode("sketched", "new", near_dedup=0.8)
    Alone().encode("a.jsonl", "fresh", near_dedup=0.8)
    assert Path("new.sketch").read_bytes() == Path("fresh.sketch").read_bytes()


def test_another_tools_pair(here):
    Alone().encode(write("a.jsonl", ["one", "a longer text", "two"]), "ours")
    for ending in "bin", "idx":
        shutil.copy(f"ours.{ending}", f"theirs.{ending}")
    with refusal("--tokenizer"):
        encode("theirs", "out/web")
    encode("theirs", "out/web", tokenizer=MISTRAL, where="len(text) < 5")
    assert texts_of() == ["one", "two"]


def test_bad_inputs_are_refused_before_anything_is_written(here):
    write("a.jsonl", records(3))
    Alone().encode("a.jsonl", "a", holdout=0.3)
    encode(write("b.jsonl", ["other"]), "b", tokenizer=PATHS["gpt2"])
    encode("b.jsonl", "uncased", tokenizer=PATHS["bert"], no_eod=True)
    Alone().encode("b.jsonl", "c")
    for inputs, options, words in [
        (["a", "b"], {}, "different tokenizers"),
        (["a_valid", "c"], {}, "is held-out data"),
        (["a", "b.jsonl"], {}, "is not"),
        (["uncased"], {"dedup": True}, "loses some of a text"),
        (["a"], {"where": "n > 3"}, "names the field n"),
    ]:
        with refusal(words):
            encode(inputs, "out/web", **options)
    with refusal("would overwrite this input"):
        encode("a", "a", overwrite=True)
    Path("c.bin").write_bytes(b"\1" + Path("c.bin").read_bytes()[1:])
    with refusal("damaged", "c.bin"):
        encode("c", "out/web")
    assert not list(Path("out").glob("web.[bij]*"))


def test_computed_fields_of_raw_inputs(here):
    write("in/x/a.jsonl", ["one two three", {"text": "own", "_path": "mine", "_tokens": 99}, "a"])
    with tarfile.open("in/b.tar", "w") as archive:
        archive.add(write("m.jsonl", ["in a member"]), "deep/m.jsonl")
    keep = ["_path", "_tokens", 'top=_path.split("/")[0]']
    Alone().encode("in", include="*", keep=keep, where=["_tokens > 2", "len(text) > 0"])
    documents = TokenDataset("out/web")
    assert [list(documents.fields(n).values()) for n in range(len(documents))] == [
        ["b.tar/deep/m.jsonl", 4, "b.tar"],
        ["x/a.jsonl", 4, "x"],
        ["mine", 99, "mine"],
    ]
    Alone().encode("in/x/a.jsonl", "named", template="{_path}: {text}")
    assert texts_of("named")[0] == "a.jsonl: one two three"


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_exported_text_opens_elsewhere_and_encodes_back(here, kind):
    write("a.jsonl", records(4))
    Alone().encode("a.jsonl", "parts", keep="n", partition_by="lang", holdout=0.3)
    tool("export", "parts", "--format", kind, "-o", "clean", cwd=".", ranks=2)
    wanted = sorted((each["n"], each["text"], each["lang"]) for each in records(4))
    reader = "read_json" if kind == "jsonl" else "read_parquet"
    assert (
        duckdb.sql(f"select n, text, lang from {reader}('clean/data/*/*') order by n").fetchall()
        == wanted
    )
    splits = load_dataset("clean", cache_dir="cache")
    assert sorted(splits) == ["train", "validation"] and sum(map(len, splits.values())) == 60
    Alone().encode("clean", "again", split="train", keep="n", partition_by="lang")
    assert stored("again/en/data", [".bin", ".fields.jsonl"]) == stored(
        "parts/en/data", [".bin", ".fields.jsonl"]
    )


def test_a_child_of_a_holdout_does_not_mix_with_training_data(here):
    Alone().encode(write("a.jsonl", [f"text {n}" for n in range(40)]), "p", holdout=0.5)
    Alone().encode("p_valid", "again", bos=True)
    Alone().encode(write("b.jsonl", ["other"]), "more", bos=True)
    with refusal("again", "held-out"):
        Alone().encode(["again", "more"], "mixed")


def test_the_job_of_a_child_never_loses_what_was_appended(here):
    Alone().encode(write("a.jsonl", ["one", "two"]), "p")
    Alone().encode("p", "child", min_length=1)
    Alone().encode(write("b.jsonl", ["three"]), "child", append=True)
    assert "lacks b.jsonl" in tool("info", "child", "--config", cwd=".", code=1).stderr
    Alone().encode("b.jsonl", "p", append=True)
    assert "min_length" in tool("info", "child", "--config", cwd=".").stdout


def test_an_exported_partition_named_test_is_no_split(here):
    rows = [{"text": f"a {kind}", "kind": kind} for kind in ("en", "test")]
    Alone().encode(write("a.jsonl", rows), "p", partition_by="kind")
    Alone().export("p", "jsonl", "exported")
    assert Alone().encode("exported", "back", split="train").documents == 2


def test_kept_fields_can_become_a_prompt_and_its_answer(here):
    Alone().encode(write("a.jsonl", [{"text": "The sky is", "a": " blue"}]), "p", keep="a")
    Alone().encode("p", prompt="text", completion="a")
    assert texts_of() == ["The sky is blue"]
