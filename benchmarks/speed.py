"""The main job on Mistral's SentencePiece model."""

import sys
import time
from functools import partial
from pathlib import Path

import sentencepiece

from benchmarks.common import (
    BIN,
    CORPUS,
    KINDS,
    MISTRAL,
    PEERS,
    WORK,
    compare,
    encode,
    in_turn,
    note,
    once_if_slow,
    phase_seconds,
    records,
    run,
    short_records,
    tenfold,
    tool,
)
from dist_prep.columns.texts import Texts
from dist_prep.datasets.job import TokenizerSource
from dist_prep.encoders.load import open_tokenizer, read_tokenizer


def kernel_ratio(label, texts):
    tokenizer = open_tokenizer(read_tokenizer(TokenizerSource(str(MISTRAL))), False)
    library = sentencepiece.SentencePieceProcessor(str(MISTRAL))
    # sentencepiece has no cache, so an even sample of about 3 MB gives its rate.
    sample = texts[:: max(1, sum(map(len, texts)) // 3_000_000)]
    batches = [Texts.of(texts[at : at + 128]) for at in range(0, len(texts), 128)]

    def ours():
        engine = tokenizer.fast_engine()[1]  # new, so its caches are cold
        started = time.perf_counter()
        for batch in batches:
            engine(batch)
        return time.perf_counter() - started

    def theirs():
        started = time.perf_counter()
        for text in sample:
            library.encode(text)
        return time.perf_counter() - started

    sizes = [sum(len(text.encode()) for text in some) for some in (texts, sample)]
    compare(label, *in_turn(5, ours=ours, theirs=theirs).values(), *sizes)


def kernel():
    """one core, from a cold cache, against sentencepiece"""
    everything = list(records())
    kernel_ratio("whole corpus", [record["text"] for record in everything])
    for label, packages in KINDS.items():
        texts = [each["text"] for each in everything if each["meta"]["source"].startswith(packages)]
        kernel_ratio(f"{label}, {sum(len(text.encode()) for text in texts) / 1e6:.0f} MB", texts)


def command():
    """the whole command on 2 ranks, index and sync included"""
    script = partial(run, sys.executable, PEERS, "sentencepiece", CORPUS, WORK / "peer", MISTRAL)
    results = in_turn(ours=partial(encode, CORPUS), plain=once_if_slow(script))
    compare("against a 2-process sentencepiece script", *results.values(), CORPUS.stat().st_size)


def shapes():
    """the whole command against itself"""
    short = short_records()
    results = in_turn(
        5,
        short=lambda: encode(short),
        two=lambda: encode(CORPUS),
        one=lambda: encode(CORPUS, ranks=1),
    )
    sizes = short.stat().st_size, CORPUS.stat().st_size
    compare("100-byte records against the corpus", results["short"], results["two"], *sizes)
    for label, phase in [("start-up aside", None), ("the encode phase alone", "encode")]:
        two, one = (
            [phase_seconds(each.output, phase) for each in results[n]] for n in ("two", "one")
        )
        compare(f"2 ranks against 1, {label}", two, one, sizes[1])
    results = in_turn(
        15,
        ours=lambda: run(BIN / "dist-prep", "--help"),
        bare=lambda: run(sys.executable, "-c", ""),
    )
    compare("--help against a bare Python start (0.25x is 4x its time)", *results.values())


def index():
    """the scan on one rank, with writing and syncing its index, against wc -l; start-up aside"""
    for label, path in [("corpus", CORPUS), ("100-byte lines", short_records())]:

        def ours(path=path):
            Path(f"{path}.idx").unlink(missing_ok=True)
            return float(tool("index", path, ranks=1).output.split()[-2])

        def wc(path=path):
            return run("wc", "-l", path).seconds - run("wc", "-l", "/dev/null").seconds

        wc()  # warms the page cache
        compare(label, *in_turn(9, ours=ours, wc=wc).values(), path.stat().st_size)


def memory():
    """the peak of the larger of 2 ranks"""
    small, large = encode(CORPUS).peak_mb, encode(tenfold()).peak_mb
    note("corpus, and ten times as much", f"{small:.0f} MB, {large:.0f} MB: {large / small:.2f}x")


BENCHMARKS = [kernel, command, shapes, index, memory]
