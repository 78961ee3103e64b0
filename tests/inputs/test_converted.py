"""Text, CSV, JSON arrays, WET and archives give the documents that the same texts in JSONL do."""

import csv
import gzip
import io
import json
import tarfile
import zipfile

import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from dist_prep import DistPrepError, encode
from dist_prep.cluster.comm import OneProcess
from dist_prep.datasets.dataset import Dataset
from dist_prep.inputs.readers import Reading, unpacking
from dist_prep.inputs.readers.converting import json_line, json_lines
from dist_prep.inputs.survey import list_inputs
from dist_prep.jobs.inspect.verify_source import verify_source
from tests.helpers import MISTRAL, documents, expected, jsonl, on_ranks, real_texts


def as_csv(texts, delimiter=",", **options):
    csv.writer(text := io.StringIO(), delimiter=delimiter, **options).writerows(
        [("id", "text"), *enumerate(texts)]
    )
    return text.getvalue().encode()


def as_array(texts, **options):
    return json.dumps([{"n": [1, {}], "text": text} for text in texts], **options).encode()


def as_wet(texts):
    records = [("warcinfo", b"about"), *(("conversion", text.encode()) for text in texts)]
    return b"".join(
        b"WARC/1.0\r\nWARC-Type: %s\r\nContent-Length: %d\r\n\r\n%s\r\n\r\n"
        % (kind.encode(), len(body), body)
        for kind, body in records
    )


def as_tar(members):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


