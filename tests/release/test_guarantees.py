"""Promises that no healthy run shows: reading back, syncing, and telling one job from another."""

import json
import logging
import os
import shutil
from unittest.mock import patch

import pytest
from sentencepiece import sentencepiece_model_pb2

from dist_prep import DistPrepError, PackedDatasetBuilder, encode, shuffle
from tests.helpers import MISTRAL, TOKENIZERS, documents, expected, one_error, tool, write_jsonl
from tests.release import disk
from tests.release.stored import FIXTURE, MTIME_NS, stable_files

TEXTS = [f"The fox {n} ran.\n\nDr. Who saw the </s> dog. " + "Yes. " * n for n in range(12)]


@pytest.fixture
def text(tmp_path):
    (path := tmp_path / "in" / "a.jsonl").parent.mkdir()
    lines = (json.dumps({"text": each, "title": each[:9]}) + "\n" for each in TEXTS)
    path.write_text("".join(lines))
    os.utime(path, ns=(MTIME_NS, MTIME_NS))
    return path


@pytest.fixture
def web(out):
    out.parent.mkdir()
    return out


def run(inputs, output, **options):
    return encode(inputs, output, **{"tokenizer": MISTRAL, **options})


def interrupt(inputs, output, **options):
    """Leave an unfinished run, with all its chunks encoded."""
    with disk.full(), pytest.raises(DistPrepError, match="the disk is full"):
        run(inputs, output, **options)


def build(prefix, **options):
    with PackedDatasetBuilder(prefix, vocab_size=100, eod_id=2, **options) as builder:
        for length in range(1, 9):
            builder.add(range(3, 3 + length))


def published(folder):
    return [path.name for path in folder.iterdir() if path.suffix != ".work"]


# Reading back


@pytest.mark.parametrize(
    "options", [{}, {"merge": "serial"}, {"shard_size": 200}, {"shuffle": True}], ids=str
)
def test_encode_notices_a_lost_write(text, web, options):
    with disk.lossy(), pytest.raises(DistPrepError, match="read back"):
        run(text, web, **options)
    assert not published(web.parent)


def test_the_builder_notices_a_lost_write(web):
    with disk.lossy(), pytest.raises(DistPrepError, match="read back"):
        build(web)
    assert not published(web.parent)


def test_merge_notices_a_lost_write(web):
    result = disk.tool_on(disk.lossy, "merge", FIXTURE / "two" / "a", "-o", web, code=1)
    one_error(result, "read back")
    assert not published(web.parent)


# Syncing


@pytest.mark.parametrize(
    "options",
    [{}, {"shard_size": 20}, {"shuffle": True, "holdout": 0.4, "key": ["text", "title"]}],
    ids=["one pair", "more shards than stay open", "several datasets"],
)
def test_encode_syncs_what_it_publishes(text, web, options):
    text.write_text(text.read_text() + "broken\n")
    for overwrite in (False, True):
        with disk.watched(web.parent):
            run(text, web, on_error="skip", overwrite=overwrite, **options)
    assert list(web.parent.glob("*.skipped.jsonl"))


def test_shuffle_syncs_what_it_publishes(text, web):
    with disk.watched(web.parent):
        shuffle(text, web.with_suffix(".jsonl"))


@pytest.mark.parametrize("options", [{}, {"format": "lit", "chunk_size": 16}], ids=str)
def test_the_builder_syncs_what_it_publishes(web, options):
    with disk.watched(web.parent):
        build(web, **options)


def test_merge_syncs_what_it_publishes(web):
    prefixes = FIXTURE / "two" / "a", FIXTURE / "shards" / "web"
    disk.tool_on(disk.watched, "merge", *prefixes, "-o", web, "--allow-repeats", folder=web.parent)


@pytest.mark.parametrize("name", ["lit", "accessory", "arrow", "nanotron", "llmc", "olmo"])
def test_export_syncs_what_it_publishes(web, name):
    flags = ["--format", name, "-o", web, *["--seq-len", 4] * (name in ("lit", "accessory"))]
    disk.tool_on(disk.watched, "export", FIXTURE / "shards" / "web", *flags, folder=web.parent)


