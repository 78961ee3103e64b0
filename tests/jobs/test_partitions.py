"""--partition-by: one pass writes what a run for each value would."""

import json
import os
import shutil
from pathlib import Path

import pytest

from dist_prep import TokenDataset
from dist_prep.loader import open_source
from tests.helpers import (
    MISTRAL,
    ROOT,
    everything,
    faulty,
    manifest,
    names,
    real_texts,
    refusal,
    sh,
    texts_of,
    tool,
    write,
)
from tests.team import Alone

LANGS = ["en", "de", "test"]  # the last is a value, and no split


def rows(count=120):
    texts = enumerate(real_texts(count))
    return [{"text": text, "lang": LANGS[n * n % 5 % 3 + n % 2], "n": n} for n, text in texts]


def data_files(folder):
    paths = (each for each in Path(folder).iterdir() if each.suffix != ".json")
    return {path.name: path.read_bytes() for path in paths}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shuffle": True, "holdout": 0.3, "keep": "n"},
        {"shard_size": "20K", "max_tokens": 9000, "min_length": 50},
        {"shuffle": True, "shard_input": "50K"},
    ],
    ids=str,
)
def test_each_partition_has_the_bytes_of_a_separate_run(ranks, options):
    summary = ranks.encode(write("a.jsonl", rows()), "parts", partition_by="lang", **options)
    documents = 0
    for lang in LANGS:
        alone = Alone().encode("a.jsonl", f"{lang}/data", where=f"lang == {lang!r}", **options)
        assert data_files(f"parts/{lang}") == data_files(lang)
        documents += alone.documents
    assert (summary.records, summary.documents) == (120, documents)
    assert ranks.encode("a.jsonl", "parts", partition_by="lang", **options).already_complete


@pytest.mark.parametrize("more", [[], ["--shard-input", "50K"]], ids=["renamed", "in place"])
def test_after_a_kill(here, more):
    write("a.jsonl", rows(400))
    flags = ["--partition-by", "lang", "--holdout", 0.1, "--dedup", "--tokenizer", MISTRAL, *more]
    tool("encode", "a.jsonl", "-o", "whole", *flags, cwd=".")
    for place, after in [
        ("dist_prep.jobs.encode.resume.parts:Parts.commit", 2),
        ("dist_prep.jobs.encode.store.publish:_listing", 0),
    ]:
        fault = {"at": place, "do": "kill all 0", "after": after}
        command = faulty(fault, "encode", "a.jsonl", "-o", "parts", *flags, ranks=3)
        assert sh(*command, code=None, cwd=".", env={"PYTHONPATH": str(ROOT)}).returncode
        assert not os.path.exists("parts/partitions.json")
    assert "resuming" in tool("encode", "a.jsonl", "-o", "parts", *flags, cwd=".").stderr
    assert everything("parts") == everything("whole")


def test_any_value_gets_a_safe_folder_of_its_own(here):
    values = ["../x", "", None, "null", "a" * 5000, "en", "EN", "zh-CN", 1, "1", True, "中", "."]
    values += ["partitions.json", "a\nb"]
    records = [{"text": f"text {n}", "v": value} for n, value in enumerate(values)]
    Alone().encode(
        write("a.jsonl", [*records, {"text": "whole", "v": 1.0}]), "parts", partition_by="v"
    )
    assert names(".") == ["a.jsonl", "parts"]
    found = json.loads(tool("info", "parts", "--json", cwd=".").stdout)
    assert sorted(repr(each["value"]) for each in found) == sorted(map(repr, values))
    folders = [os.path.dirname(each["prefix"]) for each in found]
    assert len({name.lower() for name in folders}) == len(values) and {"en", "zh-CN"} < {*folders}
    for each in found:
        number = list(map(repr, values)).index(repr(each["value"]))
        assert texts_of("parts/" + each["prefix"])[0] == f"text {number}"


def test_int_and_conditions_and_fields_from_map(here):
    def cleaned(record):
        return {"text": record["text"], "score": record["n"] / 4}

    records = [{"text": f"text {n}", "n": n, "lang": "en" if n else "de"} for n in range(9)]
    expression = "int(score) if lang == 'en' else 'other'"
    Alone().encode(write("a.jsonl", records), "parts", partition_by=expression, map=cleaned)
    sizes = {name: len(TokenDataset(f"parts/{name}/data")) for name in ("0", "1", "2", "other")}
    assert sizes == {"0": 3, "1": 4, "2": 1, "other": 1}


