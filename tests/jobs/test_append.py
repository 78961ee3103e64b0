"""`--append`."""

import json
import os
import re
import shlex
import shutil

import pytest

from dist_prep import DistPrepError, TokenDataset, encode
from dist_prep.cluster.comm import OneProcess
from dist_prep.datasets.dataset import Dataset
from dist_prep.jobs.inspect.verify import check_blocks
from dist_prep.loader.loader import Loader
from tests.helpers import MISTRAL, ROOT, documents, expected, manifest, stored, tool, write_jsonl
from tests.loading import loader, take
from tests.marks import seeds_for
from tests.sharding import FLAGS, SHARDED, contents, files, kill, write_inputs

PAIR = {"tokenizer": MISTRAL, "on_error": "skip"}
FIRST = {"pair": PAIR, "shard-size": PAIR | {"shard_size": "64K"}, "shard-input": SHARDED}
MOMENTS = [
    ("output.whole_shards:ShardWriter.add", 2),
    ("storage.writing:place", 6),
    ("storage.writing:commit", 2),
    ("output.work_folder:Workspace.delete", 3),
    ("storage.writing:put", 2),
    ("jobs.encode.resume.finished_shards:write_checked", 2),
    ("jobs.encode.run:discard_parts", 1),
]


@pytest.fixture
def source(tmp_path):
    return write_inputs(tmp_path / "in", "b")


@pytest.mark.parametrize("first", FIRST)
def test_new_documents_follow_the_old(source, out, tmp_path, first, caplog):
    encode(source, out, holdout=0.1, **FIRST[first])
    for name in "ac":
        encode(write_inputs(source, name), out, append=True, holdout=0.1, **SHARDED)
    assert ("--data-path has changed" in caplog.text) == (first == "pair")
    whole = tmp_path / "whole"
    encode([source / f"{name}.jsonl" for name in "bac"], whole, holdout=0.1, **PAIR)
    for split in ("", "_valid"):
        assert contents(f"{out}{split}") == contents(f"{whole}{split}")
        assert manifest(f"{out}{split}")["counts"] == manifest(f"{whole}{split}")["counts"]
    assert stored(out, [".skipped.jsonl"]) == stored(whole, [".skipped.jsonl"])
    before = files(out.parent)
    again = encode(source, out, append=True, holdout=0.1, **SHARDED)
    assert again.already_complete and not again.appended
    assert files(out.parent) == before and "web.bin" not in before
    tool("verify", out, "--source")


def test_a_shuffle_mixes_only_the_new(source, out):
    encode(source, out, shuffle=True, **SHARDED)
    old = contents(out)
    summary = encode(write_inputs(source, "a"), out, append=True, shuffle=True, **SHARDED)
    assert sum(len(TokenDataset(shard)) for shard in summary.appended) == 150
    now = contents(out)
    lines = [line for _, _, line in now[len(old) :]]
    assert now[: len(old)] == old and len(lines) == 150 and lines != sorted(lines)


def test_refusals(source, out):
    encode(source, out, **PAIR)
    before = files(out.parent)
    write_inputs(source, "a")
    for options, word in [({"bos": True}, "bos"), ({"shuffle": True}, "shuffle|seed")]:
        with pytest.raises(DistPrepError, match=f"(?i)needs the options.*({word})"):
            encode(source, out, append=True, **PAIR, **options)
    write_inputs(source, "b", 100)
    with pytest.raises(DistPrepError, match=r"has changed.*b\.jsonl"):
        encode(source, out, append=True, **PAIR)
    assert files(out.parent) == before


def test_a_foreign_pair_is_refused(source, out):
    encode(source, out, **PAIR)
    os.remove(f"{out}.json")
    before = files(out.parent)
    with pytest.raises(DistPrepError):
        encode(write_inputs(source, "a"), out, append=True, **PAIR)
    assert files(out.parent) == before


@pytest.mark.parametrize("first", FIRST)
@pytest.mark.parametrize("packing", ["concat", "best-fit"])
def test_readers_go_on_with_what_they_had(source, out, first, packing):
    encode(source, out, **FIRST[first])
    options = {"seq_len": 512, "batch_size": 2, "packing": packing}
    wanted = list(take([loader(out, **options)], 400).values())
    running, reader, old = loader(out, **options), TokenDataset(out), documents(out)
    take([running], 10)
    state = running.state_dict()
    encode(write_inputs(source, "a"), out, append=True, **SHARDED)
    resumed = loader(out, **options)
    resumed.load_state_dict(state)
    for each in (running, resumed):
        assert list(take([each], 390).values()) == wanted[10:]
    assert [each.tolist() for each in reader] == old
    assert list(take([loader(out, **options)], 400).values()) != wanted


