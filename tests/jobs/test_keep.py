"""--keep: a document's fields stay with it."""

import json
from pathlib import Path

import duckdb
import pytest
from pyarrow import parquet

from dist_prep import TokenDataset
from tests.helpers import refusal, tool, write
from tests.team import Alone

KEEP = ["n", "meta.source", "score"]


def rows(numbers):
    return [
        {"text": f"text {n} " + "é" * (n % 40), "n": n, "meta": {"source": "ab\n中"[n % 4]}}
        | ({"score": n / 2 if n % 2 else n} if n > 30 else {})
        for n in numbers
    ]


def check(prefix):
    dataset = TokenDataset(prefix)
    for number in range(len(dataset)):
        (row,) = rows([int(dataset.text(number).split()[1])])
        wanted = {"n": row["n"], "meta.source": row["meta"]["source"], "score": row.get("score")}
        assert dataset.fields(number) == wanted and dataset.text(number) == row["text"]
    return len(dataset)


@pytest.mark.parametrize(
    "options",
    [
        {"where": "n % 3", "shard_size": "4K"},
        {"shuffle": True, "holdout": 0.2, "near_dedup": 0.8, "max_tokens": 9000},
        {"shard_input": "16K", "holdout": 0.2},
        {"shard_input": "16K", "shuffle": True},
    ],
    ids=str,
)
def test_fields_follow_their_documents(ranks, options):
    source = write("a.jsonl", rows([*range(1500), 5, 7]))
    summary = ranks.encode(source, keep=KEEP, **options)
    assert sum(map(check, summary.datasets)) == summary.documents + summary.held_out > 200


def test_through_an_append_and_a_merge(ranks):
    ranks.encode(write("a.jsonl", rows(range(50))), keep=KEEP)
    ranks.encode(write("b.jsonl", rows(range(50, 90))), keep=KEEP, append=True)
    ranks.encode(write("c.jsonl", rows(range(90, 99))), "more", keep=KEEP)
    ranks.merge(["out/web", "more"], "both", shard_size="1K")
    assert check("both") == 99
    assert TokenDataset("both").origin(51) == (str(Path("b.jsonl").resolve()), 2)
    ranks.encode(write("d.jsonl", ["no fields"] * 20), "bare")
    ranks.merge(["bare", "more"], "mixed")
    assert [TokenDataset("mixed").fields(n).get("n") for n in (19, 20)] == [None, 90]
    with refusal("--keep was"):
        ranks.encode("d.jsonl", append=True)


def test_other_tools_and_commands_read_them(here):
    summary = Alone().encode(write("a.jsonl", rows(range(100))), keep=KEEP, holdout=0.1)
    dataset = TokenDataset("out/web")
    query = """SELECT "meta.source", count(*) FROM 'out/web.fields.jsonl' GROUP BY 1"""
    counts = dict(duckdb.sql(query).fetchall())
    by = json.loads(
        tool("info", "out/web", "--by", "meta.source", "--json", cwd=".", ranks=2).stdout
    )
    assert {each["value"]: each["documents"] for each in by} == counts and len(counts) == 4
    assert sum(each["tokens"] for each in by) == summary.tokens
    assert "--keep url" in tool("info", "out/web", "--by", "url", cwd=".", code=2).stderr
    assert json.dumps(dataset.fields(0)) in tool("show", "out/web", 0, cwd=".").stdout

    Alone().export("out/web", "hf", "hf")
    train, valid = map(parquet.read_table, sorted(Path("hf/data").iterdir()))
    assert train.schema == valid.schema and str(train.schema.field("score").type) == "double"
    assert train.drop_columns("input_ids").to_pylist() == list(
        map(dataset.fields, range(len(dataset)))
    )

    tool("verify", "out/web", "--source", cwd=".")
    path = Path("out/web.fields.jsonl")
    path.write_bytes(path.read_bytes().replace(b'"a"', b'"c"', 1))
    assert "web.fields.jsonl" in tool("verify", "out/web", cwd=".", code=1).stderr


def test_a_field_that_no_record_has_is_refused(here):
    with refusal("--keep names the field ulr", "found text"):
        Alone().encode(write("a.jsonl", ["text"]), keep="ulr")
