"""Tables and folders as other tools write them give the right rows, on one rank and on three."""

import datetime
import gzip
import io
import json
import tarfile
import zipfile
from decimal import Decimal

import pyarrow as pa
import pytest
from pyarrow import parquet

from dist_prep import TokenDataset
from dist_prep.cluster.comm import OneProcess
from dist_prep.inputs.readers import Reading
from dist_prep.inputs.survey import list_inputs
from tests.helpers import MISTRAL, manifest, numbered, one_error, refusal, texts_of, tool, write
from tests.team import Alone


def table(name, **columns):
    parquet.write_table(pa.table(columns), write(name, b""))


def second_only(ranks, name, *expressions):
    for expression in expressions:
        ranks.encode(name, where=expression, overwrite=True)
        assert texts_of() == ["b"], expression


def test_a_file_is_ours_only_if_a_manifest_lists_it(ranks):
    write("s/x.jsonl", ["c"])
    ranks.encode("s", "s/web")
    write("s/web-00000.json", ["a"])
    write("s/week.skipped.jsonl", ["b"])
    ranks.encode(["s/web-00000.json", "s/x.jsonl"], "s/web", overwrite=True)
    assert texts_of("s/web") == ["a", "c"]
    ranks.encode("s")
    assert texts_of() == ["a", "b", "c"]


def test_a_lookalike_beside_its_original_is_appended_under_a_name_of_its_own(ranks):
    for month in "m1", "m2":
        write(f"{month}/part.jsonl", ["x" * 99] * 7001 + [month] + ["y" * 99] * 20000)
    ranks.encode("m1")
    ranks.encode(["m1", "m2"], append=True)
    assert len(TokenDataset("out/web")) == 2 * 27002
    write("m3/part.jsonl", ["another"])
    ranks.encode("m3", append=True)
    names = [each["name"] for each in manifest("out/web")["inputs"]]
    assert names == ["part.jsonl", "m2/part.jsonl", "m3/part.jsonl"]
    assert ranks.encode(["m1", "m2", "m3"], append=True).already_complete


def test_what_hadoop_leaves_out(ranks):
    for name in "a.jsonl", "b.jsonl._COPYING_", "_staging/c.jsonl", "_x=1/d.jsonl":
        write(f"d/{name}", [name])
    ranks.encode("d")
    assert texts_of() == ["_x=1/d.jsonl", "a.jsonl"]
    ranks.encode("d", include="_staging", overwrite=True)
    assert texts_of() == ["_staging/c.jsonl"]


def test_a_spark_stream_gives_the_files_of_its_finished_batches(ranks):
    def log(name, *paths):
        entries = [{"path": f"hdfs://old/out/{path}", "action": "add"} for path in paths]
        write(f"d/_spark_metadata/{name}", "\n".join(["v1", *map(json.dumps, entries)]))

    for name in "abcd":
        write(f"d/day=1/{name}.json", [name])
    log("9.compact", "day=1/a.json", "day=1/b.json")
    log("10", "day=1/d.json")
    ranks.encode("d")
    assert texts_of() == ["a", "b", "d"]
    log("12", "day=1/c.json")
    with refusal("damaged log"):
        ranks.encode("d", "other")


@pytest.mark.parametrize("marker", ["_committed_1", "_spark_metadata/0"])
def test_an_archive_of_a_spark_folder_must_be_unpacked(ranks, marker):
    write("d/a.json", ["a"])
    write(f"d/{marker}", "{}")
    with tarfile.open("d.tar", "w") as archive:
        archive.add("d")
    with refusal("Unpack it"):
        ranks.encode("d.tar")


def test_text_may_start_like_a_magic(ranks):
    texts = ["ARROW1 flies", "BZh9 is a code", "PAR1 is a gene", "WARC/1.0 is a format"]
    for text in texts:
        write(f"d/{text[0]}.txt", text)
    ranks.encode("d")
    assert texts_of() == texts


