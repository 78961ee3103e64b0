"""What the release stored still opens, counts as finished, resumes, and is written the same."""

import json
import os
import re
import shutil

import pytest

from dist_prep import DistPrepError, IndexedJSONL, TokenDataset
from tests.helpers import MISTRAL, documents, expected, refusal, tool
from tests.release import stored
from tests.release.stored import AFTER, BEFORE, FIXTURE, JOBS, MTIME_NS, next_rows, stable_files

FACTS = json.loads((FIXTURE / "facts.json").read_text())
LOADERS = json.loads((FIXTURE / "loaders.json").read_text())

UNCHANGED_JOBS = [name for name in JOBS if name != "all/web"]


def restore(folder):
    shutil.copytree(FIXTURE, folder)
    for path in (folder / "text").rglob("*"):
        os.utime(path, ns=(MTIME_NS, MTIME_NS))
    os.utime(folder / "lines" / "shuffled.jsonl", ns=(FACTS["lines"]["mtime"],) * 2)
    return folder


@pytest.fixture
def release(tmp_path):
    return restore(tmp_path / "release")


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """For tests that only read."""
    return restore(tmp_path_factory.mktemp("shared") / "release")


def test_datasets_open_and_hold_their_texts(shared):
    records = list(IndexedJSONL(shared / "text" / "a.jsonl"))
    texts = expected(record["text"] for record in records)
    titles = expected(record["meta"]["title"] for record in records)
    assert documents(shared / "keys" / "web_text") == texts
    assert documents(shared / "keys" / "web_meta.title") == titles
    ordered, shuffled = documents(shared / "shards" / "web"), documents(shared / "shuffled" / "web")
    assert ordered[: len(texts)] == texts
    assert shuffled != ordered and sorted(shuffled) == sorted(ordered)
    assert documents(shared / "pair" / "web") == shuffled
    sides = documents(shared / "holdout" / "web") + documents(shared / "holdout" / "web_valid")
    assert sorted(sides) == sorted([1, *document] for document in ordered)
    assert documents(shared / "merged" / "web") == ordered + shuffled + documents(shared / "two/b")
    assert TokenDataset(shared / "all" / "web_text_valid").dtype == "int32"


@pytest.mark.parametrize("name", ["shards/web", "holdout/web_valid", "keys/web_text", "merged/web"])
def test_datasets_verify(shared, name):
    assert "checksums" in tool("verify", shared / name, timeout=60).stdout


@pytest.mark.parametrize("name", ["shuffled/web", "all/web_meta.title"])
def test_datasets_verify_against_their_source(shared, name):
    moved = "--tokenizer", MISTRAL, "--data-root", shared / "text"
    report = tool("verify", shared / name, "--source", *moved, timeout=60).stdout
    assert f"{len(TokenDataset(shared / name))} documents equal" in report


# That release recorded neither the size of the shards nor the list of keys.
@pytest.mark.parametrize("name", sorted({*UNCHANGED_JOBS} - {"shards/web", "keys/web"}))
def test_a_rerun_is_already_complete(release, name):
    summary, folder = stored.run(name, release, release), os.path.dirname(name)
    assert summary.already_complete
    assert stored.facts_of(summary) == FACTS[name]
    assert stable_files(release / folder) == stable_files(FIXTURE / folder)


def test_the_command_says_already_complete(release):
    flags = "--tokenizer", MISTRAL, "--shuffle", "--seed", 7, "--on-error", "skip"
    result = tool("encode", release / "text", "-o", release / "shuffled/web", *flags, timeout=60)
    assert "already complete" in result.stdout


def test_a_shuffled_file_with_no_receipt_is_known_as_ours(release):
    lines = release / "lines" / "shuffled.jsonl"
    try:
        os.setxattr(lines, stored.MARK, FACTS["lines"]["mark"].encode())
    except OSError:
        pytest.skip("this file system has no extended attributes")
    with refusal("exists. Pass --overwrite"):
        stored.run_shuffle(release, release)


def test_the_index_of_a_shuffle_is_used_as_it_is(release):
    lines, index = release / "lines" / "shuffled.jsonl", release / "lines" / "shuffled.jsonl.idx"
    os.utime(index, ns=(MTIME_NS, MTIME_NS))
    records = IndexedJSONL(lines)
    assert [records.read_raw(n) for n in range(len(records))] == lines.read_bytes().splitlines()
    assert index.stat().st_mtime_ns == MTIME_NS


def test_a_holdout_of_two_keys_keeps_its_first_keys_bytes(release, tmp_path):
    """The release let the second key choose its own side, so that dataset is not complete."""
    with pytest.raises(DistPrepError, match="the key that decides the holdout"):
        stored.run("all/web", release, release)
    stored.run("all/web", release, tmp_path / "now")
    now, then = (stable_files(each / "all", "web_text") for each in (tmp_path / "now", FIXTURE))
    assert now.keys() == then.keys()
    assert all(now[name] == then[name] for name in now if not name.endswith(".json"))


@pytest.mark.parametrize("name", UNCHANGED_JOBS)
def test_the_same_job_writes_the_same_bytes(shared, tmp_path, name):
    folder, prefix = os.path.split(name)
    assert stored.facts_of(stored.run(name, shared, tmp_path)) == FACTS[name]
    assert stable_files(tmp_path / folder) == stable_files(FIXTURE / folder, prefix)


@pytest.mark.parametrize("name", stored.LARGE)
def test_a_job_of_many_chunks_writes_the_same_bytes(tmp_path, name):
    assert stored.large_hashes(name, tmp_path) == FACTS[f"large {name}"]


def test_merge_and_shuffle_write_the_same_bytes(shared, tmp_path):
    stored.run_merge(shared, tmp_path)
    now, then = (stable_files(each / "merged") for each in (tmp_path, FIXTURE))
    del now["web.skipped.jsonl"]  # the release lost this, and its inputs' folders
    for files in now, then:
        files["web.json"] = re.sub(rb'"name": ".*/', b'"name": "', files["web.json"])
    assert now == then
    stored.run_shuffle(shared, tmp_path)
    name = "lines/shuffled.jsonl"  # its index holds an mtime
    assert (tmp_path / name).read_bytes() == (FIXTURE / name).read_bytes()


@pytest.mark.parametrize("packing", stored.PACKINGS)
@pytest.mark.parametrize("name", stored.SOURCES)
def test_a_loader_state_resumes_with_the_same_rows(shared, name, packing):
    state, rows = LOADERS[f"{name}, {packing}"]
    resumed, fresh = (stored.open_loader(shared, name, packing) for _ in range(2))
    resumed.load_state_dict(state)
    assert next_rows(resumed, AFTER) == rows
    if name != "parsed text":  # a new run gives `encode`'s documents: see test_one_recipe.py
        assert next_rows(fresh, BEFORE + AFTER)[BEFORE:] == rows
