"""Folders as other tools leave them: the right records once, and a word about the rest."""

import gzip
import json
import re
from pathlib import Path

import pyarrow
import pytest
from pyarrow import parquet

from dist_prep import DistPrepError, encode
from dist_prep.datasets.run import read_run
from tests.helpers import MISTRAL, documents, expected, jsonl, tool

GOOD, OTHER = ["wanted", "also wanted"], ["unwanted"]


def lay_out(folder, files):
    """A list is a file of records in the format of its name; anything else is its content."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, list):
            path.write_text(content if isinstance(content, str) else json.dumps(content))
        elif name.endswith(".parquet"):
            parquet.write_table(pyarrow.table({"text": content}), path)
        elif name.endswith(".arrow"):
            rows = pyarrow.table({"text": content})
            with pyarrow.ipc.new_stream(str(path), rows.schema) as writer:
                writer.write_table(rows)
        else:
            path.write_bytes((gzip.compress if name.endswith(".gz") else bytes)(jsonl(content)))
    return folder


def action(verb, name, **more):
    return json.dumps({verb: {"path": name, **more}}) + "\n"


LOG = "_delta_log/%020d.json"
CARD = "---\nconfigs:\n- config_name: default\n  data_files:\n  - path: data/*\n"
CARD += "- config_name: small\n  data_files:\n  - path: sample/*\n---\n"
SPLITS = {
    "data/train-00000-of-00001.parquet": GOOD,
    "data/validation-00000-of-00001.parquet": OTHER,
}
LAYOUTS = {
    "datasets cache": {
        "x/json-train.arrow": GOOD,
        "x/cache-0123456789abcdef_00000_of_00002.arrow": OTHER,
    },
    "spark": {
        "part-0.json": GOOD,
        "_temporary/0/part-1.json": OTHER,
        "_SUCCESS": "",
        ".part-0.json.crc": "x",
    },
    "databricks": {
        "part-0-tid-2-a.json": GOOD,
        "part-0-tid-1-a.json": OTHER,
        "part-0-tid-3-a.json": OTHER,
        "_committed_2": {"removed": ["part-0-tid-1-a.json"]},
        "_started_2": "",
        "_started_3": "",
    },
    "delta": {
        "day=a b/new.parquet": GOOD,
        "old.parquet": OTHER,
        "never committed.parquet": OTHER,
        LOG % 0: action("add", "old.parquet"),
        LOG % 1: action("remove", "old.parquet") + action("add", "day=a%20b/new.parquet"),
    },
    "dolma": {"documents/0.json.gz": GOOD, "attributes/q/0.json.gz": OTHER},
    "hub cache": {
        "snapshots/b/a.jsonl": GOOD,
        "snapshots/a/a.jsonl": OTHER,
        "blobs/9c": OTHER,
        "refs/main": "b",
    },
    "side files": {
        "a.jsonl": GOOD,
        "provenance.json": '{\n "id": "x"\n}',
        "stats.json": {"id": "x"},
    },
    "other formats": {
        "a.jsonl": GOOD,
        "notes.txt": "no",
        "t.csv": "text\nno",
        "b.json": '[{"text": "no"}]',
    },
    "downloads": {"a.jsonl": GOOD, "b.jsonl.incomplete": OTHER, "c.incomplete/c.jsonl": OTHER},
}


@pytest.mark.parametrize("pattern", ["", "/*", "/**"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_only_the_live_records_are_read_and_the_rest_is_reported(tmp_path, out, layout, pattern):
    folder = lay_out(tmp_path / "d", LAYOUTS[layout])
    encode(f"{folder}{pattern}", out, tokenizer=MISTRAL, index_dir=tmp_path / "indexes")
    assert documents(out) == expected(GOOD)
    run = json.loads(Path(f"{out}.run.json").read_text())
    left = [path for paths in run["left_out"].values() for path in paths]
    unread = [name for name, content in LAYOUTS[layout].items() if content is not GOOD]
    for name in unread if not pattern else ():
        assert any((folder / name).is_relative_to(path) for path in left), name


@pytest.mark.parametrize(
    ("files", "words", "remedy"),
    [
        (
            {"a.jsonl": GOOD, "a.jsonl.gz": GOOD},
            "--exclude '*.jsonl.gz'",
            {"exclude": "*.jsonl.gz"},
        ),
        (
            {"a.jsonl": GOOD, "a.parquet": GOOD},
            "a.parquet may hold the same",
            {"include": "*.parquet"},
        ),
        (
            {"a.jsonl": GOOD[:1], "a.jsonl.gz": GOOD[:1], "b.jsonl.gz": GOOD[1:]},
            "--exclude '*.jsonl',",
            {"exclude": "*.jsonl"},
        ),
        (
            {"a.jsonl": [], "b.jsonl": GOOD[:1], "b.jsonl.gz": GOOD[:1], "c.jsonl.gz": GOOD[1:]},
            "--exclude b.jsonl.gz,",
            {"exclude": "b.jsonl.gz"},
        ),
        (SPLITS, "train, validation. Pass --split train", {"split": "train"}),
        ({"en/train/0.jsonl": OTHER, "en/dev/0.jsonl": GOOD}, "--split", {"split": "validation"}),
        (
            {"train_sft-0.jsonl": GOOD, "train_gen-0.jsonl": OTHER, "test_sft-0.jsonl": OTHER},
            "--split",
            {"split": "train_sft"},
        ),
        (
            {"README.md": CARD, "data/0.jsonl": GOOD, "sample/0.jsonl": GOOD},
            "--include 'data/*'",
            {"include": "data/*"},
        ),
        (
            {"a.parquet": GOOD, LOG % 10: action("add", "a.parquet")},
            "Delta table whose early log",
            None,
        ),
        (
            {"a.parquet": GOOD, LOG % 0: action("add", "a.parquet", deletionVector={"x": 1})},
            "deletion vectors",
            None,
        ),
        ({"data/a.parquet": GOOD, "metadata/v1.metadata.json": {}}, "Iceberg", None),
        (
            {"snapshots/a/a.jsonl": GOOD, "snapshots/b/a.jsonl": GOOD, "blobs/x": ""},
            "2 revisions",
            None,
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_ambiguous_folder_stops_and_gives_the_flag(tmp_path, out, files, words, remedy):
    folder = lay_out(tmp_path / "d", files)
    with pytest.raises(DistPrepError, match=re.escape(words)):
        encode(folder, out, tokenizer=MISTRAL)
    if remedy:
        encode(folder, out, tokenizer=MISTRAL, **remedy)
        assert documents(out) == expected(GOOD)


def test_files_that_are_named_are_chosen_among(tmp_path, out):
    named = sorted(lay_out(tmp_path, SPLITS).glob("data/*"))
    with pytest.raises(DistPrepError, match="--split train"):
        encode(named, out, tokenizer=MISTRAL)
    assert encode(named, f"{out}2", tokenizer=MISTRAL, split="train").records == 2
    assert encode(tmp_path / "data", f"{out}3", tokenizer=MISTRAL, split="all").records == 3


@pytest.mark.parametrize("flag", ["split", "include"])
def test_a_choice_that_leaves_nothing_is_named_as_the_cause(tmp_path, out, flag):
    with pytest.raises(DistPrepError, match=f"[Cc]heck .*--{flag}"):
        encode(lay_out(tmp_path, {"a.jsonl": GOOD}), out, tokenizer=MISTRAL, **{flag: "x"})


@pytest.mark.parametrize("given", ["files", "folders", "meta file"])
def test_a_split_is_found_where_the_named_paths_differ(tmp_path, out, given):
    files = {"test/en/a.jsonl": OTHER, "train/en/a.jsonl": GOOD}
    folder = lay_out(tmp_path / "d", files | {"all.json": json.dumps(list(files))})
    pattern = {"files": "*/en/*", "folders": "*/en", "meta file": "all.json"}[given]
    encode(sorted(folder.glob(pattern)), out, tokenizer=MISTRAL, split="train")
    assert documents(out) == expected(GOOD)


def test_including_a_folder_does_not_settle_its_twins(tmp_path, out):
    folder = lay_out(tmp_path / "d", {"en/a.jsonl": GOOD, "en/a.jsonl.gz": GOOD})
    with pytest.raises(DistPrepError, match="the same records"):
        encode(folder, out, tokenizer=MISTRAL, include="en")
    for both in ("*", ["*.jsonl", "*.gz"]):
        assert encode(folder, out, tokenizer=MISTRAL, include=both, overwrite=True).records == 4


@pytest.mark.parametrize(
    ("layout", "pattern", "stale"),
    [("delta", "**/*.parquet", "never committed"), ("datasets cache", "x/*", "cache-0123")],
)
def test_stale_files_that_the_shell_names_are_left_out(tmp_path, out, layout, pattern, stale):
    named = sorted(lay_out(tmp_path / "d", LAYOUTS[layout]).glob(pattern))
    encode(named, out, tokenizer=MISTRAL)
    encode(tmp_path / "d", f"{out}2", tokenizer=MISTRAL)
    assert documents(out) == documents(f"{out}2")
    assert stale in str(read_run(str(out)).left_out)


@pytest.mark.parametrize(
    ("files", "patterns"),
    [
        ({"me/.cache/a.jsonl": GOOD}, ["*/.cache/*.jsonl"]),
        ({"README.md": CARD, "data/0.jsonl": GOOD, "sample/0.jsonl": OTHER}, ["d*/*.jsonl"]),
        (
            {"dataset_dict.json": {"splits": ["a", "b"]}, "a/0.arrow": GOOD, "b/0.arrow": OTHER},
            ["a*/*.arrow"],
        ),
        ({"code/a.jsonl": GOOD[:1], "license/a.jsonl": GOOD[1:]}, ["code", "license"]),
        ({"a.jsonl": GOOD[:1], "b.txt.gz": GOOD[1:]}, [""]),
        ({"a.txt": '{ "text": "wanted" }\n{ "text": "also wanted" }\n'}, ["a.txt"]),
        ({"a.txt": '{"text": "cut\n' + jsonl(GOOD).decode()}, ["a.txt"]),
    ],
)
def test_inputs_that_leave_no_doubt_are_read(tmp_path, out, files, patterns):
    folder = lay_out(tmp_path / "d", files)
    encode([f"{folder}/{each}" for each in patterns], out, tokenizer=MISTRAL, on_error="skip")
    assert documents(out) == expected(GOOD)


def test_include_takes_other_formats_beside_jsonl(tmp_path, out):
    folder = lay_out(tmp_path / "d", {"a.jsonl": GOOD[:1], "b.txt": GOOD[1], "c.md": "# no"})
    tool(
        "encode",
        folder,
        "-o",
        out,
        "--tokenizer",
        MISTRAL,
        "--include",
        "*.jsonl",
        "--include",
        "*.txt",
    )
    assert documents(out) == expected(GOOD)
    encode(folder, out, tokenizer=MISTRAL, include="*.md", text_unit="file", overwrite=True)
    assert documents(out) == expected(["# no"])


def test_two_names_for_one_blob_are_two_files(tmp_path, out):
    lay_out(tmp_path, {"blobs/9c": GOOD, "snapshots/r/README.md": ""})
    for name in "ab":
        (tmp_path / "snapshots" / "r" / f"{name}.jsonl").symlink_to("../../blobs/9c")
    assert encode(tmp_path / "snapshots" / "r", out, tokenizer=MISTRAL).records == 4


@pytest.mark.parametrize("shell", [False, True])
def test_the_output_may_lie_among_the_inputs(tmp_path, shell):
    lay_out(tmp_path, {"a.jsonl": jsonl(GOOD).decode() + "{", "README.md": "", "_SUCCESS": ""})

    def run():
        inputs = sorted(tmp_path.iterdir()) if shell else f"{tmp_path}/*"
        return encode(inputs, tmp_path / "o", tokenizer=MISTRAL)

    with pytest.raises(DistPrepError, match="not JSON"):
        run()
    lay_out(tmp_path, {"a.jsonl": GOOD})
    assert run().records == 2 and run().already_complete
