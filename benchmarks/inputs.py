"""Byte-level BPE, and inputs other than one plain file."""

import itertools
import sys

import numpy as np
import pyarrow
from backports import zstd
from pyarrow import parquet

from benchmarks.common import (
    BIN,
    CORPUS,
    MISTRAL,
    PEER_PYTHON,
    PEERS,
    TOKENIZERS,
    WORK,
    compare,
    derived,
    encode,
    in_turn,
    note,
    once_if_slow,
    records,
    run,
    write_texts,
)

GPT2 = TOKENIZERS / "gpt2" / "tokenizer.json"
ONE_THREAD = dict.fromkeys(["RAYON_NUM_THREADS", "FASTOKENS_BPE_THREADS", "OMP_NUM_THREADS"], "1")


def split_corpus(name, files, lines=None, compress=False):
    def write(folder):
        folder.mkdir()
        some = CORPUS.read_bytes().split(b"\n")[:-1][:lines]
        for n in range(files):
            data = b"\n".join([*some[len(some) * n // files : len(some) * (n + 1) // files], b""])
            path = folder / f"{n:04}.jsonl{'.zst' * compress}"
            path.write_bytes(zstd.compress(data) if compress else data)

    return derived(name, write)


def large_row_groups():
    def write_groups(path):
        texts = [record["text"] for record in records()]
        cases = [str.upper, str.lower, str.swapcase, str.title]
        table = pyarrow.table({"text": [f(t) for f, t in itertools.product(cases, texts)]})
        parquet.write_table(table, path, row_group_size=len(table), compression="none")

    return derived("groups.parquet", write_groups)


def gpt2():
    """the whole command on 2 ranks with GPT-2's tokenizer"""
    sample = split_corpus("sample", 2, lines=8000)  # datatrove would take minutes on all of it
    bare = [BIN / "mpiexec", "-n", 2, sys.executable, PEERS, "bare", CORPUS, WORK / "peer", GPT2]
    trove = [PEER_PYTHON, PEERS, "datatrove", sample, WORK / "trove", GPT2]
    results = in_turn(
        5, ours=lambda: encode(CORPUS, tokenizer=GPT2), bare=lambda: run(*bare, env=ONE_THREAD)
    )
    size, sample_size = CORPUS.stat().st_size, sum(p.stat().st_size for p in sample.iterdir())
    compare("against a bare fastokens loop (0.8x is 1.25x its time)", *results.values(), size)
    results = in_turn(
        ours=lambda: encode(CORPUS, tokenizer=GPT2),
        trove=once_if_slow(lambda: run(*trove, env=ONE_THREAD)),
    )
    compare(
        "against datatrove, on 29 MB with tokenizers 0.23", *results.values(), size, sample_size
    )


def formats():
    """the corpus in other forms, against plain JSONL; GPT-2 on 2 ranks"""

    def write_parquet(path):
        parquet.write_table(pyarrow.Table.from_pylist(list(records())), path, row_group_size=1000)

    sources = {
        "plain": CORPUS,
        "Parquet": derived("corpus.parquet", write_parquet),
        "200 zstd files": split_corpus("zstd", 200, compress=True),
        "one zstd file": split_corpus("one-zstd", 1, compress=True),
    }
    results = in_turn(**{n: lambda s=s: encode(s, tokenizer=GPT2) for n, s in sources.items()})
    for name in list(sources)[1:]:
        compare(name, results[name], results["plain"], CORPUS.stat().st_size)


def hard_memory():
    """the peak of the larger of 2 ranks on inputs that tempt a cache or a reader to grow"""

    def unique_words():
        for first in range(0, 50_000_000, 500):
            # Multiplying by a unit modulo 26^7 never gives two numbers the same word.
            numbers = np.arange(first, first + 500) * 2_654_435_761 % 26**7
            letters = np.full((500, 8), ord(" "), np.uint8)
            letters[:, :7] = numbers[:, None] // 26 ** np.arange(7) % 26 + ord("a")
            yield letters.tobytes().decode()

    words = derived("words.jsonl", lambda path: write_texts(path, unique_words()))
    groups = large_row_groups()
    for name, tokenizer in [
        ("Mistral", MISTRAL),
        ("GPT-2", GPT2),
        ("Llama 3", TOKENIZERS / "llama3"),
    ]:
        peaks = [encode(source, tokenizer=tokenizer).peak_mb for source in (words, groups)]
        note(f"{name}: 50 M unique words; a 1 GB row group", "{:.0f} MB; {:.0f} MB".format(*peaks))


BENCHMARKS = [gpt2, formats, hard_memory]
