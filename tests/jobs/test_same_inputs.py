"""A job is complete only if its inputs are unchanged, and an append repeats no record."""

import gzip
import json
import os
import shutil
import zlib
from itertools import pairwise
from pathlib import Path

import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from dist_prep.datasets.run import read_run
from dist_prep.inputs.checksums import Checksummed
from dist_prep.storage.files import File
from tests.helpers import (
    MISTRAL,
    ROOT,
    faulty,
    numbered,
    real_texts,
    refusal,
    sh,
    texts_of,
    tool,
    write,
)
from tests.team import Alone


def with_word(word):
    """Its sampled hash does not reach the word."""
    return ["x" * 99] * 701 + [word] + ["y" * 99] * 2000


def save(name, texts):
    path = write(name, texts)
    if name.endswith(".gz"):
        path.write_bytes(gzip.compress(path.read_bytes(), 0, mtime=0))
    elif name.endswith(".parquet"):
        options = {"compression": None, "use_dictionary": False, "write_statistics": False}
        parquet.write_table(pyarrow.table({"text": texts}), path, row_group_size=500, **options)
    os.utime(path, (1e9, 1e9))


def copy(source, target):
    """As `cp -r` does: with new mtimes, and no extended attributes."""
    shutil.copytree(source, target, copy_function=shutil.copyfile)


def forget_checksums(prefix="out/web"):
    """As release 2e5837b left a dataset."""
    run = json.loads(Path(f"{prefix}.run.json").read_text())
    del run["checksums"], run["openings"]
    Path(f"{prefix}.run.json").write_text(json.dumps(run))


@given(st.binary(min_size=1, max_size=99), st.lists(st.integers(0, 99)), st.integers(1, 9))
def test_the_shares_of_any_cuts_add_up_to_the_crc(tmp_path, data, cuts, step):
    file, total = Checksummed(File(write(tmp_path / "a", data))), 0
    edges = sorted({0, len(data), *(min(cut, len(data)) for cut in cuts)})
    for start, stop in pairwise(edges):
        file.watch(start, stop)
        for at in range(max(start - 1, 0), stop, step):  # reads that overlap, or leave gaps
            file.read(at, 4)
        total ^= file.share(start, stop, int)
    assert total == zlib.crc32(data)


@pytest.mark.parametrize("options", [{}, {"shard_input": "64K"}, {"shuffle": True}], ids=str)
def test_the_recorded_checksum_is_the_files_crc(ranks, options):
    save("d/a.jsonl", real_texts())
    save("d/b.jsonl.gz", real_texts(399))
    ranks.encode("d", **options)
    crcs = [f"{zlib.crc32(path.read_bytes()):08x}" for path in sorted(Path("d").glob("*[lz]"))]
    assert read_run("out/web").checksums == tuple(crcs)


@pytest.mark.parametrize("name", ["part.jsonl", "part.jsonl.gz", "part.parquet"])
@pytest.mark.parametrize("append", [False, True])
def test_a_true_copy_passes_and_one_with_another_word_does_not(ranks, name, append):
    save(f"raw/{name}", with_word("secret"))
    save(f"redacted/{name}", with_word("XXXXXX"))
    ranks.encode("raw")
    copy("raw", "copied")
    shutil.rmtree("raw")
    assert ranks.encode("copied", append=append).already_complete
    with refusal(name, "--overwrite"):
        ranks.encode("redacted", append=append, assume="unchanged")
    copy("redacted", "raw")
    with refusal(name, "--overwrite"):
        ranks.encode("raw", append=append)


def test_without_a_checksum_a_moved_input_needs_the_users_word(ranks):
    save("raw/part.jsonl", with_word("secret"))
    ranks.encode("raw")
    forget_checksums()
    assert ranks.encode("raw").already_complete
    os.rename("raw", "moved")
    write("moved/more.jsonl", ["more"])
    for options in {"exclude": "more*"}, {"append": True}:
        with refusal("part.jsonl", "--assume unchanged"):
            ranks.encode("moved", **options)
    assert ranks.encode("moved", append=True, assume="unchanged").documents == 2703
    assert ranks.encode("moved", append=True).already_complete  # the new place is recorded


@pytest.mark.parametrize("name", ["log.jsonl", "log.jsonl.gz", "log.parquet"])
@pytest.mark.parametrize("released", [False, True])
def test_a_moved_and_grown_file_does_not_repeat_its_records(ranks, name, released):
    save(f"d1/{name}", ["a", "b"])
    ranks.encode("d1")
    if released:
        forget_checksums()
    shutil.rmtree("d1")
    save(f"d2/{name}", ["a", "b", "c"])
    with refusal(name, "could repeat records", "--assume new"):
        ranks.encode("d2", append=True)
    ranks.encode("d2", append=True, assume="new")
    assert texts_of() == list("ababc")


def test_each_days_file_may_have_the_same_name(ranks):
    days = ["Monday", "Tuesday", "Wednesday"]
    for day in days:
        ranks.encode(write(f"{day}/part.jsonl", [day]), append=True)
        shutil.rmtree(day)
    assert texts_of() == days