# Bad records in chunks that were kept


@pytest.mark.parametrize(
    "bad",
    [b"broken", b"[1]", b'{"other": 1}', b'{"text": 5}', b'{"text": "\xff"}', b"1" * 2000],
    ids=lambda bad: repr(bad[:14]),
)
def test_a_record_that_an_unfinished_run_skipped_fails_a_strict_rerun(text, web, bad):
    text.write_bytes(text.read_bytes() + bad + b"\n")
    interrupt(text, web, on_error="skip", max_record_size=1000)
    with pytest.raises(DistPrepError, match=rf"a\.jsonl:{len(TEXTS) + 1}\b"):
        run(text, web, on_error="fail", max_record_size=1000)
    assert not published(web.parent)


@pytest.mark.parametrize(("last", "on_error"), [("broken", "skip"), ('{"text": ""}', "fail")])
def test_other_chunks_of_an_unfinished_run_are_kept(text, web, caplog, last, on_error):
    """Also shows that `interrupt` leaves work behind, without which its tests prove nothing."""
    text.write_text(text.read_text() + last + "\n")
    interrupt(text, web, on_error="skip")
    with caplog.at_level(logging.INFO, "dist_prep"):
        run(text, web, on_error=on_error)
    assert "resuming: kept" in caplog.text
    assert documents(web) == expected(TEXTS)


# The job's identity