def test_the_most_values_and_other_refusals(ranks):
    source = write("a.jsonl", [{"text": "some text " * 40, "n": n, "l": [1]} for n in range(600)])
    with refusal("more than 256 values"):
        ranks.encode(source, "parts", partition_by="int(n / 2)")
    with refusal("a.jsonl:1", "not a single value"):
        ranks.encode(source, "parts", partition_by="l")
    with refusal("names the field lang, which no record has"):
        ranks.encode(source, "parts", partition_by="lang")
    write("mine/notes.txt", "mine")
    with refusal("notes.txt", "no record of writing it"):
        ranks.encode(source, "mine", partition_by="n % 2", overwrite=True)
    assert len(ranks.encode(source, "parts", partition_by="n % 256").datasets) == 256


@pytest.mark.parametrize("options", [{}, {"shard_input": "50K"}], ids=["renamed", "in place"])
def test_an_overwrite_leaves_no_old_partition(here, options):
    job, source = Alone(), write("a.jsonl", rows(20))
    job.encode(source, "parts", partition_by="lang", holdout=0.5, **options)
    with refusal("--partition-by was", "--overwrite"):
        job.encode(source, "parts", partition_by="n % 2", **options)
    job.encode(source, "parts", partition_by="n % 2", overwrite=True, **options)
    assert names("parts") == ["0", "1", "partitions.json", "partitions.run.json"]


def test_readers_take_the_folder_only_with_its_record(here):
    records = rows(60)
    write("in/a.jsonl", [*records, records[0] | {"lang": "de"}])
    job = {"partition_by": "lang", "holdout": 0.2, "dedup": True}
    summary = Alone().encode("in", "in/parts", **job)
    assert (
        summary.skipped == {"duplicate": 1}
        and Alone().encode("in", "in/parts", **job).already_complete
    )
    assert len(open_source("in/parts")) == summary.documents
    assert len(open_source("in/parts", split="valid")) == summary.held_out
    assert "all/test" in tool("blend", "all=in/parts:1", cwd=".").stdout
    assert "its match, a.jsonl:1" in tool("show", "in/parts", "--dropped", cwd=".").stdout
    assert tool("verify", "in/parts", "--source", cwd=".").stdout.count("sound") == len(
        summary.datasets
    )
    assert Alone().merge(["in/parts"], "all", split="train").size.documents == summary.documents
    shutil.copytree("in/parts", "copy", ignore=shutil.ignore_patterns("de"))
    with refusal("de/data.json is not the one"):
        open_source("copy")
    os.remove("in/parts/partitions.json")
    with refusal("lacks partitions.json"):
        open_source("in/parts")
    for command in ("info", "in/parts"), ("blend", "all=in/parts:1"):
        assert "lacks partitions.json" in tool(*command, cwd=".", code=1).stderr
    assert len(open_source("in/parts/en/data"))


def test_a_merge_counts_and_lists_the_jobs_records_once(here):
    job, records = Alone(), rows(100)
    write("b.jsonl", [long := "these eight or more words are a question from a benchmark"])
    write("a.jsonl", [*records, *records[:9], records[0] | {"text": long}])
    options = {"dedup": True, "holdout": 0.2, "decontaminate": "b.jsonl"}
    summary = job.encode("a.jsonl", "parts", partition_by="lang", **options)
    job.encode("a.jsonl", "plain", **options)
    for name, sources in ("of_parts", ["parts"]), ("of_plain", ["plain", "plain_valid"]):
        job.merge(sources, name, split="all")
        counts = {"records": 110, "elsewhere": 0, "skipped": summary.skipped, "repaired": 0}
        assert manifest(name)["counts"] == counts
    assert Path("of_parts.skipped.jsonl").read_text() == Path("plain.skipped.jsonl").read_text()
    shown = tool("show", here / "of_parts", "--dropped", "contaminated").stdout
    assert shown.count(long) >= 2 and "is gone" not in shown


@pytest.mark.parametrize(
    "options", [{"partition_by": "lang", "max_tokens": 200}, {"key": ["text", "body"], "count": 50}]
)
def test_a_dry_run_knows_that_limits_hold_for_each_dataset(here, options):
    source = write(
        "a.jsonl", [{"text": "a b c", "body": "d e f", "lang": n % 3} for n in range(900)]
    )
    guess, real = (Alone().encode(source, dry_run=dry, **options) for dry in (True, False))
    assert guess.tokens == pytest.approx(real.tokens, rel=0.05)