READS_AT = {
    "each call": "def keep(r):\n    blocked = open('blocked.txt').read().split()\n",
    "import": "import re\nhas = re.compile(open('blocked.txt').read()).search\ndel has\n"
    "def keep(r):\n    blocked = []\n",
    "run": "import runpy\ndef keep(r):\n    blocked = runpy.run_path('blocked.txt')\n",
}


@pytest.mark.parametrize("when", READS_AT)
def test_a_map_that_reads_a_changed_file_is_not_complete(ranks, when):
    write("f.py", READS_AT[when] + "    return None if r['text'] in blocked else r['text']\n")
    write("a.jsonl", ["1", "2", "3"])
    write("blocked.txt", "1\n")
    ranks.encode("a.jsonl", map="f.py:keep")
    write("blocked.txt", "1\n")
    assert ranks.encode("a.jsonl", map="f.py:keep").already_complete
    write("blocked.txt", "1\n2\n")
    with refusal("blocked.txt, which --map reads, has changed", "--overwrite"):
        ranks.encode("a.jsonl", map="f.py:keep")
    with refusal("blocked.txt", "--assume unchanged"):
        ranks.encode(["a.jsonl", write("b.jsonl", ["4"])], map="f.py:keep", append=True)


@pytest.mark.parametrize("flags", [[], ["--shard-input", "64K"]], ids=["parts", "shards"])
def test_unfinished_work_is_kept_only_while_the_maps_files_are_unchanged(here, flags):
    write(
        "f.py", "def f(r):\n    open('log', 'a').write('.')\n    return open('word.txt').read()\n"
    )
    write("a.jsonl", real_texts())
    command = [
        "encode",
        "a.jsonl",
        "-o",
        "out/web",
        "--tokenizer",
        MISTRAL,
        "--map",
        "f.py:f",
        "-j",
        1,
    ]
    fault = {"at": "dist_prep.jobs.encode.run:check_outcome", "do": "raise"}
    for word, keeps in ("old", True), ("new", False):
        write("word.txt", "old")
        sh(*faulty(fault, *command, *flags), cwd=here, env={"PYTHONPATH": str(ROOT)}, code=1)
        write("word.txt", word)
        assert ("resuming" in tool(*command, *flags, cwd=here).stderr) == keeps
        assert set(texts_of()) == {word}
        shutil.rmtree("out")


def test_a_shuffled_copy_is_known_in_a_copied_folder(ranks):
    ranks.shuffle(write("d/a.jsonl", numbered(50)), "d/shuffled.jsonl")
    copy("d", "e")
    assert ranks.encode("e").records == 50
    assert ranks.encode(sorted(Path("e").iterdir()), "out/named").records == 50
    write("e/a.jsonl", numbered(51))
    with refusal("shuffled.jsonl: is a shuffle of a.jsonl", "--exclude"):
        ranks.encode("e", "out/grown")


def test_verify_makes_a_mapped_table_again(here):
    write("f.py", "def f(r):\n    return r['title'] + r['body']\n")
    parquet.write_table(pyarrow.table({"title": ["a", "b"], "body": ["c", "d"]}), "a.parquet")
    Alone().encode("a.parquet", map="f.py:f")
    done = tool("verify", "out/web", "--source", "--map", "f.py:f", cwd=here)
    assert "2 documents equal" in done.stdout


@pytest.mark.parametrize("name", ["d2/log.jsonl", "d2/renamed.jsonl"])
def test_a_grown_copy_of_a_released_datasets_input_is_known_by_its_start(ranks, name):
    ranks.encode(write("d1/log.jsonl", ["a", "b"]))
    forget_checksums()
    with refusal(name, "could repeat records"):
        ranks.encode(write(name, ["a", "b", "c"]), append=True)


def test_a_moved_input_with_another_first_record_is_not_new(ranks):
    ranks.encode(write("d1/log.jsonl", ["secret", "b"]))
    shutil.rmtree("d1")
    with refusal("could repeat records"):
        ranks.encode(write("d2/log.jsonl", ["XXXXXX", "b"]), append=True)


def test_a_shuffled_copy_of_an_input_is_not_new(ranks):
    ranks.encode(write("d1/log.jsonl", numbered(50)))
    ranks.shuffle("d1/log.jsonl", "d2/mixed.jsonl")
    with refusal("could repeat records"):
        ranks.encode("d2/mixed.jsonl", append=True)


def test_a_file_of_the_same_size_does_not_pass_as_our_shuffle(ranks):
    ranks.shuffle(write("a.jsonl", ["a", "b"]), "mixed.jsonl")
    theirs = write("mixed.jsonl", ["c", "d"]).read_bytes()
    with refusal("mixed.jsonl"):
        ranks.shuffle("a.jsonl", "mixed.jsonl", overwrite=True)
    assert Path("mixed.jsonl").read_bytes() == theirs


def test_a_maps_file_is_found_again_from_another_folder(ranks, monkeypatch):
    here = Path.cwd()
    write("f.py", f"def keep(r):\n    return open({str(here / 'word.txt')!r}).read()\n")
    write("word.txt", "word")
    job = here / write("a.jsonl", ["1"]), here / "out/web"
    ranks.encode(*job, map=f"{here}/f.py:keep")
    monkeypatch.chdir("out")
    assert ranks.encode(*job, map=f"{here}/f.py:keep").already_complete