@pytest.mark.parametrize("name", ["web", "release/shards/web", "release/holdout/web"])
def test_datasets_of_release_0_1_take_an_append(tmp_path, name):
    prefix = shutil.copytree(ROOT / "tests" / "fixtures" / "v1", tmp_path / "v1") / name
    old, facts = contents(prefix), manifest(prefix)
    options = {"bos": facts["tokenizer"]["bos"] is not None, "holdout": facts["options"]["holdout"]}
    texts = [f"new text {n}" for n in range(20)]
    encode(write_jsonl(tmp_path / "new.jsonl", texts), prefix, append=True, **PAIR, **options)
    now = contents(prefix)
    assert now[: len(old)] == old and len(now) > len(old)
    assert all(tokens[options["bos"] :] in expected(texts) for tokens, _, _ in now[len(old) :])
    check_blocks(OneProcess(), [Dataset(prefix)], ids=True)


def test_dataset_v2():
    """Never regenerate this fixture: add a version."""
    folder = ROOT / "tests" / "fixtures" / "v2"
    found = contents(folder / "web")
    assert [tokens for tokens, _, _ in found] == expected(["one", "two", "three", "four", "five"])
    assert [(name[0], line) for _, name, line in found] == list(
        zip("aabbc", [1, 3, 1, 2, 1], strict=True)
    )
    assert manifest(folder / "web")["version"] == 2
    assert Dataset(folder / "web").manifest.earlier(1).documents == 4
    tool("verify", folder / "web")


@pytest.mark.parametrize("seed", seeds_for(MOMENTS))
def test_an_append_killed_at_a_random_moment(source, out, tmp_path, seed):
    clean, options = tmp_path / "clean" / "web", list(FIRST.values())[seed % 3]
    for prefix in (out, clean):
        encode(source, prefix, holdout=0.1, **options)
    old = contents(out)
    encode(write_inputs(source, "ac"), clean, append=True, holdout=0.1, **SHARDED)
    kill(seed, ["encode", source, "-o", out, "--append", "--holdout", 0.1, *FLAGS], MOMENTS)
    assert contents(out) in (old, contents(clean))
    check_blocks(OneProcess(), [Dataset(out), Dataset(f"{out}_valid")], ids=True)
    encode(source, out, append=True, holdout=0.1, **SHARDED)
    assert files(out.parent) == files(clean.parent)


def test_a_resumed_run_takes_new_shards_as_a_source_of_their_own(source, out):
    options = {"seq_len": 16, "batch_size": 1, "tensors": "numpy"}
    encode(source, out, **SHARDED)
    before, old = set(out.parent.glob("*.idx")), Loader({"web": out}, **options)
    next(iter(old))
    encode(write_inputs(source, "ac"), out, append=True, **SHARDED)
    (new := out.parent / "new.json").write_text(
        json.dumps(sorted(map(str, set(out.parent.glob("*.idx")) - before)))
    )
    resumed = Loader({"web": out, "new": new}, weights=[1, 1], **options)
    resumed.load_state_dict(old.state_dict())
    found = [resumed.locate(sample) for sample in range(1, 40)]
    of_web = [each.spans for each in found if each.source == "web"]
    assert of_web == [old.locate(sample).spans for sample in range(1, 1 + len(of_web))]
    assert 0 < len(of_web) < 39


def test_the_commands_that_an_append_suggests_run_as_printed(source, tmp_path, caplog):
    def output_of_command_in(message):
        return tool(*shlex.split(re.search("`dist-prep (.*?)`", message)[1])).stdout

    encode(source, out := tmp_path / "my web", **PAIR)
    encode(write_inputs(source, "a"), out, append=True, **SHARDED)
    assert "my web-00000" in output_of_command_in(caplog.text)
    with pytest.raises(DistPrepError, match="needs the options") as refused:
        encode(write_inputs(source, "c"), out, append=True, bos=True, **SHARDED)
    assert 'on_error = "skip"' in output_of_command_in(str(refused.value))