def warc(kind, body, *headers):
    lines = ["WARC/1.1", f"WARC-Type: {kind}", *headers, f"Content-Length: {len(body)}", "", body]
    return "\r\n".join(lines) + "\r\n\r\n"


def test_every_wet_record_with_text_is_counted(ranks):
    last = "WARC-Segment-Origin-ID: <1>", "WARC-Segment-Total-Length: 7"
    records = [
        warc("warcinfo", "about"),
        warc("conversion", "one", "WARC-Record-ID: <1>", "WARC-Segment-Number: 1"),
        warc("continuation", " two", *last),
        warc("resource", "plain", "Content-Type: text/plain", "WARC-Target-URI:\r\n http://a/"),
        warc("resource", "GIF89a", "Content-Type: image/gif"),
        warc("continuation", "lost", *last),
    ]
    write("a.wet", "".join(records))
    done = ranks.encode("a.wet", on_error="skip")
    assert (texts_of(), done.skipped) == (["one two", "plain"], {"empty": 1, "invalid_row": 1})
    ranks.encode("a.wet", "urls", key="url", on_error="skip")
    assert texts_of("urls") == ["http://a/"]


def is_fine(record):
    return record["text"] if record["ok"] else None


def test_a_csv_has_booleans(ranks):
    write("a.csv", "text,ok,n\na,False,0\nb,TRUE,1\n")
    second_only(ranks, "a.csv", "ok", "ok == true", "n", "ok in [true]", 'ok == "TRUE"')
    ranks.encode("a.csv", "mapped", map=is_fine)
    ranks.encode("a.csv", "spelled", key="ok")
    assert (texts_of("mapped"), texts_of("spelled")) == (["b"], ["False", "TRUE"])


def test_a_header_may_differ_in_case_and_spaces(ranks):
    write("a.csv", "TEXT,Page Count\na,1\nb,4\n")
    table("a.parquet", TEXT=["a", "b"], **{"Page Count": [1, 4]})
    for name in "a.csv", "a.parquet":
        second_only(ranks, name, "page_count > 3")
    write("b.csv", "Text,TEXT\na,b\n")
    with refusal("two columns named 'text'"):
        ranks.encode("b.csv", "other")


@pytest.mark.parametrize("end", ["\r", "\r\n"])
def test_any_line_end_gives_the_same_records(ranks, end):
    write("a.csv", 'id,text\n1,a\n\n2,"b, c"\n'.replace("\n", end))
    write("a.txt", "a\nb\n\nc\n".replace("\n", end))
    ranks.encode("a.csv")
    ranks.encode("a.txt", "plain", text_unit="paragraph")
    assert (texts_of(), texts_of("plain")) == (["a", "b, c"], ["a\nb", "c"])


def test_numbers_and_dates_compare_as_they_were_meant(ranks):
    moments = [datetime.datetime(2020, 1, 1), datetime.datetime(2024, 1, 1)]
    table(
        "a.parquet",
        text=["a", "b"],
        narrow=pa.array([0.2, 0.7], pa.float32()),
        nested=pa.array([[0.2], [0.7]], pa.list_(pa.float32())),
        price=[Decimal("0.05"), Decimal("0.10")],
        moment=pa.array(moments, pa.timestamp("ns", "UTC")),
        day=[each.date() for each in moments],
    )
    numbers = "narrow >= 0.7", "narrow == 0.7", "nested[0] >= 0.7", "price >= 0.1", "price in [0.1]"
    dates = 'moment > "2023-01-01"', 'day == "2024-01-01"', 'day in ["2024-01-01"]'
    second_only(ranks, "a.parquet", *numbers, *dates, 'day.startswith("2024")')
    with refusal("a.parquet:1", "is not a date"):
        ranks.encode("a.parquet", "other", where='day > "last year"')


def with_year(record):
    return f"{record['lang']} {record['year'] + 1}"


