"""Damaged, renamed or misread files stop a job, and never pass for the right ones."""

import gzip
import io
import json
import os
import shutil
import tarfile
import tomllib
import zipfile
import zlib
from pathlib import Path

import pytest

from dist_prep import TokenDataset
from tests.helpers import (
    MISTRAL,
    T5,
    TOKENIZERS,
    documents,
    manifest,
    names,
    numbered,
    one_error,
    real_texts,
    refusal,
    texts_of,
    tool,
    write,
)
from tests.release.stored_6782a44 import TEMPLATE
from tests.team import Alone

LONG = "Which river flows through the old town and turns the wheel of the paper mill?"


def flip(path, at):
    data = bytearray(Path(path).read_bytes())
    data[at] ^= 1
    write(path, bytes(data))


def tar(name, members):
    with tarfile.open(name, "w") as archive:
        for member, texts in members.items():
            archive.add(write(f"unpacked/{member}", texts), member)
    return name


# Hive's folders


@pytest.mark.parametrize("how", [{}, {"append": True}], ids=str)
def test_a_renamed_hive_folder_counts_only_if_its_field_is_used(ranks, how):
    write("d/lang=en/a.jsonl", ["a"])
    ranks.encode("d", keep="lang")
    ranks.encode("d", "out/plain")
    os.rename("d/lang=en", "d/lang=de")
    with refusal('{"lang": "en"}', '{"lang": "de"}', "--overwrite"):
        ranks.encode("d", keep="lang", **how)
    assert ranks.encode("d", "out/plain", **how).already_complete


def test_a_hive_column_has_one_type(ranks):
    for value in "007", "7":
        write(f"d/k={value}/a.jsonl", [value])
    ranks.encode("d", "out/numbers", keep="k")
    assert TokenDataset("out/numbers").fields(0) == {"k": 7}
    write("d/k=x/a.jsonl", ["x"])
    with refusal('{"k": 7}', '{"k": "007"}'):
        ranks.encode("d", "out/numbers", keep="k", append=True)
    ranks.encode("d", keep="k")
    ranks.encode(write("e/k=08/a.jsonl", ["08"]), keep="k", append=True)
    assert [TokenDataset("out/web").fields(n)["k"] for n in range(4)] == ["007", "7", "x", "08"]
    assert "4 documents equal" in tool("verify", "out/web", "--source", cwd=".").stdout
    with refusal("both numbers and words", "Unpack it"):
        ranks.encode(tar("a.tar", {"k=7/a.jsonl": ["7"], "k=x/a.jsonl": ["x"]}), "t", keep="k")


# Side files


@pytest.mark.parametrize(("ending", "at"), [(".hash", 20), (".sketch", 20), (".src", 36)])
def test_a_search_for_copies_checks_the_earlier_dataset(ranks, ending, at):
    ranks.encode(write("a.jsonl", [LONG]), "old", near_dedup=0.8)
    flip("old" + ending, at)
    write("b.jsonl", ["b", LONG])
    with refusal(f"old{ending}: damaged"):
        ranks.encode("b.jsonl", near_dedup=0.8, dedup_against="old")
    with refusal(f"old{ending}: damaged"):
        ranks.encode("b.jsonl", "old", near_dedup=0.8, append=True)


@pytest.mark.parametrize(
    ("ending", "at", "commands"),
    [
        (".fields.jsonl", 6, ["show 0", "info --by n", "find --text b"]),
        (".mask", 16, ["show 0", "info"]),
        (".src", 36, ["show 0", "info"]),
        (".skipped.jsonl", 30, ["show --dropped", "info", "verify"]),
    ],
)
def test_commands_that_look_check_what_they_read(here, ending, at, commands):
    write("a.jsonl", [{"q": "a", "a": " b", "n": 4}] * 2)
    Alone().encode("a.jsonl", "web", prompt="q", completion="a", keep="n", dedup=True)
    flip("web" + ending, at)
    for command, *flags in map(str.split, commands):
        one_error(tool(command, "web", *flags, cwd=here, code="fail"), f"web{ending}")


