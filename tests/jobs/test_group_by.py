"""`--group-by` against a naive version."""

import json
import random
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dist_prep import TokenDataset
from dist_prep.permutation import Permutation
from tests.helpers import (
    MISTRAL,
    ROOT,
    documents,
    faulty,
    manifest,
    processor,
    real_texts,
    refusal,
    sh,
    stored,
    tool,
    write,
)
from tests.team import Alone, team

BOS, EOS = 1, 2


def records(seed, count):
    rng = random.Random(seed)
    values = [None, "big", "big", "big", 7, *(f"repo {n}" for n in range(count // 8))]
    return [
        {
            "text": rng.choice(real_texts(60, 200)),
            "repo": rng.choice(values),
            "k": rng.randrange(9) // 8,
        }
        for _ in range(count)
    ]


def naive(rows, limit):
    """For each document: the number of its first record, its tokens, and its fields."""
    encode, found, last, seen = processor().encode, [], {}, set()
    for number, row in enumerate(rows):
        if row["text"] in seen and row.get("dedup"):
            continue
        seen.add(row["text"])
        value, ids = row["repo"], encode(row["text"])
        if value is None or value not in last or len(last[value][1]) + len(ids) + 1 > limit:
            header = [] if value is None else encode(f"# {value}")
            last[value] = number, [BOS, *header], {"_group": value, "k": row["k"], "_members": []}
            found.append(last[value])
        _, tokens, fields = last[value]
        fields["_members"].append([0, number + 1, len(tokens), len(tokens) + len(ids)])
        fields["k"] = row["k"] if fields["k"] == row["k"] else None
        tokens += ids
    return [(first, [*tokens, EOS], fields) for first, tokens, fields in found]


JOB = {"group_by": "repo", "group_header": "# {_group}", "bos": True, "keep": "k"}


JOBS = given(
    seed=st.integers(0, 999),
    count=st.sampled_from([1, 40, 900]),
    limit=st.sampled_from([1, 300, 10**6]),
    shards=st.sampled_from([{}, {"shard_input": "8K"}, {"shard_size": "8K"}]),
    flags=st.fixed_dictionaries(dict.fromkeys(["shuffle", "dedup", "holdout"], st.booleans())),
)
GROUPING = "dist_prep.jobs.encode.store.grouping"
KILLED_AT = ["_first_pieces", "Grouping._by_place", "_later_pieces", "_pieces"]


def check_against_the_naive_version(encode, seed, count, limit, shards, flags):
    rows = [each | {"dedup": flags["dedup"]} for each in records(seed, count)]
    wanted, out = naive(rows, limit), f"{mkdtemp(dir='.')}/web"
    if flags["shuffle"]:
        order = Permutation(count, "shuffle", 0)(np.arange(count))
        wanted.sort(key=lambda each: order[each[0]])
    flags = flags | {"holdout": 0.2 if flags["holdout"] and count > 100 else None}
    job = JOB | flags | shards | {"group_tokens": limit, "memory": "256K"}
    done, values = encode(write("a.jsonl", rows), out, **job), []
    assert done.documents + done.held_out == len(wanted)
    assert done.skipped.get("grouped", 0) == sum(len(e[2]["_members"]) - 1 for e in wanted)
    for prefix in done.datasets:
        found = TokenDataset(prefix)
        got = [(found.origin(n).line - 1, e.tolist(), found.fields(n)) for n, e in enumerate(found)]
        firsts = {each[0] for each in got}
        assert got == [each for each in wanted if each[0] in firsts]
        values.append({each[2]["_group"] for each in got} - {None})
    assert len(set.union(*values)) == sum(map(len, values))


@settings(max_examples=12)
@JOBS
def test_it_equals_the_naive_version(ranks, seed, count, limit, shards, flags):
    check_against_the_naive_version(ranks.encode, seed, count, limit, shards, flags)


@pytest.fixture(scope="module")
def eight_ranks():
    with team(8) as eight:
        yield eight


@pytest.mark.slow
@settings(max_examples=12)
@JOBS
def test_it_equals_the_naive_version_on_eight_ranks_after_a_kill(
    here, eight_ranks, seed, count, limit, shards, flags
):
    def killed_and_resumed(source, out, **job):
        Path("job.toml").write_text(
            "".join(f"{name} = {json.dumps(each)}\n" for name, each in job.items() if each)
        )
        fault = {"at": f"{GROUPING}:{KILLED_AT[seed % 4]}", "do": "kill all 0"}
        command = "encode", source, "-o", out, "--tokenizer", MISTRAL, "--config", "job.toml"
        killed = faulty(fault, *command, ranks=[1, 3][seed % 2])
        sh(*killed, cwd=".", env={"PYTHONPATH": str(ROOT)}, code="fail")
        assert Path(f"{out}.work").is_dir() and not Path(f"{out}.json").exists()
        return eight_ranks.encode(source, out, **job)

    check_against_the_naive_version(killed_and_resumed, seed, count, limit, shards, flags)


def test_partitions_that_spill_one_after_another(here):
    rows = [{"text": f"text {n}", "repo": n % 50, "k": n // 1500} for n in range(4500)]
    job = {"group_by": "repo", "partition_by": "k"}
    Alone().encode(write("a.jsonl", rows), "spilled", memory="256K", **job)
    Alone().encode("a.jsonl", "held", **job)
    for k in range(3):
        assert documents(f"spilled/{k}/data") == documents(f"held/{k}/data")


def test_eight_ranks_and_kills_give_the_same_bytes(here):
    job = ["encode", write("a.jsonl", records(0, 3000)), "--tokenizer", MISTRAL, "--shuffle"]
    job += ["--group-by", "repo", "--holdout", 0.2, "--memory", "256K", "-o"]
    tool(*job, "whole", cwd=".")
    fault = {"at": f"{GROUPING}:_later_pieces", "do": "kill all 0"}
    sh(*faulty(fault, *job, "killed", ranks=3), cwd=".", env={"PYTHONPATH": str(ROOT)}, code="fail")
    tool(*job, "killed", ranks=8, cwd=".")
    endings = ".bin", ".idx", ".json", ".src", ".fields.jsonl", "_valid.bin"
    assert stored("killed", endings) == stored("whole", endings)


@pytest.fixture
def repositories(ranks):
    for path, text in {"a/x": "one", "b/x": "two </s>", "a/y": "three", "a/z": "one"}.items():
        write(f"repos/{path}.py", text)
    files = {"include": "*.py", "text_unit": "file", "near_dedup": 0.8, "dedup_by": "text"}
    marked = {"template": "<s>{_path} {text}", "special_tokens": "parse"}
    grouped = {"group_by": '_path.split("/")[0]', "group_header": "<s>{_group}"}
    ranks.encode(
        "repos", "code", **files, **marked, **grouped, keep=["n=len(text)", "py=_path > ''"]
    )


def test_the_other_commands_see_the_members(repositories):
    first, second = documents("code")
    assert (first.count(BOS), first.count(EOS), second.count(EOS)) == (3, 1, 1)
    assert manifest("code")["counts"]["skipped"] == {"duplicate": 1, "grouped": 1}
    Alone().encode("code", "child", where="py")
    for prefix in "code", "child":
        assert (
            "member: " + str(Path("repos/a/y.py").absolute())
            in tool("show", prefix, 0, cwd=".").stdout
        )
        (found,) = json.loads(tool("find", prefix, "--text", "three", "--json", cwd=".").stdout)
        assert found["input"].endswith("a/y.py")
        tool("verify", prefix, "--source", cwd=".")
        for field in "n", "_path":
            with refusal(f"differ in {field}", "the raw input"):
                Alone().encode(prefix, "other", where=field)


def test_a_dataset_is_grouped_within_its_partitions_and_sides(ranks):
    rows = [{"text": f"text {n}", "to": f"{n % 3}@b.org", "p": n % 2} for n in range(60)]
    ranks.encode(write("a.jsonl", rows), "flat", keep=["to", "p"], partition_by="p", holdout=0.4)
    done = ranks.encode("flat", "joined", group_by="to", redact="email")
    assert (done.documents, done.held_out) == (6, 6)
    assert TokenDataset("joined/0/data").fields(0)["_group"] == "email@example.com"
    tool("verify", "joined", "--source", cwd=".")
    with refusal("grouped already", "flat"):
        ranks.encode("joined", "again", group_by="p")


def test_a_budget_takes_whole_groups(ranks):
    rows = records(1, 200)
    wanted = [each[1] for each in naive(rows, 10**6)][:5]
    done = ranks.encode(write("a.jsonl", rows), **JOB, max_tokens=sum(map(len, wanted)) + 1)
    assert documents("out/web") == wanted and done.held_out == 0


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"chosen": "a", "rejected": "b"}, "pairs"),
        ({"append": True}, "old group"),
        ({"count": 3, "shuffle": True}, "parts of groups"),
        ({"group_header": "{text}"}, "only {_group}"),
        ({"group_by": "rep"}, "rep"),
        ({"group_by": None}, "need --group-by"),
    ],
)
def test_what_cannot_work_is_refused(here, more, words):
    with refusal(words):
        Alone().encode(write("a.jsonl", records(0, 9)), **JOB | more)


def test_a_later_holdout_keeps_a_groups_documents_together(here):
    Alone().encode(write("a.jsonl", records(2, 200)), "joined", **JOB, group_tokens=1)
    sides = map(TokenDataset, Alone().encode("joined", holdout=0.5).datasets)
    train, valid = ({each.fields(n)["_group"] for n in range(len(each))} for each in sides)
    assert train & valid <= {None}
