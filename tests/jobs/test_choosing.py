"""--where, --template, --map, --sample, --dedup and --max-tokens, against a serial version."""

import json
import random
from collections import Counter

import numpy as np
import pytest
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st

from dist_prep import DistPrepError, TokenDataset, encode
from dist_prep.permutation import Permutation
from tests.helpers import MISTRAL, documents, manifest, one_error, processor, real_texts, tool

WHERE = 'score >= 2 and meta.lang in ["en", "de"] and len(text) > 3'


def shout(record):
    return None if record["score"] == 4 else record["text"].upper()


def records(count, seed=0):
    rng = random.Random(seed)
    texts = [text[:900] for text in real_texts()[: count // 2]] + ["", "a"]
    langs = ["en", "de", "fr", None]
    return [
        {"text": rng.choice(texts), "score": rng.randrange(6), "meta": {"lang": rng.choice(langs)}}
        for _ in range(count)
    ]


def write(folder, rows, name="in", cuts=(0.7,)):
    (folder / name).mkdir()
    bounds = [0, *(int(len(rows) * cut) for cut in cuts), len(rows)]
    for n in range(len(bounds) - 1):
        lines = (json.dumps(row) + "\n" for row in rows[bounds[n] : bounds[n + 1]])
        (folder / name / f"{name}{n}.jsonl").write_text("".join(lines))
    return folder / name


def serial(
    rows,
    where=None,
    template=None,
    map=None,
    sample=None,
    dedup=False,
    max_tokens=None,
    shuffle=False,
    holdout=None,
    count=None,
    seed=0,
    shard_input=None,
):
    order = (
        Permutation(len(rows), "shuffle", seed)(np.arange(len(rows)))
        if shuffle
        else range(len(rows))
    )
    made, valid, dropped, seen, tokens = [], [], Counter(), set(), 0
    for position, row in zip(order, rows, strict=True):
        if count and position >= count:
            continue
        text = f"{row['score']}}} {row['text']}" if template else map(row) if map else row["text"]
        data, salt = (text or "").encode(), xxhash.xxh3_64_intdigest(f"sample {seed}".encode())
        tests = {
            "where": where
            and not (
                row["score"] >= 2 and row["meta"]["lang"] in ("en", "de") and len(row["text"]) > 3
            ),
            "map": text is None,
            "empty": not text,
            "sample": sample and xxhash.xxh3_64_intdigest(data, salt) >= sample * 2**64,
            "duplicate": dedup and text in seen,
        }
        if reason := next((name for name, failed in tests.items() if failed), None):
            dropped[reason] += 1
            continue
        seen.add(text)
        ids = [*processor().encode(text), 2]
        held = holdout and xxhash.xxh3_64_intdigest(data) < holdout * 2**64
        if not held and not shuffle and (tokens := tokens + len(ids)) > (max_tokens or 1 << 60):
            break
        (valid if held else made).append((position, ids))
    train = [ids for _, ids in sorted(made)]
    fit = int(
        np.searchsorted(np.cumsum([len(ids) for ids in train]), max_tokens or 1 << 60, "right")
    )
    return (
        train[:fit],
        [ids for _, ids in sorted(valid)],
        dropped + Counter(max_tokens=len(train) - fit),
    )


OPTIONS = st.fixed_dictionaries(
    {"seed": st.integers(0, 3)},
    optional={
        "where": st.just(WHERE),
        "sample": st.sampled_from([0.5, 0.9]),
        "dedup": st.just(True),
        "max_tokens": st.integers(1000, 90_000),
        "shuffle": st.just(True),
        "holdout": st.just(0.2),
        "count": st.integers(100, 700),
        "shard_input": st.just("100K"),
    },
)
TEXTS = st.sampled_from([{}, {"template": "{score}}} {text}"}, {"map": shout}])


def test_any_mix_of_options_equals_the_serial_version(tmp_path):
    folder, out = write(tmp_path, rows := records(600)), tmp_path / "out" / "x"

    @settings(max_examples=40)
    @given(OPTIONS, TEXTS)
    def check(options, text):
        summary = encode(
            folder, out, tokenizer=MISTRAL, overwrite=True, memory="64K", **options, **text
        )
        train, valid, dropped = serial(rows, **options, **text)
        assert documents(out) == train
        assert (documents(f"{out}_valid") if summary.held_out else []) == valid
        assert summary.skipped == dict(dropped)
        assert summary.records == len(train) + len(valid) + dropped.total()

    check()


def files(prefix):
    found = prefix.parent.glob(prefix.name + "*")
    return {p.name: p.read_bytes() for p in found if not p.name.endswith(".run.json")}


@pytest.mark.parametrize(
    "more", [["--max-tokens", "20k"], ["--shuffle", "--shard-input", "100K", "--max-tokens", "20k"]]
)
def test_ranks_make_no_difference(tmp_path, more):
    folder = write(tmp_path, records(1500))
    flags = ["--where", WHERE, "--dedup", "--sample", "0.9", "--holdout", "0.1", "--memory", "64K"]
    for ranks in (1, 5):
        tool(
            "encode",
            folder,
            "-o",
            tmp_path / f"{ranks}/x",
            "--tokenizer",
            MISTRAL,
            *flags,
            *more,
            ranks=ranks,
        )
    assert files(tmp_path / "1/x") == files(tmp_path / "5/x")
    assert "equal" in tool("verify", tmp_path / "5/x", "--source").stdout


def test_duplicates_are_found_across_an_append_and_name_their_original(tmp_path, out):
    texts = [["a", "b", "a"], ["c", "b", "c"]]
    for n, some in enumerate(texts):
        folder = write(tmp_path, [{"text": text} for text in some], f"week{n}", ())
        encode(folder, out, tokenizer=MISTRAL, dedup=True, append=True)
    assert documents(out) == [[*processor().encode(text), 2] for text in "abc"]
    listed = [
        json.loads(line) for line in out.with_suffix(".skipped.jsonl").read_text().splitlines()
    ]
    assert [(each["input"], each["line"], each["cause"].split()[-1]) for each in listed] == [
        ("week00.jsonl", 3, "week00.jsonl:1"),
        ("week10.jsonl", 2, "week00.jsonl:2"),
        ("week10.jsonl", 3, "week10.jsonl:1"),
    ]
    tool("verify", out)
    hashes = next(out.parent.glob("*-00000.hash"))
    hashes.write_bytes(hashes.read_bytes()[:-1] + b"!")
    one_error(tool("verify", out, code=1), ".hash")


def test_more_copies_of_one_text_than_fit_in_memory(tmp_path, out):
    folder = write(tmp_path, [{"text": "same"}] * 3000 + [{"text": "other"}])
    summary = encode(folder, out, tokenizer=MISTRAL, dedup=True, memory="64K")
    assert (summary.documents, summary.skipped) == (2, {"duplicate": 2999})


def test_a_long_list_has_bad_records_and_duplicates_in_the_order_of_their_lines(tmp_path, out):
    rows = [{"text": str(n % 50)} if n % 1000 else {} for n in range(1, 60_000)]
    folder, firsts = write(tmp_path, rows, 'é"', ()), {}
    encode(folder, out, tokenizer=MISTRAL, dedup=True, holdout=0.3, on_error="skip")
    lines = out.with_suffix(".skipped.jsonl").read_text().splitlines()
    listed = list(map(json.loads, lines))
    assert lines == list(map(json.dumps, listed))
    wanted = [
        (line, f'the same text as é"0.jsonl:{firsts[row["text"]]}' if row else None)
        for line, row in enumerate(rows, 1)
        if not row or firsts.setdefault(row["text"], line) != line
    ]
    found = [(e["line"], e["cause"] if e["reason"] == "duplicate" else None) for e in listed]
    assert found == wanted


def test_a_budget_leaves_the_rest_of_the_corpus_unread(tmp_path, out):
    folder = write(tmp_path, records(800))
    (folder / "z.jsonl").write_text('{"text": "a"}\n{broken\n')
    assert 4000 < encode(folder, out, tokenizer=MISTRAL, max_tokens="5k").tokens <= 5000


def test_a_smaller_sample_lies_inside_a_larger_one(tmp_path):
    folder, found = write(tmp_path, records(400)), []
    for share in (0.2, 0.6):
        encode(folder, tmp_path / f"out/{share}", tokenizer=MISTRAL, sample=share)
        found.append(set(map(tuple, documents(tmp_path / f"out/{share}"))))
    assert found[0] < found[1]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"where": "scor > 1"}, r"scor, which no record has \(found text, score, meta.lang\)"),
        ({"where": "__import__('os').getcwd()"}, "cannot do"),
        ({"where": "score >"}, "not an expression"),
        ({"where": "meta > 1"}, r"in0.jsonl:1: --where cannot judge"),
        ({"template": "{title}"}, r'in0.jsonl:1: no key "title"'),
        ({"template": "{text"}, "lone {"),
        ({"template": "{text}", "key": "score"}, "Give one"),
        ({"map": lambda record: 1 / 0}, r"in0.jsonl:1: the --map function raised ZeroDivision"),
        ({"max_tokens": 1}, "the first document has more"),
    ],
)
def test_mistakes_are_named(tmp_path, out, options, words):
    with pytest.raises(DistPrepError, match=words):
        encode(write(tmp_path, records(20)), out, tokenizer=MISTRAL, **options)


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_tables_are_filtered_and_composed(tmp_path, out, ending):
    import pyarrow.csv
    import pyarrow.parquet

    table = pyarrow.table(
        {"title": ["A {x}", "B", "C"], "body": ["a</s>", "b", "c"], "n": [3, 1, None]}
    )
    path = tmp_path / f"t.{ending}"
    (pyarrow.csv.write_csv if ending == "csv" else pyarrow.parquet.write_table)(table, path)
    flags = ["--where", "n > 2", "--template", r"{title}\n<s>{body}", "--special-tokens", "parse"]
    tool("encode", path, "-o", out, "--tokenizer", MISTRAL, *flags)
    ids = processor().encode
    assert documents(out) == [[*ids("A {x}\n"), 1, *ids("a</s>"), 2]]