@pytest.mark.parametrize("change", [lambda old: old + b"notes\n", lambda old: old[:-9]])
@pytest.mark.parametrize("options", [{}, {"partition_by": "len(text)"}], ids=str)
def test_a_skip_list_that_has_changed_is_the_users(ranks, change, options):
    ranks.encode(write("a.jsonl", numbered(3000) * 3), dedup=True, **options)
    (path,) = Path("out").rglob("*.skipped.jsonl")
    listed = manifest("out/web/6/data" if options else "out/web")["skip_list"]
    assert listed == {
        "size": path.stat().st_size,
        "checksum": f"{zlib.crc32(path.read_bytes()):08x}",
    }
    write(path, edited := change(path.read_bytes()))
    for how in ["overwrite"] if options else ["overwrite", "append"]:
        with refusal(path.name):
            ranks.encode(write("b.jsonl", ["b"]), dedup=True, **options, **{how: True})
    assert path.read_bytes() == edited


@pytest.mark.parametrize("name", ["web.skipped.jsonl", "web_valid.json", "web_valid.run.json"])
def test_a_refused_append_has_not_renamed_the_pair(ranks, name):
    ranks.encode(write("a.jsonl", ["a"]), holdout=0.01, dedup=True)
    write(f"out/{name}", "mine")
    before = names("out")
    with refusal(name):
        ranks.encode(write("b.jsonl", numbered(999) * 2), holdout=0.01, dedup=True, append=True)
    assert names("out") == before


# Lists


def zipped(data):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("list.txt", data)
    return file.getvalue()


NOT_LINES = {
    "list.zip": zipped("bad\n"),
    "list.parquet": b"PAR1\x00bad",
    "list.json": b'["bad", "worse"]',
    "indented.json.gz": gzip.compress(b'[\n "bad"\n]'),
    "numbers.json": b"[1, 2]",
    "list.jsonl": b'{"url": "bad"}\n',
    "list.csv": b"url,why\nbad,spam\n",
    "latin.txt": "fine\nb\xe4d\n".encode("cp1252"),
    "long.txt.gz": gzip.compress(b"a" * (20 << 20), 1),
}


@pytest.mark.parametrize("name", NOT_LINES)
def test_lines_refuses_what_it_would_not_match(here, name):
    write(name, NOT_LINES[name])
    with refusal(name, "one plain value on each line"):
        Alone().encode(write("a.jsonl", ["bad"]), where=f"text not in lines('{name}')")


def test_lines_says_how_many_it_loaded(here, caplog):
    write("list.txt", "[::1]\r\nbad\r\r" + "x" * 300_000 + "\n last ")
    write("a.jsonl", ["[::1]", "bad", "x" * 300_000, "last", "fine"])
    with caplog.at_level("INFO", "dist_prep"):
        Alone().encode("a.jsonl", where="text not in lines('list.txt')")
    assert texts_of() == ["fine"] and "loaded 4 lines from list.txt" in caplog.text


def test_flags_add_to_what_a_job_file_leaves_out(here):
    other = "A farmer plants seven rows of beans and fills three baskets from every row."
    for name in "one", "two":
        Alone().encode(write(f"{name}.jsonl", [name]), name, dedup=True)
        write(f"d/{name}.jsonl", [f"excluded {name}"])
    write("d/a.jsonl", [LONG, other, "one", "two", {"text": "fine", "a": 1, "b": 2}])
    write("first.jsonl", [LONG])
    write("second.jsonl", [other])
    lists = (
        'decontaminate = "first.jsonl"\ndedup_against = ["one"]\nexclude = ["one*"]\nkeep = ["a"]'
    )
    write("job.toml", f'inputs = "d"\noutput = "out/web"\ntokenizer = "{MISTRAL}"\n{lists}')
    more = "--decontaminate second.jsonl --dedup-against two --dedup-against ./one --exclude two*"
    tool("encode", "--config", "job.toml", *more.split(), "--keep", "b", cwd=here)
    assert texts_of() == ["fine"] and TokenDataset("out/web").fields(0) == {"b": 2}


