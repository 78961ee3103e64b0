"""Where a guess about the files could cost data, the job stops and names the flag."""

import gzip
import io
import json
import shutil
import stat
import tarfile
import zipfile
from glob import glob

import pytest

from tests.helpers import SMOLLM2, documents, refusal, texts_of, write
from tests.team import Alone

BOOKS = {"metadata.jsonl": [{"text": "a title"}], "a.txt": "A book. " * 99, "b.txt": "More. " * 99}


def lay_out(files):
    return [write(f"d/{name}", data) for name, data in files.items()]


def test_a_shells_star_does_not_double_twins(ranks):
    plain = write("d/a.jsonl", ["once"])
    write("d/a.jsonl.gz", gzip.compress(plain.read_bytes()))
    with refusal("a.jsonl.gz may hold the same records", "--exclude"):
        ranks.encode(sorted(glob("d/*")))


def test_a_shells_star_leaves_out_what_the_folder_does(ranks):
    lay_out({"a.jsonl": ["once"], "a.jsonl.bak": ["once"], "SHA256SUMS": "0", "run.json": "{}"})
    ranks.encode(sorted(glob("d/*")))
    assert texts_of() == ["once"]
    write("d/notes.txt", "a note")
    with refusal("notes.txt are of different kinds", "--include '*'"):
        ranks.encode(["d/a.jsonl", "d/notes.txt"], "out/mixed")
    assert ranks.encode(["d/a.jsonl", "d/notes.txt"], "out/mixed", include="*").records == 2


@pytest.mark.parametrize(
    "files",
    [
        BOOKS,
        {"metadata.jsonl": ["a title"], "a.md": "A page. " * 99},
        {"list.gz": gzip.compress(b'{"text": "a.wet"}\n'), "a.wet": "WARC/1.0\r\n" * 99},
    ],
    ids=["txt", "md", "wet"],
)
def test_a_small_file_does_not_displace_the_corpus(ranks, files):
    lay_out(files)
    with refusal("larger than what would be read", "--include"):
        ranks.encode("d")


def test_nor_does_it_in_an_archive(ranks):
    with tarfile.open("a.tar", "w") as archive:
        for path in lay_out(BOOKS):
            archive.add(path)
    with refusal("a.txt would be left out", "--include"):
        ranks.encode("a.tar")
    assert ranks.encode("a.tar", include="*.txt").records == 2


@pytest.mark.parametrize("inputs", ["d", ["d/output", "d/removed"]])
def test_what_datatrove_removed_stays_out(ranks, inputs):
    lay_out({"output/00000.jsonl": ["good"], "removed/url/00000.jsonl": ["spam"]})
    ranks.encode(inputs)
    assert texts_of() == ["good"]
    shutil.move("d/output", "d/kept")
    with refusal("--exclude removed"):
        ranks.encode("d", "out/other")


def test_titles_are_not_splits(ranks):
    lay_out({f"{title}.txt": title for title in ("The night train", "A test of nerve", "Winter")})
    assert ranks.encode("d").records == 3
    write("d/Test set.txt", "held out")
    with refusal("Test set.txt", "--split all"):
        ranks.encode("d", "out/other")


@pytest.mark.parametrize(
    ("rows", "as_text", "as_quoted"),
    [
        (
            '1\t"Open\n2\tplain\n3\tshut"\n',
            ['"Open', "plain", 'shut"'],
            ["Open\n2\tplain\n3\tshut"],
        ),
        ('1\t"Hello"\n', ['"Hello"'], ["Hello"]),
    ],
    ids=["joined rows", "lost marks"],
)
def test_quotes_in_a_tsv_that_may_be_text(ranks, rows, as_text, as_quoted):
    write("a.tsv", "id\ttext\n" + rows)
    with refusal("a.tsv:2", "--quoting off"):
        ranks.encode("a.tsv")
    for quoting, texts in ("off", as_text), ("on", as_quoted):
        ranks.encode("a.tsv", quoting, quoting=quoting)
        assert texts_of(quoting) == texts