def test_hive_folders_are_fields(ranks):
    table("d/lang=en/year=2023/0.parquet", text=["a"])
    write("d/lang=fr%2Fca/year=2024/0.jsonl", ["b"])
    second_only(ranks, "d", 'lang == "fr/ca"', "year > 2023")
    ranks.encode("d", "keyed", key="lang")
    ranks.encode("d", "joined", template="{lang}: {text}")
    ranks.encode("d", "mapped", map=with_year)
    assert texts_of("keyed") == ["en", "fr/ca"] and texts_of("joined") == ["en: a", "fr/ca: b"]
    assert texts_of("mapped") == ["en 2024", "fr/ca 2025"]


def from_inside(record):
    return record["pairs"]["k"] + record["json"]["k"]


def test_a_key_reaches_into_maps_lists_and_json_text(ranks):
    inner = [{"k": "x"}, {"k": "y"}]
    spelled = list(map(json.dumps, inner))
    table(
        "a.parquet",
        text=["a", "b"],
        pairs=pa.array(inner, pa.map_(pa.string(), pa.string())),
        json=pa.array(spelled).cast(pa.json_()),
        spelled=spelled,
    )
    second_only(ranks, "a.parquet", *(f'{name}.k == "y"' for name in ("pairs", "json", "spelled")))
    ranks.encode("a.parquet", "mapped", map=from_inside)
    assert texts_of("mapped") == ["xx", "yy"]
    write(
        "b.jsonl", [{"text": t, "m": m, "s": [[0, t]]} for t, m in zip("ab", spelled, strict=True)]
    )
    second_only(ranks, "b.jsonl", 'm.k == "y"', 's[0][1] == "b"', 's[-1][-1] == "b"')
    ranks.encode("b.jsonl", "joined", template="{m.k}{s[0][1]}")
    ranks.encode("b.jsonl", "keyed", key="s.0.1")
    assert (texts_of("joined"), texts_of("keyed")) == (["xa", "yb"], ["a", "b"])


@pytest.mark.parametrize("indent", [None, 1])
def test_records_inside_an_object_get_advice_that_reaches_them(ranks, indent):
    write("a.json", json.dumps({"version": 1, "data": [{"text": "a"}]}, indent=indent))
    with refusal("jq -c '.data[]'"):
        ranks.encode("a.json")


@pytest.mark.parametrize(
    ("name", "data"), [("a.txt", b"caf\xe9 noir"), ("a.csv", b"id,text\n1,a\xe9\n")]
)
def test_a_bad_byte_is_named_by_its_own_column(ranks, name, data):
    write(name, data)
    with refusal("byte 0xE9 at column 4 "):
        ranks.encode(name)


def test_a_dataset_is_not_text(ranks):
    ranks.encode(write("a.jsonl", ["a"]), "first")
    with refusal("first.bin: holds tokens"):
        ranks.encode(write("files.json", '["first.bin"]'))


def test_every_where_holds(ranks):
    write("a.jsonl", [{"text": t, "x": x, "y": y} for t, x, y in ("a10", "b11", "c01")])
    second_only(ranks, "a.jsonl", ["x == 1 or false", "y == 1  # a comment"])


def test_no_flag_loses_silently(here):
    write("a.jsonl", [{"text": t, "x": x, "y": y} for t, x, y in ("a10", "b11", "c01")])
    command = "encode", "a.jsonl", "-o", "out/web", "--tokenizer", MISTRAL
    twice = tool(*command, "--holdout", "0.1", "--holdout", "0.2", cwd=".", code=2)
    one_error(twice, "--holdout is given twice", "'0.1'", "'0.2'")
    tool(*command, "--where", "x == 1", "--where", "y == 1", "-o", "out/web", cwd=".")
    assert texts_of() == ["b"]


