"""Filters and scores, against datatrove and fastText's library."""

import json
import os
import random
import statistics
import sys
from collections import Counter
from functools import partial
from operator import attrgetter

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
    own_peaks,
    peak,
    run,
    seconds,
    tool,
    write_texts,
)
from benchmarks.large import GPT2
from dist_prep.datasets.dataset import Dataset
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


def sample_of(source, size):
    """An even sample, for a slow peer."""

    def write(path):
        rng, share = random.Random(0), size / source.stat().st_size
        with source.open("rb") as lines:
            path.write_bytes(b"".join(line for line in lines if rng.random() < share))

    return derived(f"{source.stem}-{size}.jsonl", write)


def pair_classifier():
    """Of DCLM's shape: pairs of words, 100 dimensions, and two million buckets."""
    sample = sample_of(prose(), 20_000_000)

    def write(path):
        texts = (orjson.loads(e)["text"] for e in sample.read_bytes().splitlines())
        lines = (f"__label__{len(text) % 2} {' '.join(text.split())}\n" for text in texts)
        (WORK / "train").write_text("".join(lines))
        model = fasttext.train_supervised(str(WORK / "train"), wordNgrams=2, epoch=1, verbose=0)
        model.save_model(str(path))

    return derived("pairs.bin", write)


def good_prose():
    """The records of the large corpus that `fineweb` keeps, as they are, so that all rules run."""

    def write(path):
        encode(LARGE, "--filter", "fineweb", tokenizer=GPT2)
        made = Dataset(WORK / "out")
        kept = set(made.origins_of(0, made.size.documents)["line"].tolist())
        with LARGE.open("rb") as source:
            path.write_bytes(b"".join(line for n, line in enumerate(source, 1) if n in kept))

    return derived("good-prose.jsonl", write)


def past_its_start(measure, peer, source, *arguments):
    """A peer's time, less that for one record."""
    whole, start = (run(*peer, each, *arguments) for each in (source, one_record()))
    return measure(whole) - measure(start)


def scores():
    """the user CPU time that a score adds on prose; the library gets a sample, once"""
    source, sample = prose(), sample_of(prose(), 20_000_000)
    for name, path in {"language": LANGUAGES, "pairs": pair_classifier()}.items():
        plain = partial(encode, source, tokenizer=GPT2)
        scored = partial(plain, "--score", f"q={path}", "--where", "q.score")
        more = [
            a.user_seconds - b.user_seconds
            for a, b in zip(*in_turn(a=scored, b=plain).values(), strict=True)
        ]
        peer = past_its_start(
            attrgetter("user_seconds"), [sys.executable, PEERS, "fasttext"], sample, path
        )
        compare(name, more, [peer] * len(more), source.stat().st_size, sample.stat().st_size)
        note("each rank's own memory", scored(measure=own_peaks))


def quality():
    """filters and the whole cleaning command; datatrove gets a sample, once"""
    cleaning = "--redact", "email,ip", "--near-dedup", 0.8, "--decontaminate", references()
    jobs = {
        "plain": [],
        "--filter fineweb": ["--filter", "fineweb"],
        "--redact email,ip": cleaning[:2],
        "the whole command": ["--filter", "fineweb", *ENGLISH, *cleaning],
    }
    for source in prose(), good_prose():
        job = partial(encode, source, tokenizer=GPT2)
        size = source.stat().st_size
        small = sample_of(source, 1_000_000)
        results = in_turn(**{name: partial(job, *flags) for name, flags in jobs.items()})
        plain = results.pop("plain")
        note(f"{source.name}, {size / 1e6:.0f} MB", f"{peak(plain):.0f} MB a rank")
        for label, each in results.items():
            compare(f"{label}, {peak(each):.0f} MB a rank", each, plain, size)
        whole, datatrove = results["the whole command"], [PEER_PYTHON, PEERS, "fineweb"]
        peer = past_its_start(seconds, datatrove, small, WORK / "peer", LANGUAGES)
        compare(
            "the whole command, against datatrove",
            whole,
            [peer] * len(whole),
            size,
            small.stat().st_size,
        )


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


BENCHMARKS = [quality, scores, long_document, fineweb_verdicts]