@pytest.mark.parametrize("tokenizer", [T5, TOKENIZERS / "bert/tokenizer.json"], ids=["t5", "bert"])
def test_find_allows_for_what_the_tokenizer_changes(here, tokenizer):
    write("a.jsonl", ["Other text", "Dear Zoë,\nsee Example.com/Page  today"])
    Alone().encode("a.jsonl", tokenizer=tokenizer, no_eod=True)
    assert (
        "document 1"
        in tool("find", "out/web", "--text", "Zoë,\nsee Example.com/P", cwd=here).stdout
    )
    tool("find", "out/web", "--text", "Zoë,\nsaw", cwd=here, code=1)


# Wrong ids


@pytest.mark.parametrize(
    ("name", "beside"),
    [
        ("sentencepiece.bpe.model", {}),
        ("spiece.model", {"tokenizer_config.json": {"tokenizer_class": "PegasusTokenizerFast"}}),
        ("source.model", {"config.json": {"model_type": "m2m_100"}}),
        ("own.model", {"tokenizer.json": {"model": {"vocab": [["<s>", 0], ["\u2581the", 0]]}}}),
    ],
)
def test_a_model_that_renumbers_its_pieces_is_refused(here, name, beside):
    write(f"m/{name}", T5.read_bytes())
    for other, value in beside.items():
        write(f"m/{other}", json.dumps(value))
    for tokenizer in [f"m/{name}"] if "tokenizer.json" in beside else [f"m/{name}", "m"]:
        with refusal(name, "would not give its model's ids", "tokenizer.json"):
            Alone().encode(write("a.jsonl", ["a"]), tokenizer=tokenizer)


def test_rendered_chats_stop_the_job_until_the_user_says_what_they_are(ranks):
    write("a.jsonl", [*real_texts(), *(f"Q: {n} A: no</s>\n" for n in range(200))])
    with refusal("a.jsonl:", "</s>", "--special-tokens parse", "--special-tokens text"):
        ranks.encode("a.jsonl")
    for choice, ends in ("text", 1), ("parse", 2):
        ranks.encode("a.jsonl", choice, special_tokens=choice)
        assert documents(choice)[-1].count(2) == ends


def test_copies_are_not_sought_under_another_template(ranks):
    turns = [{"role": role, "content": "Hi"} for role in ("user", "assistant")]
    write("a.jsonl", [{"m": turns}])
    ranks.encode("a.jsonl", "old", chat="m", chat_template=write("a.jinja", TEMPLATE), dedup=True)
    with refusal("another chat template"):
        other = write("b.jinja", "Begin. " + TEMPLATE)
        ranks.encode("a.jsonl", chat="m", chat_template=other, dedup_against="old")


# Early


@pytest.mark.parametrize("option", ["keep", "partition_by", "where"])
def test_a_misspelt_field_stops_the_job_before_it_encodes(ranks, option):
    records = [{"text": text, "lang": "en"} for text in real_texts(1500)]
    write("a.jsonl", [*records[:777], {"text": 5, "lang": "en"}, *records[777:]])
    with refusal(
        "the field lnag, which no record of a sample has", "found text, lang", "--rare-field"
    ):
        ranks.encode("a.jsonl", **{option: "lnag"})
    assert not os.path.exists("out/web.work")


def test_a_rare_field_is_taken_on_the_users_word(ranks):
    write(
        "a.jsonl", [*numbered(40_000, "some words to fill"), {"text": "a", "rare": 1}, *numbered(9)]
    )
    write("b.jsonl", [*numbered(9), {"text": "b", "late": 1}])
    ranks.encode(["a.jsonl", "b.jsonl"], keep=["rare", "late"], rare_field="rare")
    assert TokenDataset("out/web").fields(40_000) == {"rare": 1, "late": None}


