"""A job's datasets as one group, and the job that they store."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pyarrow import parquet

from dist_prep import TokenDataset
from dist_prep.datasets.dataset import Dataset
from dist_prep.datasets.group.opening import open_group
from dist_prep.jobs.blend import plan_blend
from dist_prep.jobs.encode import run
from dist_prep.loader import Loader
from tests.helpers import ROOT, refusal, tool, write
from tests.jobs.test_near_dedup import page
from tests.release.test_revisions import JOBS, job  # noqa: F401
from tests.team import Alone

PAIR = {"prompt": "q", "chosen": "good", "rejected": "bad"}


def rows(numbers, languages):
    return [
        {"text": page(n % 37, 30), "lang": languages[n % len(languages)], "n": n} for n in numbers
    ]


def pairs(count):
    return [
        {"q": f"Number {n} is", "good": " even" * (1 + n % 3), "bad": " odd", "n": n}
        for n in range(count)
    ]


def contents(path):
    found = {}
    for member in open_group(path).members:
        each = TokenDataset(member.prefix)
        found[member.partition, member.side] = [
            (each[n].tolist(), each.fields(n), each.origin(n)) for n in range(len(each))
        ]
    return found


def test_no_other_module_spells_a_groups_endings():
    ending = re.compile(
        r"""["'}]_(valid|chosen|rejected)["'.]|[}A-Z]/data["']|["']partitions[."']\w"""
    )
    sources = (each for each in (ROOT / "dist_prep").rglob("*.py") if each.parent.name != "group")
    lines = ((each.name, line) for each in sources for line in each.read_text().splitlines())
    assert [each for each in lines if ending.search(each[1]) and "PREFIX" not in each[1]] == []


@pytest.mark.parametrize("name", JOBS)
def test_a_dataset_gives_back_the_job_that_ran(job, monkeypatch, name):  # noqa: F811
    ran, write_it = [], run._write
    monkeypatch.setattr(
        run,
        "_write",
        lambda work, setup, commit: ran.append(setup.job) or write_it(work, setup, commit),
    )
    for prefix in job(name).datasets:
        assert Dataset(prefix).job == ran[0] != replace(ran[0], inputs=())


SHAPES = [{}, {"partition_by": "q"}, PAIR]


@pytest.mark.parametrize(("old", "new"), [(0, 1), (1, 0), (0, 2), (1, 2)])
@pytest.mark.parametrize("how", [{}, {"shard_input": "1M"}])
def test_a_name_never_opens_an_older_output(here, old, new, how):
    write("old.jsonl", [pairs(1)[0] | {"text": "leaked", "q": "leaked"}])
    write("new.jsonl", [pairs(1)[0] | {"text": "clean"}])
    Alone().encode("old.jsonl", **SHAPES[old], **how)
    with refusal("exists", "--overwrite"):
        Alone().encode("new.jsonl", **SHAPES[new], **how)
    Alone().encode("new.jsonl", **SHAPES[new], **how, overwrite=True)
    assert not [each for each in Path("out").rglob("*.json") if "old.jsonl" in each.read_text()]
    assert {e.dataset.input_names()[0] for e in open_group("out/web").members} == {"new.jsonl"}


def test_a_dataset_that_lacks_a_file_is_not_complete(here):
    Alone().encode(write("a.jsonl", rows(range(5), "ab")), keep="lang")
    Path("out/web.fields.jsonl").unlink()
    with refusal("--overwrite"):
        Alone().encode("a.jsonl", keep="lang")


def test_appends_to_partitions_equal_one_run(ranks):
    options = {"partition_by": "lang", "keep": "n", "near_dedup": 0.8, "holdout": 0.3}
    write("in/a.jsonl", rows(range(20), ["EN", "de", "test"]))
    ranks.encode("in", **options)
    settings = {"seq_len": 16, "batch_size": 2, "tensors": "numpy"}
    before = Loader("out/web", **settings)
    next(iter(before))
    state, wanted = before.state_dict(), next(iter(before))["input_ids"]
    for name, numbers, languages in (
        ("b", range(20, 30), ["en", "de"]),
        ("c", range(30, 45), ["fr"]),
    ):
        write(f"in/{name}.jsonl", rows(numbers, languages))
        assert ranks.encode("in", append=True, **options).appended
    assert ranks.encode("in", append=True, **options).already_complete
    ranks.encode("in", "whole", **options)
    assert contents("out/web") == contents("whole") and not list(Path("out").rglob("data.bin"))
    tool("verify", "out/web", "--source", cwd=".")
    (after := Loader("out/web", **settings)).load_state_dict(state)
    assert np.array_equal(next(iter(after))["input_ids"], wanted)


def test_a_source_of_several_paths_counts_each_partition_once(here):
    Alone().encode(
        write("a.jsonl", rows(range(30), ["en", "de", "test"])), "parts", partition_by="lang"
    )
    Alone().encode(write("b.jsonl", rows(range(30, 35), "a")), "more")
    parts = plan_blend(["rest=parts,more:1", "en=parts/en/data:1"], None)
    assert [each.name for each in parts] == ["rest/parts/de", "rest/parts/test", "rest/more", "en"]
    sources = {"rest": ["parts", "more"], "en": "parts/en/data"}
    loader = Loader(sources, packing="pad", epochs=1, batch_size=1, tensors="numpy")
    assert len(loader) == 35
    assert len(Loader(["parts/test/data", "more"], packing="pad", epochs=1, batch_size=1)) == 15


def test_a_budget_that_is_too_small_names_its_partition(here):
    write("a.jsonl", [{"text": "a", "lang": "de"}, {"text": page(0), "lang": "en"}])
    with refusal('of the partition "en"'):
        Alone().encode("a.jsonl", partition_by="lang", max_tokens=10)


def test_a_batch_of_pairs_has_both_sides(here):
    summary = Alone().encode(write("a.jsonl", pairs(10)), **PAIR)
    assert (summary.records, summary.documents) == (10, 10)
    chosen, rejected, seen = TokenDataset("out/web_chosen"), TokenDataset("out/web_rejected"), []
    loader = Loader("out/web", seq_len=16, batch_size=4, epochs=1, tensors="numpy")
    for batch in loader:
        for row, sample in enumerate(each for each in batch["sample_ids"] if each >= 0):
            seen.append(number := loader.locate(sample).spans[0].document)
            for side, at in (chosen, row), (rejected, 4 + row):
                is_token = batch["attention_mask"][at] == 1
                assert batch["input_ids"][at][is_token].tolist() == side[number].tolist()
                assert batch["completion_mask"][at][is_token].tolist() == side.mask(number).tolist()
    assert sorted(seen) == list(range(10)) != seen
    longest = max(map(len, chosen))
    with refusal("longer than a row", "max_length"):
        next(iter(Loader("out/web", seq_len=longest - 1)))
    assert (
        len(Loader("out/web", seq_len=longest - 1, max_length=longest - 1, batch_size=1, epochs=1))
        == 7
    )
    with refusal("another order than its chosen side"):
        Loader("out/web_rejected", packing="pad")


def test_pairs_are_exported_as_one_table(here):
    Alone().encode(write("a.jsonl", pairs(10)), keep="n", bos=True, **PAIR)
    tool("export", "out/web", "--format", "hf", "-o", "table", cwd=".")
    wanted = [
        {"prompt": e["q"], "chosen": e["good"], "rejected": e["bad"], "n": e["n"]}
        for e in pairs(10)
    ]
    assert parquet.read_table("table/data").to_pylist() == wanted
