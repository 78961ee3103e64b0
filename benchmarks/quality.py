"""Filters and scores, against datatrove and fastText's library."""

import json
import os
import random
import statistics
import sys
from collections import Counter
from functools import partial

import fasttext
import orjson
from backports import zstd

from benchmarks.cleaning import references
from benchmarks.common import (
    LARGE,
    PEER_PYTHON,
    PEERS,
    WORK,
    compare,
    derived,
    encode,
    in_turn,
    note,
    peak,
    run,
    tool,
    write_texts,
)
from benchmarks.large import GPT2
from tests.models import LANGUAGES

ENGLISH = "--score", f"lang={LANGUAGES}", "--where", 'lang.label == "en" and lang.score > 0.65'
PROSE_BYTES = 400_000_000


def prose():
    """The large corpus's records that are mostly words and spaces, up to PROSE_BYTES."""

    def write(path):
        with LARGE.open("rb") as source, path.open("wb") as file:
            for line in source:
                start = orjson.loads(line)["text"][:2000].encode()
                if len(start.translate(None, b" abcdefghijklmnopqrstuvwxyz")) < 0.2 * len(start):
                    file.write(line)
                if file.tell() > PROSE_BYTES:
                    return

    return derived("prose.jsonl", write)


def some_prose(size):
    """An even sample, for a slow peer."""

    def write(path):
        rng, share = random.Random(0), size / prose().stat().st_size
        with prose().open("rb") as source:
            path.write_bytes(b"".join(line for line in source if rng.random() < share))

    prose()
    return derived(f"prose-{size}.jsonl", write)


def pair_classifier():
    """Of DCLM's shape: pairs of words, 100 dimensions, and two million buckets."""

    def write(path):
        texts = (orjson.loads(e)["text"] for e in some_prose(20_000_000).read_bytes().splitlines())
        lines = (f"__label__{len(text) % 2} {' '.join(text.split())}\n" for text in texts)
        (WORK / "train").write_text("".join(lines))
        model = fasttext.train_supervised(str(WORK / "train"), wordNgrams=2, epoch=1, verbose=0)
        model.save_model(str(path))

    return derived("pairs.bin", write)


def quality():
    """filters, scores and the whole cleaning command on prose; slow peers get a sample, once"""
    source, sample, small = prose(), some_prose(20_000_000), some_prose(1_000_000)
    size, models = source.stat().st_size, {"language": LANGUAGES, "pairs": pair_classifier()}
    cleaning = "--redact", "email,ip", "--near-dedup", 0.8, "--decontaminate", references()
    jobs = {
        "plain": [],
        "--filter fineweb": ["--filter", "fineweb"],
        "--redact email,ip": cleaning[:2],
        "the whole command": ["--filter", "fineweb", *ENGLISH, *cleaning],
    } | {name: ["--score", f"q={path}", "--where", "q.score"] for name, path in models.items()}
    results = in_turn(
        **{name: partial(encode, source, *flags, tokenizer=GPT2) for name, flags in jobs.items()}
    )
    plain = results.pop("plain")
    note("the plain command", f"{size / 1e6:.0f} MB of text, {peak(plain):.0f} MB a rank")
    for label, each in results.items():
        compare(f"{label}, {peak(each):.0f} MB a rank", each, plain, size)
    for name, path in models.items():
        more = [a.user_seconds - b.user_seconds for a, b in zip(results[name], plain, strict=True)]
        peer = run(sys.executable, PEERS, "fasttext", sample, path).user_seconds
        label = f"{name}: added user CPU time, against the library"
        compare(label, more, [peer] * len(more), size, sample.stat().st_size)
    whole = results["the whole command"]
    peer = run(PEER_PYTHON, PEERS, "fineweb", small, WORK / "peer", LANGUAGES).seconds
    peer -= run(PEER_PYTHON, PEERS, "fineweb", one_record(), WORK / "peer", LANGUAGES).seconds
    label = "the whole command, against datatrove without its start"
    compare(label, whole, [peer] * len(whole), size, small.stat().st_size)


def one_record():
    write_texts(path := WORK / "one.jsonl", ["It is here, and that is all there is to say."] * 2)
    return path


def long_document():
    """every statistic and all masking, on one document of 5 MB and of 50 MB"""
    words = [f"w{n}" for n in range(50_000)]
    kept = [f"--keep=_stats.{name}" for name in ("lines", "repeated_10", "split.repeated_10")]
    for label, make in {
        "words": lambda size: " ".join(random.Random(0).choices(words, k=size // 7)),
        "a-a-a": lambda size: "a-" * (size // 2) + " and so on.\n" + "It ends here.\n" * 5,
    }.items():
        runs = []
        for size in 5_000_000, 50_000_000:
            write_texts(source := WORK / "long.jsonl", [make(size)])
            runs.append(encode(source, *kept, "--redact", "email,ip,secret", ranks=1))
        note(label, "; ".join(f"{e.user_seconds:.1f} s, {e.peak_mb:.0f} MB" for e in runs))


def exported(name, source, *flags):
    tool("encode", source, "-o", WORK / name, "--tokenizer", GPT2, "--on-error", "skip", *flags)
    tool("export", WORK / name, "--format", "jsonl", "-o", WORK / f"{name}-text")
    files = sorted((WORK / f"{name}-text").rglob("*.jsonl.zst"))
    return [json.loads(line) for file in files for line in zstd.open(file)]


def fineweb_verdicts():
    """--filter fineweb against datatrove, on the English pages in the folder that PAGES names"""
    if not (folder := os.environ.get("PAGES")):
        return note("not run", "set PAGES to a folder of HTML or WARC files")
    pages = exported("pages", folder, *ENGLISH, "--dedup")
    source = WORK / "pages.jsonl"
    source.write_text("".join(json.dumps(e | {"n": n}) + "\n" for n, e in enumerate(pages)))
    ours = {e["n"]: e["text"] for e in exported("kept", source, "--filter=fineweb", "--keep=n")}
    run(PEER_PYTHON, PEERS, "fineweb", source, WORK / "peer")
    lines = (line for half in "01" for line in (WORK / f"peer.{half}").read_text().splitlines())
    theirs = list(map(json.loads, lines))
    differing = [e["reason"] for n, e in enumerate(theirs) if (n in ours) == bool(e["reason"])]
    note(f"the same verdict, of {len(pages)}", f"{1 - len(differing) / len(pages):.1%}")
    note("datatrove's reasons where they differ", dict(Counter(differing)))
    same = [ours[n] == e["text"] for n, e in enumerate(theirs) if n in ours and not e["reason"]]
    return note(f"the same text, of {len(same)}", f"{statistics.mean(same):.1%}")


BENCHMARKS = [quality, long_document, fineweb_verdicts]
