"""`info`, `show` and `verify`, and every reader against damage."""

import gzip
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from dist_prep import DistPrepError, IndexedJSONL, encode
from dist_prep.cluster.comm import OneProcess
from dist_prep.datasets.dataset import Dataset
from dist_prep.encoders.spm import SentencePiece
from dist_prep.jobs.export import run_export
from dist_prep.jobs.export.settings import ExportSettings
from dist_prep.jobs.inspect.info import run_info
from dist_prep.jobs.inspect.verify import run_verify
from dist_prep.jobs.inspect.verify_source import verify_source
from dist_prep.storage.files import File
from tests.helpers import (
    MISTRAL,
    ROOT,
    documents,
    expected,
    jsonl,
    one_error,
    real_texts,
    tool,
    write_jsonl,
)
from tests.loading import loader, take


def verify(prefix):
    run_verify(OneProcess(), Dataset(prefix))


def flip(path, at, mask=1):
    with File(path, "write") as file:
        file.write(at, bytes([file.read(at, 1)[0] ^ mask]))


def strip_sidecars(prefix):
    for ending in (".json", ".src", ".run.json"):
        os.unlink(f"{prefix}{ending}")


def test_info(corpus, out, tmp_path):
    write_jsonl(corpus.parent / "more.jsonl", ["", "x"])
    encode(corpus.parent, out, tokenizer=MISTRAL, shard_size="99K")
    lengths = list(map(len, documents(out)))
    facts = json.loads(tool("info", out, "--json", ranks=2).stdout)
    assert (facts["documents"], facts["tokens"], facts["counts"]["skipped"]) == (
        401,
        sum(lengths),
        {"empty": 1},
    )
    assert [each["tokens"] for each in facts["inputs"]] == [sum(lengths) - 2, 2]
    for p in (1, 50, 99):
        assert facts["lengths"][f"p{p}"] == np.percentile(lengths, p, method="inverted_cdf")
    for each in facts["histogram"]:
        assert each["documents"] == sum(each["from"] <= n <= each["to"] for n in lengths)
    text = tool("info", out, "--plot", tmp_path / "plot.png").stdout
    assert all(
        words in text for words in ["1 empty", "tokenizer.model", "corpus.jsonl", "p99", "█" * 40]
    )
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_all_three_on_a_foreign_pair(corpus, out):
    encode(corpus, out, tokenizer=MISTRAL, count=2)
    strip_sidecars(out)
    assert "not recorded" in tool("info", out).stdout
    assert "structure only" in tool("verify", out).stdout
    assert f"ids: {documents(out)[1][0]} " in tool("show", out, 1).stdout
    assert real_texts()[1].split()[1] in tool("show", out, 1, "--tokenizer", MISTRAL).stdout
    one_error(tool("show", out, 2, "--tokenizer", MISTRAL, code=2), "has no document 2")
    flip(f"{out}.idx", 34)
    with pytest.raises(DistPrepError, match="sequence 0 does not end where the next starts"):
        verify(out)


@pytest.fixture
def traced(tmp_path):
    """Inputs of three formats, with blank lines and bad records. Each text names its own place."""
    folder = tmp_path / "in"
    folder.mkdir()
    for name, pack in [("a.jsonl", bytes), ("b.jsonl.gz", gzip.compress), ("c.jsonl", bytes)]:
        kinds = {0: b"\n", 3: b"broken\n", 5: jsonl([""])}
        lines = (
            kinds.get(n % 7) or jsonl([f"{name}:{n} {real_texts()[n]}"]) for n in range(1, 300)
        )
        (folder / name).write_bytes(pack(b"".join(lines)))
    parquet.write_table(pyarrow.table({"text": [None, "d.parquet:2 x"]}), folder / "d.parquet")
    return folder


def test_show_names_every_documents_line_after_a_shuffle_and_a_merge(traced, tmp_path, out):
    flags = ["--tokenizer", MISTRAL, "--shuffle", "--on-error", "skip", "--shard-size", "80K"]
    tool("encode", traced, "-o", tmp_path / "mixed", *flags, ranks=2)
    encode(
        write_jsonl(tmp_path / "other" / "e.jsonl", ["e.jsonl:1 x"]),
        tmp_path / "e",
        tokenizer=MISTRAL,
    )
    tool("merge", tmp_path / "e", tmp_path / "mixed", "-o", out)
    for prefix in (tmp_path / "mixed", out):
        count = len(documents(prefix))
        found = re.findall(
            r"^document \d+: .* from (.*)\n  \| (\S+)",
            tool("show", prefix, *range(count)).stdout,
            re.M,
        )
        assert len(found) == count > 500
        assert all(
            origin == f"{tmp_path}/{'other' if text[0] == 'e' else 'in'}/{text}"
            for origin, text in found
        )


def test_corpus_text_cannot_steer_the_terminal(tmp_path, out):
    text = "\x1b[31mred\x9b0m\r[bold]x[/bold]\u202e\ndocument 9: fake"
    encode(write_jsonl(tmp_path / "\x1b[2J.jsonl", [text]), out, tokenizer=MISTRAL)
    shown = tool("show", out, 0).stdout
    assert (
        r"  | \x1b[31mred\x9b0m\r[bold]x[/bold]\u202e" + "\n  | document 9: fake⟦</s>⟧\n" in shown
    )
    assert "\x1b" not in shown + tool("info", out).stdout


