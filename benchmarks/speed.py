"""The main job on Mistral's SentencePiece model."""

import sys
import time
from pathlib import Path

import sentencepiece

from benchmarks.common import (
    CORPUS,
    MISTRAL,
    PEERS,
    WORK,
    compare,
    encode,
    in_turn,
    note,
    records,
    run,
    short_records,
    tenfold,
    tool,
)
from dist_prep.encoders.load import TokenizerSource, open_tokenizer, read_tokenizer


def kernel_ratio(label, texts):
    tokenizer = open_tokenizer(read_tokenizer(TokenizerSource(str(MISTRAL))), False)
    library = sentencepiece.SentencePieceProcessor(str(MISTRAL))
    # sentencepiece has no cache, so an even sample of about 8 MB gives its rate.
    sample = texts[:: max(1, sum(map(len, texts)) // 8_000_000)]

    def ours():
        engine = tokenizer.fast_engine()[1]  # new, so its caches are cold
        started = time.perf_counter()
        for at in range(0, len(texts), 128):
            engine(texts[at : at + 128])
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
    kernel_ratio("whole corpus", [record["text"] for record in records()])


def command():
    """the whole command on 2 ranks, index and sync included"""
    results = in_turn(
        ours=lambda: encode(CORPUS),
        plain=lambda: run(sys.executable, PEERS, "sentencepiece", CORPUS, WORK / "peer", MISTRAL),
    )
    size = CORPUS.stat().st_size
    compare("against a 2-process sentencepiece script", results["ours"], results["plain"], size)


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


BENCHMARKS = [kernel, command, index, memory]