SENTENCES = {"split_sentences": True}
# By what differs: the options of both runs, and what the second changes.
CHANGES = {
    "tokenizer": ({}, {"tokenizer": "swapped.model"}),
    "key": ({}, {"key": "title"}),
    "bos": ({}, {"bos": True}),
    "no_eod": ({}, {"no_eod": True}),
    "eod_token": ({}, {"eod_token": "<unk>"}),
    "special_tokens": ({}, {"special_tokens": "parse"}),
    "split_sentences": ({}, SENTENCES),
    "keep_newlines": (SENTENCES, {"keep_newlines": True}),
    "lang": (SENTENCES, {"lang": "german"}),
    "shuffle": ({}, {"shuffle": True}),
    "seed": ({"shuffle": True}, {"seed": 1}),
    "count": ({"count": 5}, {"count": 6}),
    "count of a shuffle": ({"shuffle": True, "count": 5}, {"count": 6}),
    "holdout": ({"holdout": 0.3}, {"holdout": 0.7}),
    "dtype": ({}, {"dtype": "int32"}),
    "max_record_size": ({"on_error": "skip"}, {"max_record_size": 100}),
    "shard_size": ({"shard_size": 200}, {"shard_size": 300}),
    "on_error": ({"on_error": "skip"}, {"on_error": "fail"}),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Mistral's tokenizer with two pieces swapped, and sentence models that differ on "Dr."."""
    from nltk.tokenize import punkt

    folder = tmp_path_factory.mktemp("models")
    model = sentencepiece_model_pb2.ModelProto.FromString(MISTRAL.read_bytes())
    one, other = (piece for piece in model.pieces if piece.piece in ("\u2581the", "\u2581dog"))
    one.piece, other.piece = other.piece, one.piece
    (folder / "swapped.model").write_bytes(model.SerializeToString())
    for language, abbreviation in (("english", "dr"), ("german", "bzw")):
        (parameters := punkt.PunktParameters()).abbrev_types.add(abbreviation)
        (home := folder / "tokenizers" / "punkt_tab" / language).mkdir(parents=True)
        with patch.dict(os.environ, NLTK_DATA=str(folder)):
            punkt.save_punkt_params(parameters, dir=str(home))
    return folder


@pytest.fixture(params=CHANGES)
def two_jobs(request, models, monkeypatch):
    monkeypatch.setattr("nltk.data.path", [str(models)])
    monkeypatch.chdir(models)
    first, change = CHANGES[request.param]
    return first, first | change


def test_another_option_is_not_already_complete(text, web, two_jobs):
    first, second = two_jobs
    run(text, web, **first)
    assert run(text, web, **first).already_complete
    with pytest.raises(DistPrepError, match="--overwrite"):
        run(text, web, **second)


def test_another_option_takes_no_wrong_chunks_from_an_unfinished_run(text, web, two_jobs):
    first, second = two_jobs
    interrupt(text, web, **first)
    run(text, web, **second)
    run(text, fresh := text.parent / "fresh" / "web", **second)
    assert stable_files(web.parent) == stable_files(fresh.parent)


def change_input(path, what):
    """Change one thing, and leave the rest of the file's stamp as it was."""
    if what == "name":
        path = path.rename(path.with_name("b.jsonl"))
    elif what == "content":
        path.write_text(path.read_text().replace("fox", "cat"))
    elif what == "size":
        path.write_text(path.read_text() + '{"text": "more"}\n')
    elif what == "files":
        shutil.copy(path, path.with_name("b.jsonl"))
    os.utime(path, ns=(MTIME_NS, MTIME_NS))


@pytest.mark.parametrize("what", ["name", "content", "size", "files"])
def test_another_input_is_not_already_complete(text, web, what):
    lines = web.with_name("lines.jsonl")
    run(text.parent, web)
    shuffle(text.parent, lines)
    change_input(text, what)
    with pytest.raises(DistPrepError, match="--overwrite"):
        run(text.parent, web)
    with pytest.raises(DistPrepError, match="--overwrite"):
        shuffle(text.parent, lines)


def test_another_input_takes_no_wrong_chunks_from_an_unfinished_run(text, web):
    interrupt(text, web)
    change_input(text, "content")
    run(text, web, overwrite=True)
    assert documents(web) == expected(each.replace("fox", "cat") for each in TEXTS)


def test_a_shuffle_with_another_seed_is_not_already_complete(text, web):
    shuffle(text, web.with_suffix(".jsonl"), seed=1)
    with pytest.raises(DistPrepError, match="--overwrite"):
        shuffle(text, web.with_suffix(".jsonl"), seed=2)


def test_options_that_change_no_byte_leave_a_job_complete(text, web, tmp_path):
    run(text, web)
    moved = shutil.copytree(text.parent, tmp_path / "moved")
    places = {"scratch": tmp_path / "scratch", "index_dir": tmp_path / "indexes"}
    ways = {"engine": "reference", "merge": "serial", "memory": "1M", "dtype": "uint16", "seed": 9}
    assert run(moved, web, **places, **ways).already_complete


# Only `megatron` sets the remaining fields. It always overwrites, but it does resume.

LLAMA = "--tokenizer-type", "Llama2Tokenizer", "--tokenizer-model", MISTRAL, "--append-eod"


def test_megatrons_output_with_its_empty_documents_is_not_encodes(tmp_path, web):
    text = write_jsonl(tmp_path / "a.jsonl", ["one", "", "two"])
    tool("megatron", "--input", text, "--output-prefix", web, *LLAMA, "-j", 1, timeout=60)
    with pytest.raises(DistPrepError, match="--overwrite"):
        run(text, f"{web}_text_document")


def test_other_partitions_take_no_wrong_chunks_from_an_unfinished_run(text, web):
    job = "megatron", "--input", text, "--output-prefix", web, *LLAMA, "--partitions"
    one_error(disk.tool_on(disk.full, *job, 2, code=1), "the disk is full")
    tool(*job, 3, "-j", 1, timeout=60)
    assert documents(f"{web}_text_document") == expected(TEXTS[::3] + TEXTS[1::3] + TEXTS[2::3])


def test_dropping_the_template_takes_no_wrong_chunks_from_an_unfinished_run(tmp_path, web):
    text = write_jsonl(tmp_path / "a.jsonl", ["the"])
    bert = "--tokenizer-type", "HuggingFaceTokenizer", "--tokenizer-model", TOKENIZERS / "bert"
    job = "megatron", "--input", text, "--output-prefix", web, *bert
    one_error(disk.tool_on(disk.full, *job, code=1), "the disk is full")
    tool(*job, "--tokenizer-hf-no-include-special-tokens", "-j", 1, timeout=60)
    assert list(map(len, documents(f"{web}_text_document"))) == [1]