def as_zip(members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def mixed_members(texts):
    parquet.write_table(
        pyarrow.table({"text": texts[len(texts) // 2 :]}, pyarrow.schema([("text", "string")])),
        rows := io.BytesIO(),
    )
    first = gzip.compress(jsonl(texts[: len(texts) // 2])[:-1])
    return {
        "README.md": b"no",
        "x/a.jsonl.gz": first,
        "x/b.parquet": rows.getvalue(),
        "x/notes.txt": b"no",
    }


WRITERS = {
    "a.csv": as_csv,
    "b.csv": lambda texts: b"\xef\xbb\xbfsep=;\r\nA title;\r\n" + as_csv(texts, ";") + b";\r\n",
    "c.tsv": lambda texts: as_csv(texts, "\t").decode().encode("utf-16"),
    "d.json": as_array,
    "e.json.gz": lambda texts: gzip.compress(as_array(texts, indent=2, ensure_ascii=False)),
    "f.warc.wet.gz": lambda texts: gzip.compress(as_wet(texts)),
    "g.tar.gz": lambda texts: gzip.compress(
        as_tar({f"{n}.txt": t.encode() for n, t in enumerate(texts)})
    ),
    "h.tar": lambda texts: as_tar(mixed_members(texts)),
    "i.zip": lambda texts: as_zip(mixed_members(texts)),
}


def encode_each(comm, folder):
    for name in WRITERS:
        encode(folder / name, folder / "out" / name, tokenizer=MISTRAL, comm=comm)
        assert verify_source(comm, Dataset(folder / "out" / name))[0] == 200


def test_the_same_documents_as_jsonl(tmp_path):
    texts = real_texts(200)
    for name, write in WRITERS.items():
        (tmp_path / name).write_bytes(write(texts))
    on_ranks(3, encode_each, tmp_path)
    for name in WRITERS:
        assert documents(tmp_path / "out" / name) == expected(texts), name


def read(path, **options):
    catalog = list_inputs(
        OneProcess(), [str(path)], reading=(reading := Reading(("text",), **options))
    )
    found = []
    for batch in reading.open(catalog[0]).piece(0, 1, 0, int):
        (column,) = batch.columns(["text"])
        texts = [
            column.faults[n].reason.label if n in column.faults else column.texts[n]
            for n in range(len(batch))
        ]
        found += zip(batch.lines.tolist(), texts, strict=True)
    return found


AWKWARD = st.lists(st.sampled_from([*'x,;"\\\n\t []{}é', "\r\n", "WARC/1.0"]), max_size=9).map(
    lambda parts: "a" + "".join(parts)
)


@settings(max_examples=25)
@pytest.mark.parametrize("name", [name for name in WRITERS if name[0] < "h"])
@given(st.lists(AWKWARD, min_size=1, max_size=5), st.integers(1, 9))
def test_any_texts_in_blocks_of_any_size(tmp_path, monkeypatch, name, texts, block):
    monkeypatch.setattr(unpacking, "_READ_BYTES", block)
    monkeypatch.setattr(unpacking, "HEAD_BYTES", 512 if "tar" in name else 8)
    (tmp_path / name).write_bytes(WRITERS[name](texts))
    assert [text for _, text in read(tmp_path / name, quoting="on")] == texts


@pytest.mark.parametrize(
    ("unit", "most", "wanted"),
    [
        (None, 99, [(1, "\none\r\ntwo\n \n\n" + "x" * 30 + "\nend")]),
        (None, 30, [(1, "too_large")]),
        ("paragraph", 99, [(2, "one\ntwo"), (6, "x" * 30 + "\nend")]),
        ("paragraph", 25, [(2, "one\ntwo"), (6, "too_large")]),
        ("line", 25, [(2, "one"), (3, "two"), (6, "too_large"), (7, "end")]),
    ],
)
def test_text_units_keep_their_lines(tmp_path, unit, most, wanted):
    (tmp_path / "a.txt").write_bytes(b"\xef\xbb\xbf\none\r\ntwo\n \n\n" + b"x" * 30 + b"\nend")
    assert read(tmp_path / "a.txt", text_unit=unit, max_record=most) == wanted


def test_bad_rows_cost_one_record_each(tmp_path):
    (tmp_path / "a.csv").write_bytes(b'id,text\n1,"a\nb"\n2,one, two\n3\n4,caf\xe9\n5,last')
    wanted = [(2, "a\nb"), (4, "invalid_row"), (5, "invalid_row"), (6, "invalid_utf8"), (7, "last")]
    assert read(tmp_path / "a.csv") == wanted
    (tmp_path / "b.csv").write_bytes(b'id, text\n1, "a, b"\n')
    assert read(tmp_path / "b.csv") == [(2, "a, b")]
    (tmp_path / "a.tsv").write_bytes(b'id\ttext\n1\t"Yes" she said\n2\t"no\n')
    assert read(tmp_path / "a.tsv") == [(2, '"Yes" she said'), (3, '"no')]


TAR = as_tar({"a.jsonl": jsonl(["a"]), "b.jsonl": jsonl(["b"])})


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("a.json", as_array("ab")[:-1], "cut short"),
        ("a.json", as_array("ab") + b" x", "brackets do not match"),
        (
            "a.json",
            as_array("ab", indent=1).replace(b'"b"', b'"b'),
            "a.json:2: a string is not closed",
        ),
        ("a.csv", b'id,text\n1,a\n2,"b\n3,c\n', "a.csv:3: not valid CSV"),
        ("a.wet", as_wet("ab")[:-5], "cut short"),
        ("a.wet", as_wet("a") + as_wet("a").replace(b"conversion", b"response"), "raw pages"),
        ("a.tar", TAR[:1024], "cut short"),
        ("a.tar", TAR[:1030] + b"?" + TAR[1031:], "cut short or damaged"),
        ("a.zip", as_zip({"a.jsonl": jsonl("a")})[:-9], "cut short"),
        ("a.zip", as_zip({"train.jsonl": jsonl("a"), "test.jsonl": jsonl("b")}), "--split"),
        ("a.zip", as_zip({"a.txt": b"a", "b.jsonl": jsonl("b")}), "--include"),
        ("a.zip", as_zip({"a.jsonl": jsonl("a"), "a.jsonl.gz": jsonl("a")}), "the same records"),
        ("a.zip", as_zip({"a.jsonl": jsonl("a"), "_delta_log/0.json": b"{}"}), "Delta table"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_and_doubt_fail_even_with_skip(tmp_path, out, name, data, words):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(DistPrepError, match=words):
        encode(tmp_path / name, out, tokenizer=MISTRAL, on_error="skip")


@pytest.mark.parametrize(
    ("name", "wanted", "others", "split"),
    [
        ("a.zip", ["train_sft.jsonl"], ["train_gen.jsonl", "x.jsonl"], "train_sft"),
        ("a.zip", ["valid.jsonl"], ["train.jsonl", "x.jsonl"], "validation"),
        ("train_sft/0/a.zip", ["x.jsonl", "train.jsonl"], ["test.jsonl"], "train_sft"),
        ("a.zip", ["license/a.jsonl", "b.jsonl"], ["cache-0123456789abcdef.arrow"], None),
    ],
)
def test_members_follow_the_rules_of_a_folder(tmp_path, out, name, wanted, others, split):
    (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(as_zip({each: jsonl([each]) for each in wanted + others}))
    encode(tmp_path, out, tokenizer=MISTRAL, split=split)
    assert documents(out) == expected(wanted)


def test_include_that_matches_members_and_the_archives_folder_is_ambiguous(tmp_path, out):
    (path := tmp_path / "en" / "a.zip").parent.mkdir()
    path.write_bytes(as_zip({"en/a.jsonl": jsonl("a"), "fr/a.jsonl": jsonl("b")}))
    with pytest.raises(DistPrepError, match="a folder above the archive"):
        encode(path, out, tokenizer=MISTRAL, include="en")
    encode(path, out, tokenizer=MISTRAL, include="en", exclude="fr")
    assert documents(out) == expected("a")


def test_a_link_in_a_tar_is_no_record(tmp_path, out):
    (path := tmp_path / "a.tar").write_bytes(as_tar({"a.txt": b"a"}))
    with tarfile.open(path, "a") as archive:
        (link := tarfile.TarInfo("b.txt")).type, link.linkname = tarfile.SYMTYPE, "a.txt"
        archive.addfile(link)
    assert encode(path, out, tokenizer=MISTRAL, text_unit="file").records == 1


def test_members_are_chosen_and_named(tmp_path, out):
    (path := tmp_path / "a.zip").write_bytes(
        as_zip({"train.jsonl": jsonl("ab"), "test.jsonl": jsonl("c") + b"{"})
    )
    assert encode(path, out, tokenizer=MISTRAL, split="train").records == 2
    assert verify_source(OneProcess(), Dataset(out))[0] == 2
    with pytest.raises(DistPrepError, match="members was"):
        encode(path, out, tokenizer=MISTRAL, split="test")
    with pytest.raises(DistPrepError, match=r"a\.zip, in test\.jsonl:2: not JSON"):
        encode(path, f"{out}2", tokenizer=MISTRAL, split="all")


@given(st.lists(st.dictionaries(st.text(",\n\r[a"), st.text(",\n\r]a") | st.integers())))
def test_records_written_in_one_call_are_those_written_singly(records):
    assert json_lines(records) == [json_line(record) for record in records]