def test_verify_source(traced, out, tmp_path, monkeypatch):
    encode(traced, out, tokenizer=MISTRAL, shuffle=True, on_error="skip", bos=True)
    assert (
        f"{len(documents(out))} documents equal what sentencepiece"
        in tool("verify", out, "--source", ranks=2).stdout
    )
    moved = traced.rename(tmp_path / "moved")
    with pytest.raises(DistPrepError, match="pass --data-root"):
        verify_source(OneProcess(), Dataset(out))
    real = SentencePiece.encode
    with (
        monkeypatch.context() as patch,
        pytest.raises(DistPrepError, match=r"not what .* gives for .*a\.jsonl:1\."),
    ):
        patch.setattr(
            SentencePiece, "encode", lambda self, texts: real(self, [t + "!" for t in texts])
        )
        verify_source(OneProcess(), Dataset(out), data_root=str(moved))
    write_jsonl(moved / "a.jsonl", ["changed"])
    with pytest.raises(DistPrepError, match="has changed since"):
        verify_source(OneProcess(), Dataset(out), data_root=str(moved))


@pytest.fixture
def small(tmp_path):
    return shutil.copytree(ROOT / "tests" / "fixtures" / "v1", tmp_path / "v1") / "web"


@pytest.mark.parametrize("ending", [".bin", ".idx", ".src"])
def test_verify_catches_every_flipped_byte_cut_and_extra_byte(small, ending):
    verify(small)
    path = Path(f"{small}{ending}")
    whole = path.read_bytes()
    cases = [whole[:at] for at in range(len(whole))] + [whole + bytes(n) for n in (1, 3)]
    cases += [
        whole[:at] + bytes([whole[at] ^ m]) + whole[at + 1 :]
        for at in range(len(whole))
        for m in (1, 128)
    ]
    for data in cases:
        path.write_bytes(data)
        with pytest.raises(DistPrepError):
            verify(small)


def test_verify_names_the_damaged_documents(tmp_path, out):
    encode(
        write_jsonl(tmp_path / "in.jsonl", real_texts() * 12),
        out,
        tokenizer=MISTRAL,
        shard_size="3M",
    )
    ends = 2 * np.cumsum(list(map(len, expected(real_texts()) * 12)))
    first, last = np.searchsorted(ends, [2 << 20, (3 << 20) - 1], "right")
    flip(f"{out}-00000.bin", 2_500_000)
    one_error(tool("verify", out, ranks=3, code=1), f"web-00000.bin, documents {first} to {last}.")
    os.truncate(f"{out}-00000.bin", 2 << 20)
    with pytest.raises(DistPrepError, match=f"documents {first} to .* are not all there"):
        verify(out)


@pytest.mark.parametrize("ending", [".bin", ".idx", ".src", ".json"])
def test_verify_catches_files_from_two_runs(corpus, out, ending):
    for seed in (0, 1):  # the same sizes and counts, in another order
        encode(corpus, f"{out}{seed}", tokenizer=MISTRAL, shuffle=True, seed=seed)
    shutil.copy(f"{out}1{ending}", f"{out}0{ending}")
    with pytest.raises(DistPrepError, match="another run") as caught:
        verify(f"{out}0")
    assert f"web0{ending}" in str(caught.value)


def test_verify_checks_the_id_range(small):
    path = Path(f"{small}.json")
    path.write_text(path.read_text().replace("32000", "10000"))
    with pytest.raises(DistPrepError, match="document 1 holds the id 22456"):
        verify(small)


@pytest.mark.parametrize(("ending", "at"), [(".idx", 9), (".src", 8), (".json", None)])
def test_newer_versions_are_refused_by_name(small, ending, at):
    path = Path(f"{small}{ending}")
    if at:
        flip(path, at, 3)
    else:
        path.write_text(path.read_text().replace('"version": 1', '"version": 3'))
    with pytest.raises(DistPrepError, match=f"version {2 if at else 3} is newer"):
        verify(small)


@pytest.mark.parametrize(
    "name",
    [
        "web.bin",
        "web.idx",
        "web.src",
        "web.json",
        "web.run.json",
        "data.jsonl.idx",
        "bare",
        "lit",
        "arrow",
        "accessory",
    ],
)
def test_readers_meet_any_damage_with_a_clear_error(small, name):
    folder, source, path = small.parent, small, small.parent / name
    os.utime(folder / "data.jsonl", (1_700_000_000, 1_700_000_000))
    if name == "bare":
        strip_sidecars(small)
        path = folder / "web.idx"
    elif "." not in name:
        run_export(OneProcess(), ExportSettings(str(small), name, str(path), seq_len=2))
        source = path = min(p for p in path.rglob("web_*") if p.is_file())
    whole = path.read_bytes()
    readers = [
        lambda: documents(small),
        lambda: verify(small),
        lambda: run_info(OneProcess(), Dataset(small)),
        lambda: [
            records.read_raw(n)
            for records in [IndexedJSONL(folder / "data.jsonl")]
            for n in range(4)
        ],
        *(
            lambda p=p: take([loader(source, seq_len=2, packing=p, lanes=1)], 6)
            for p in ["concat", *["pad", "best-fit"] * (name not in ("lit", "accessory"))]
        ),
    ]

    @settings(max_examples=40)
    @given(st.integers(0, len(whole) - 1), st.binary(max_size=8), st.booleans())
    def check(at, noise, cut):
        path.unlink(missing_ok=True)  # a damaged index may have been removed
        path.write_bytes(whole[:at] + noise + (b"" if cut else whole[at + len(noise) :]))
        for read in readers:
            try:
                read()
            except DistPrepError as error:
                assert str(folder) in str(error) or "tokens" in str(error)
                assert "unexpected fault" not in str(error)

    check()
