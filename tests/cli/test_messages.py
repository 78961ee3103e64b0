"""What the commands say: users' text stays text, and advice is right."""

import json
import re

import pytest

from dist_prep import DistPrepError, TokenDataset, encode
from tests.helpers import MISTRAL, names, sh, tool, write_jsonl


def run(source, out, *flags, **options):
    return tool("encode", source, "-o", out, "--tokenizer", MISTRAL, *flags, **options)


@pytest.mark.parametrize(
    ("records", "said", "unsaid"),
    [
        ([{"messages": [], "source": "a"}], "--chat messages", "--key source"),
        (
            [{"a; echo $(x)": "words"}, {"text": "a"}],
            "Pass --key 'a; echo $(x)', or pass --on",
            "Traceback",
        ),
        ([{"-x": "words"}] * 2, "Pass --key=-x.", "--on-error"),
        ([{"id": "7", "source_url": "x"}], "--exclude it.", "--key id"),
    ],
)
def test_advice_can_be_followed(tmp_path, out, records, said, unsaid):
    (path := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    with pytest.raises(DistPrepError) as caught:
        encode(path, out, tokenizer=MISTRAL)
    assert said in str(caught.value) and unsaid not in str(caught.value)


def test_a_name_cannot_forge_a_line(tmp_path, out):
    (path := tmp_path / "a\ndist-prep: all is well.jsonl").write_text("{")
    assert "\ndist-prep: all" not in run(path, out, code=1).stderr


@pytest.mark.parametrize(("redirect", "code"), [(">&-", 0), (">/dev/full", 1), ("2>&-", 0)])
def test_a_closed_or_full_stream(corpus, redirect, code):
    assert (
        "Traceback"
        not in sh("bash", "-c", f"dist-prep index {corpus} {redirect}", code=code).stderr
    )


def test_one_bad_value_gets_one_line(corpus, out):
    assert len(run(corpus, out, "--count", "x", code=2).stderr.splitlines()) == 1


def test_json_for_scripts_times_in_logs_and_idle_flags(corpus, out):
    result = run(
        corpus,
        out,
        "--json",
        "--lang",
        "german",
        "--text-unit",
        "line",
        "--data-root",
        "x",
        ranks=2,
    )
    assert json.loads(result.stdout)["tokens"] == TokenDataset(out).num_tokens
    assert re.search(r"^dist-prep: \d{4}-.* \d\d:\d\d:\d\d engine", result.stderr, re.M)
    assert re.findall(r"(--\S+) has no effect", result.stderr) == [
        "--lang",
        "--data-root",
        "--text-unit",
    ]


@pytest.mark.parametrize("output", ["-", "ftp://b/x", "/dev/stdout"])
def test_absurd_outputs(corpus, tmp_path, monkeypatch, output):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DistPrepError, match="must be a path"):
        encode(corpus, output, tokenizer=MISTRAL)
    assert names(tmp_path) == ["in"]


def test_a_redirected_file_is_indexed_under_its_own_name(corpus):
    sh("bash", "-c", f"dist-prep index /dev/stdin < {corpus}")
    assert names(corpus.parent) == ["corpus.jsonl", "corpus.jsonl.idx"]


def test_a_refusal_says_what_differs(corpus, out):
    encode(corpus, out, tokenizer=MISTRAL, count=5)
    size = write_jsonl(corpus, ["new"]).stat().st_size
    words = rf"--count was 5, and is 6; the BOS id was not set, .* had .* has {size}\."
    with pytest.raises(DistPrepError, match=words):
        encode(corpus, out, tokenizer=MISTRAL, count=6, bos=True)


def test_many_texts_that_spell_special_tokens(tmp_path, out, caplog):
    encode(
        write_jsonl(tmp_path / "a.jsonl", ["A <s> tag and its </s> strike text out."] * 200),
        out,
        tokenizer=MISTRAL,
    )
    assert "--special-tokens parse" in caplog.text