def test_a_field_that_the_map_does_not_add_stops_the_job_early(ranks):
    write("f.py", "def f(r):\n    assert 'last' not in r\n    return r | {'score': 1}\n")
    write("a.jsonl", [*numbered(60_000, "some words to fill"), {"text": "a", "last": 1}])
    with refusal("the field scroe", "after --map, text, score"):
        ranks.encode("a.jsonl", map="f.py:f", keep="scroe")


def test_a_kept_field_that_is_nested_too_deeply_is_a_bad_record(ranks):
    write(
        "a.jsonl",
        '{"text": "fine", "f": [[1]]}\n{"text": "a", "f": ' + "[" * 1020 + "]" * 1020 + "}",
    )
    with refusal("a.jsonl:2"):
        ranks.encode("a.jsonl", keep="f")
    assert ranks.encode("a.jsonl", keep="f", on_error="skip").documents == 1


def test_the_warning_about_disk_space_counts_more_than_tokens(here, caplog, monkeypatch):
    write("a.jsonl", [{"text": f"a {n}", "n": n} for n in range(20_000)])
    monkeypatch.setattr("shutil.disk_usage", lambda _: shutil._ntuple_diskusage(0, 0, 5_000_000))
    Alone().encode("a.jsonl", "plain")
    assert "MB free" not in caplog.text
    Alone().encode("a.jsonl", near_dedup=0.8)
    assert "5.0 MB free" in caplog.text


# Smaller faults


def test_different_members_of_one_archive_are_merged(ranks):
    tar("a.tar", {"x.jsonl": numbered(30), "y.jsonl": numbered(30, "other")})
    for name, include in {"a": "x.*", "b": "y.*", "both": "*.jsonl"}.items():
        ranks.encode("a.tar", name, include=include)
    assert ranks.merge(["a", "b"], "merged").size.documents == 60
    with refusal("a.tar: some of its members went into both"):
        ranks.merge(["a", "both"], "twice")


def test_a_nested_chat_has_the_system_message_and_the_tools_beside_it(ranks):
    turns = [{"role": role, "content": "Hi"} for role in ("user", "assistant")]
    inner = {"m": turns, "system": "Be brief", "tools": [{"name": "saw"}]}
    write("a.jsonl", [{"x": inner}, inner])
    write("t.jinja", "{{ tools | tojson }}" + TEMPLATE)
    for key in "x.m", "m":
        ranks.encode("a.jsonl", key, chat=key, chat_template="t.jinja", on_error="skip")
    assert documents("x.m") == documents("m") and "saw" in texts_of("m")[0]


def test_show_prints_the_dropped_answer_of_the_side_that_is_named(here):
    write("a.jsonl", [{"q": "Q", "good": "the better", "bad": "the worse"}] * 2)
    Alone().encode("a.jsonl", prompt="q", chosen="good", rejected="bad", dedup=True)
    shown = tool("show", "out/web_rejected", "--dropped", cwd=here).stdout
    assert "the worse" in shown and "the better" not in shown


def test_a_printed_job_is_inert_and_parses(here):
    template = "\x9b\u202e\x1b{text}"
    Alone().encode(write("a.jsonl", ["a"]), template=template)
    printed = tool("info", "out/web", "--config", cwd=here).stdout
    assert printed.isascii() and tomllib.loads(printed)["template"] == template
    Alone().encode(write(os.fsdecode(b"caf\xe9.jsonl"), ["a"]), "odd")
    one_error(tool("info", "odd", "--config", cwd=here, code=1), "not UTF-8")


def test_counts_take_a_suffix(here):
    write("a.jsonl", ["a", "word " * 1500, "word " * 2500])
    assert Alone().encode("a.jsonl", min_length="1k", max_length="2k", count="1k").documents == 1


def test_the_note_on_modded_nanogpt_says_what_it_cuts(here):
    Alone().encode(write("a.jsonl", ["word " * 4000, *numbered(20)]))
    notes = "\n".join(Alone().export("out/web", "llmc", "x").notes)
    assert "first 2,048 tokens of each document, which leaves out 48%" in notes
    assert "under 384 tokens on average" in notes
