"""`encode` reads its input once: the index is a by-product, and tables enter as buffers."""

import os
from dataclasses import replace
from pathlib import Path

import pyarrow
import pytest
from pyarrow import parquet

from dist_prep import IndexedJSONL, encode
from dist_prep.inputs.batch import Place
from dist_prep.inputs.file_formats import BOM
from dist_prep.inputs.jsonl_index import GRAIN
from dist_prep.jobs.encode.chunks.indexes import index_entries
from dist_prep.jobs.encode.resume.parts import Parts
from tests.helpers import (
    MISTRAL,
    batch_of_lines,
    documents,
    expected,
    jsonl,
    on_ranks,
    real_texts,
    write_jsonl,
)

LIMIT = 20_000
OPTIONS = {"tokenizer": MISTRAL, "on_error": "skip", "max_record_size": LIMIT, "overwrite": True}


def record(size):
    return b'{"text": "%s"}\n' % (b"a " * size)[: size - 13]


def with_at_marks(line, before):
    """A file in which `line` starts `before` bytes ahead of each of two marks."""
    data = b""
    for mark in GRAIN, 2 * GRAIN:
        data += record(1000) * ((mark - before - len(data)) // 1000 - 1)
        data += record(mark - before - len(data)) + line
    return data + record(1000) * 30


def write_awkward(folder):
    plain, huge = jsonl(real_texts()), record(2 * LIMIT)
    files = {
        "plain": plain,
        "blank": b"\n \n" + plain.replace(b"}\n", b"}\n\n \t\r\n  ") + b"\n\n ",
        "bom-crlf": BOM + plain.replace(b"\n", b"\r\n"),
        "unended": plain[:-1],
        "blank-across": with_at_marks(b"\n" * 200, 100),
        "blank-across-several": record(100) + b" \n" * 2 * GRAIN + plain,
        "blank-over-limit": with_at_marks(b" " * 2 * LIMIT + b"\n", 100),
        "over-limit-unended": plain + record(GRAIN + 100)[:-1],
        **{f"over-limit-{n}": with_at_marks(huge, n) for n in (0, 1, len(huge) - 1, len(huge))},
    }
    folder.mkdir()
    for name, data in files.items():
        (folder / f"{name}.jsonl").write_bytes(data)
    return sorted(folder.iterdir())


def check_indexes(paths):
    for path in paths:
        made = (index := Path(f"{path}.idx")).read_bytes()
        index.unlink()
        assert len(IndexedJSONL(path))
        assert made == index.read_bytes(), path.name


def encode_each(comm, sources, out):
    for source in sources:
        encode(source, out, comm=comm, **OPTIONS)


def test_the_index_equals_a_scans_on_one_rank(tmp_path, out):
    paths = write_awkward(tmp_path / "in")
    encode(tmp_path / "in", out, **OPTIONS)
    check_indexes(paths)


def test_the_index_equals_a_scans_on_three_ranks(tmp_path, out):
    """In a folder most files have one reader. Alone, each has three."""
    together, alone = write_awkward(tmp_path / "together"), write_awkward(tmp_path / "alone")
    alone = [path for path in alone if path.stem in ("blank", "bom-crlf", "over-limit-unended")]
    on_ranks(3, encode_each, [tmp_path / "together", *alone], out)
    check_indexes(together + alone)


def test_the_index_equals_a_scans_after_a_resume(tmp_path, out, monkeypatch, caplog):
    paths, commit, done = write_awkward(tmp_path / "in"), Parts.commit, []

    def interrupted(*args):
        if len(done) == 25:
            raise KeyboardInterrupt
        done.append(commit(*args))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Parts, "commit", interrupted)
        encode(tmp_path / "in", out, **OPTIONS)
    with caplog.at_level("INFO"):
        encode(tmp_path / "in", out, **OPTIONS)
    assert "kept 25 of" in caplog.text
    check_indexes(paths)


def test_the_marks_inside_a_huge_record_take_one_pass():
    scanned = []

    class Watched(bytes):
        def count(self, what, start=0, stop=None):
            scanned.append(len(range(len(self))[start:stop]))
            return super().count(what, start, stop)

    data = Watched(record(20 * GRAIN))
    batch = batch_of_lines(data)
    marks, _ = index_entries(replace(batch, end=Place(1, 1)))
    assert marks[1:].tolist() == [[0, 0]] + [[1, 0]] * 19
    assert len(data) <= sum(scanned) <= 2 * len(data)


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_plain_input_is_read_once(tmp_path, out, monkeypatch, shuffle):
    path, sizes = write_jsonl(tmp_path / "a.jsonl", real_texts() * 8), []

    def counting(read, size_of):
        def counted(descriptor, *args):
            result = read(descriptor, *args)
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                sizes.append(size_of(result))
            return result

        return counted

    monkeypatch.setattr(os, "pread", counting(os.pread, len))
    monkeypatch.setattr(os, "preadv", counting(os.preadv, int))
    encode(path, out, tokenizer=MISTRAL, shuffle=shuffle)
    assert 1 <= sum(sizes) / path.stat().st_size < 1.15  # the stamp, and looking for line ends
    assert Path(f"{path}.idx").exists()


@pytest.mark.parametrize("kind", [pyarrow.string(), pyarrow.large_string()], ids=str)
def test_parquet_strings_never_become_objects(tmp_path, out, monkeypatch, kind):
    table = pyarrow.table({"text": pyarrow.array(real_texts(), kind)})
    parquet.write_table(table, tmp_path / "a.parquet", row_group_size=150)
    monkeypatch.setattr("dist_prep.inputs.readers.table_batch.values_of", None)
    encode(tmp_path / "a.parquet", out, tokenizer=MISTRAL)
    assert documents(out) == expected(real_texts())