def test_a_blocklist_is_part_of_the_job(ranks):
    write("a.jsonl", [{"text": text, "url": f"u/{text}", "id": n} for n, text in enumerate("abc")])
    write("blocked.txt", "\ufeffu/a \r\n\r\nu/c")
    write("ids.gz", gzip.compress(b"0\n2\n"))
    where = 'url not in lines("blocked.txt")'
    second_only(ranks, "a.jsonl", 'id not in lines("ids.gz")', where)
    assert ranks.encode("a.jsonl", where=where).already_complete
    write("blocked.txt", "u/a\n")
    with refusal("lines()", "--overwrite"):
        ranks.encode("a.jsonl", where=where)
    more = write("b.jsonl", [{"text": "d", "url": "u/c"}])
    with refusal("lines()", "--assume unchanged"):
        ranks.encode(more, where=where, append=True)
    ranks.encode(more, where=where, append=True, assume="unchanged")
    assert texts_of() == ["b", "d"]
    with refusal("absent.txt: no such file"):
        ranks.encode(more, where='url in lines("absent.txt")')


def test_an_edited_function_may_append_on_the_users_word(here):
    job = Alone()
    write("f.py", "def f(record):\n    return record['text']\n")
    job.encode(write("a.jsonl", ["a"]), map="f.py:f")
    write("f.py", "# A comment.\ndef f(record):\n    return record['text']\n")
    with refusal("--map", "--assume unchanged"):
        job.encode(write("b.jsonl", ["b"]), map="f.py:f", append=True)
    job.encode("b.jsonl", map="f.py:f", append=True, assume="unchanged")
    assert texts_of() == ["a", "b"]
    tool("verify", "out/web", "--source", "--map", "f.py:f", cwd=".")


def test_a_small_shard_size_is_kept(here):
    size = write("a.jsonl", numbered(20_000)).stat().st_size
    Alone().encode("a.jsonl", shard_input="44K")
    assert len(manifest("out/web")["shards"]) == -(-size // (44 << 10))


def test_a_dry_run_gives_the_bytes_a_token_of_the_kept_text(here):
    write("a.jsonl", [{"text": "one two", "other": "x" * 500}] * 10)
    assert Alone().encode("a.jsonl", dry_run=True).preview["bytes_per_token"] == len("one two") / 3


def test_a_quotation_mark_far_away_still_closes_its_field(here):
    long = "line\n" * 500_000
    write("a.csv", f'id,text\n1,"{long}""quoted""\n{long}"\n2,b\n')
    assert Alone().encode("a.csv").documents == 2
    write("b.csv", f'id,text\n1,a\n2,"{long}')
    for limit in "2M", "256M":
        with refusal("b.csv:3", "--quoting off"):
            Alone().encode("b.csv", "other", max_record_size=limit)


def test_an_archive_cannot_fill_the_memory_or_the_disk(here):
    header = tarfile.TarInfo("././@LongLink")
    header.type, header.size = tarfile.GNUTYPE_LONGNAME, 1000 << 20
    write("a.tar", header.tobuf(tarfile.GNU_FORMAT) + b"a" * 4096)
    with refusal("a.tar", "claims 1,048,576,000 bytes"):
        Alone().encode("a.tar")
    with zipfile.ZipFile(inner := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.parquet", b"PAR1\x15" + bytes(70 << 20))
    with zipfile.ZipFile("b.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("inner.zip", inner.getvalue())
    with refusal("b.zip, in inner.zip, in a.parquet", "temporary folder"):
        Alone().encode("b.zip")


def test_small_members_share_a_batch_and_keep_their_names_and_folders(here):
    for number in range(300):
        write(
            f"d/lang={'ab'[number // 150]}/{number:03}.jsonl", "{" if number == 200 else ["x", "y"]
        )
    with tarfile.open("d.tar", "w") as archive:
        archive.add("d")
    with refusal("d.tar, in d/lang=b/200.jsonl:1: not JSON"):
        Alone().encode("d.tar")
    assert Alone().encode("d.tar", where='lang == "b"', on_error="skip").documents == 298
    catalog = list_inputs(OneProcess(), ["d.tar"])
    assert len(list(Reading(("text",)).open(catalog[0]).count())) < 5
