"""What the last release stored opens, and is reused unless its rules have changed."""

import json
import shutil

import pytest

from dist_prep import TokenDataset
from tests.helpers import MISTRAL, documents, refusal, texts_of, tool, write
from tests.release.stored_6782a44 import CHAT, FIXTURE, JOBS, LOADERS, next_rows, open_loader
from tests.team import Alone

REVISED = {"sketched": "--near-dedup", "clean": "--decontaminate"}
UNCHANGED = [name for name in JOBS if name not in REVISED]


@pytest.fixture(autouse=True)
def _release(here):
    shutil.copytree(FIXTURE, here, dirs_exist_ok=True)


@pytest.mark.parametrize("name", UNCHANGED)
def test_a_rerun_is_already_complete(name):
    assert Alone().encode("a.jsonl", name, **JOBS[name]).already_complete


@pytest.mark.parametrize("name", REVISED)
def test_a_dataset_of_older_rules_is_not_complete(name):
    for more in {}, {"append": True}:
        with refusal(REVISED[name]):
            Alone().encode(["a.jsonl", "b.jsonl"][len(more)], name, **JOBS[name], **more)


@pytest.mark.parametrize("name", ["chats", "mapped", "fields", "pairs"])
def test_an_append_goes_on(name):
    grown = Alone().encode("b.jsonl", name, append=True, **JOBS[name])
    whole = Alone().encode(["a.jsonl", "b.jsonl"], "whole", **JOBS[name])
    assert list(map(documents, grown.datasets)) == list(map(documents, whole.datasets))


@pytest.mark.parametrize("name", ["sketched", "clean", "parts", "fields_valid"])
def test_it_verifies(name):
    assert "checksums" in tool("verify", name, cwd=".").stdout


def test_its_function_is_still_known():
    flags = "--source", "--tokenizer", MISTRAL, "--map", "f.py:f"
    assert "13 documents equal" in tool("verify", "mapped", *flags, cwd=".").stdout


def test_its_fields_and_its_skip_list_are_read():
    assert TokenDataset("parts/de/data").fields(1) == {"n": 3}
    assert "a.jsonl:13 is duplicate" in tool("show", "parts", "--dropped", cwd=".").stdout


@pytest.mark.parametrize("name", LOADERS)
def test_a_loader_state_resumes(name):
    state, rows = json.loads((FIXTURE / "loaders.json").read_text())[name]
    (loader := open_loader(name)).load_state_dict(state)
    assert next_rows(loader) == rows


def test_the_chats_of_2e5837b_open_but_are_never_reused():
    assert texts_of("chats_2e5837b") == texts_of("chats")
    with refusal("rules for chats was 0, and is 1", "--overwrite"):
        Alone().encode("a.jsonl", "chats_2e5837b", **CHAT)
    Alone().merge(["chats_2e5837b"], "merged")
    for name in "chats_2e5837b", "merged":
        with refusal("would mix", "rules for chats was 0"):
            Alone().encode("b.jsonl", name, append=True, assume="unchanged", **CHAT)


@pytest.mark.parametrize("change", [lambda old: old + b"my notes\n", lambda old: old[:-9]])
def test_a_skip_list_with_no_checksum_is_judged_by_its_entries(here, change):
    edited = change((here / "fields.skipped.jsonl").read_bytes())
    write("fields.skipped.jsonl", edited)
    for how in "append", "overwrite":
        with refusal("fields.skipped.jsonl"):
            Alone().encode("b.jsonl", "fields", **JOBS["fields"], **{how: True})
    assert (here / "fields.skipped.jsonl").read_bytes() == edited