def test_a_changed_function_is_other_work_and_is_never_imported_by_name(tmp_path, out, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    command = [
        "encode",
        write(tmp_path, records(20)),
        "-o",
        out,
        "--tokenizer",
        MISTRAL,
        "--map",
        "mine:f",
    ]
    source = f"open('{tmp_path}/imported', 'w').close()\n"
    source += "def f(record):\n    return record['text'] + %r\n"
    (tmp_path / "mine.py").write_text(source % "!")
    tool(*command, ranks=2)
    assert "already complete" in tool(*command).stdout
    tool("verify", out, "--source", "--map", "mine:f")
    (tmp_path / "imported").unlink()
    one_error(tool("verify", out, "--source", code=2), "--map")
    tool("show", out, 0)
    assert not (tmp_path / "imported").exists()
    (tmp_path / "mine.py").write_text(source % "??")
    one_error(tool(*command, code=1), "--map was")
    assert manifest(out)["options"]["map"].startswith("f ")


def test_a_dry_run_names_a_field_that_it_never_saw(tmp_path, out):
    command = "encode", write(tmp_path, records(20)), "-o", out, "--tokenizer", MISTRAL, "--dry-run"
    wrong, right = (tool(*command, "--where", f"{name} > 1") for name in ("scor", "score"))
    assert "scor, which no record of the sample has (found text, score" in wrong.stderr
    assert "bytes of text" not in wrong.stdout
    assert "bytes of text" in right.stdout and "warning" not in right.stderr


def test_a_rerun_on_more_inputs_offers_append(tmp_path, out):
    old, new = (write(tmp_path, records(4), name, ()) for name in ("old", "new"))
    encode(old, out, tokenizer=MISTRAL)
    with pytest.raises(DistPrepError, match=r"a new input.*pass --append"):
        encode([old, new], out, tokenizer=MISTRAL)


def test_a_dry_run_writes_nothing(tmp_path, out):
    folder = write(tmp_path, records(300))
    before = set(tmp_path.rglob("*"))
    guess = encode(folder, out, tokenizer=MISTRAL, where=WHERE, dry_run=True)
    assert (
        "first ids" in tool("encode", folder, "-o", out, "--tokenizer", MISTRAL, "--dry-run").stdout
    )
    assert set(tmp_path.rglob("*")) == before
    true = encode(folder, out, tokenizer=MISTRAL, where=WHERE)
    assert guess.tokens == pytest.approx(true.tokens, rel=0.01)
    assert guess.preview["first"]["ids"] == TokenDataset(out)[0].tolist()