def test_a_tsv_that_is_clearly_quoted_needs_no_flag(ranks):
    ranks.encode(write("a.tsv", 'id\ttext\n1\t"two\nlines"\n2\t"a ""word"""\n'))
    assert texts_of() == ["two\nlines", 'a "word"']


def test_a_zips_link_is_no_document(ranks):
    link = zipfile.ZipInfo("link.txt")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("a.txt", "text")
        archive.writestr(link, "a.txt")
    ranks.encode(write("a.zip", data.getvalue()))
    assert texts_of() == ["text"]


def test_a_tokenizer_file_whose_neighbours_change_its_ids(ranks):
    added = {"49152": {"content": "<tool>", "special": False}}
    write("m/tokenizer_config.json", json.dumps({"added_tokens_decoder": added}))
    shutil.copy(SMOLLM2 / "tokenizer.json", "m")
    with refusal("m/tokenizer.json", "Name its folder"):
        ranks.encode(write("a.jsonl", ["<tool>"]), tokenizer="m/tokenizer.json", no_eod=True)
    ranks.encode("a.jsonl", tokenizer="m", no_eod=True)
    assert documents("out/web") == [[49152]]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("_committed_12", '{"added": [], "removed": ["a.jsonl"]}'),
        (".hoodie/hoodie.properties", ""),
        ("README.md", "---\nconfigs:\n- config_name: all\n- config_name: sample\n---\n"),
    ],
)
def test_a_layout_that_needs_its_siblings_is_refused_in_a_tar(ranks, name, text):
    write("d/a.jsonl", ["a"])
    write(f"d/{name}", text)
    with tarfile.open("d.tar", "w") as archive:
        archive.add("d")
    with refusal("d.tar", "Unpack it"):
        ranks.encode("d.tar")


@pytest.mark.parametrize(
    "files",
    [
        "A_Winter_Journey.txt The_Last_Train_Home.txt test-pilot.txt The_Turing_Test.txt",
        "cooking.jsonl dev-tools.jsonl test_cases.jsonl training_manuals.jsonl",
        "software_testing.jsonl weight_training.jsonl train_schedules/a.jsonl news/a.jsonl",
        "train_de.jsonl train_en.jsonl",
    ],
)
@pytest.mark.parametrize("packed", [False, True], ids=["folder", "tar"])
def test_a_splits_word_in_a_title_or_a_topic_stops_nothing(here, files, packed):
    paths = lay_out({name: name if ".txt" in name else [name] for name in files.split()})
    with tarfile.open("d.tar", "w") as archive:
        archive.add("d")
    assert Alone().encode("d.tar" if packed else "d").records == len(paths)


@pytest.mark.parametrize(
    "files",
    [
        "web.jsonl test.jsonl",
        "web.jsonl gsm8k_test.jsonl",
        "web.jsonl test_data.jsonl",
        "web.jsonl mmlu_test_en.jsonl.gz",
        "web.txt ptb.test.txt",
        "web/a.jsonl test/a.jsonl",
        "train_en.jsonl test_en.jsonl",
        "train_german.jsonl test_german.jsonl",
        "train/a.md test/a.md",
    ],
)
def test_likely_held_out_data_stops_the_job_and_the_advice_counts_the_files(here, files):
    lay_out({name: [name] for name in files.split()})
    with refusal("(1 of the 2 files)", "--split all", "(all 2)"):
        Alone().encode("d", include="*.md" if ".md" in files else ())


def test_a_programs_files_are_all_read(ranks):
    files = "__init__.py _core.py _vendor/six.py eval.py test/test_app.py train.py validation.py"
    lay_out({name: name for name in [*files.split(), "__pycache__/a.py", ".venv/a.py"]})
    ranks.encode("d", include="*.py", text_unit="file")
    assert texts_of() == files.split()


@pytest.mark.parametrize("name", ["wet.paths.gz", "files.gz"])
def test_a_compressed_list_is_not_the_data(here, name):
    page = "WARC/1.0\r\nWARC-Type: conversion\r\nContent-Length: 4\r\n\r\npage\r\n\r\n"
    lay_out({"a.warc.wet": page, name: gzip.compress(b"crawl-data/a.warc.wet.gz\n")})
    Alone().encode("d")
    assert texts_of() == ["page"]
