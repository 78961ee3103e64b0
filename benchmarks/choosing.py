"""Chat data, and the options that choose records."""

import itertools
import json
import sys
from functools import partial

import orjson
import pyarrow
from pyarrow import parquet

from benchmarks.common import (
    CORPUS,
    ROOT,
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
from benchmarks.inputs import GPT2, split_corpus
from tests.recipe.chat_reference import MAKERS, ask


def conversations(path):
    """The corpus, in messages of 500 characters, up to eight to a conversation."""
    with path.open("wb") as file:
        for text in (record["text"] for record in records()):
            for start in range(0, len(text) - 500, 4000):
                pieces = [text[at : at + 500] for at in range(start, start + 4000, 500)]
                turns = zip(itertools.cycle(["user", "assistant"]), filter(str.strip, pieces))
                if len(messages := [{"role": r, "content": c} for r, c in turns]) > 1:
                    file.write(orjson.dumps({"messages": messages}) + b"\n")


def chat():
    """--chat on 2 ranks against datasets.map with apply_chat_template on 2 processes"""
    source, names = derived("conversations.jsonl", conversations), ["smollm2", "qwen3"]
    flags = "--chat", "messages", "--on-error", "skip"  # SmolLM2 drops some bytes
    ask(WORK, [], names)
    for name in names:
        peer = [sys.executable, ROOT / "benchmarks" / "chat_peer.py", source, WORK / name, WORK]
        results = in_turn(
            ours=partial(encode, source, *flags, tokenizer=WORK / name),
            peer=once_if_slow(partial(run, *peer, env={"PYTHONPATH": str(MAKERS)})),
        )
        compare(
            f"{name}'s template; the peer makes no mask", *results.values(), source.stat().st_size
        )


def choosing():
    """each option against the plain command on 2 ranks (0.77x is 1.3x its time); --dry-run"""
    flags = {
        "plain": [],
        "--where on a short field": ["--where", 'meta.source != ""'],
        "--where on the text": ["--where", "len(text) >= 0"],
        "--dedup": ["--dedup"],
        "--template": ["--template", r"{meta.source}\n\n{text}"],
    }
    results = in_turn(**{n: partial(encode, CORPUS, *f, tokenizer=GPT2) for n, f in flags.items()})
    for name in list(flags)[1:]:
        compare(name, results[name], results["plain"], CORPUS.stat().st_size)

    def write_parquet(path):
        parquet.write_table(pyarrow.Table.from_pylist(list(records())), path, row_group_size=1000)

    true = json.loads(encode(CORPUS, "--json", tokenizer=GPT2).output)["tokens"]
    sources = {
        "JSONL": CORPUS,
        "zstd": split_corpus("one-zstd", 1, compress=True),
        "Parquet": derived("corpus.parquet", write_parquet),
    }
    for name, source in sources.items():
        done = encode(source, "--dry-run", "--json", tokenizer=GPT2)
        error = json.loads(done.output)["tokens"] / true - 1
        note(f"--dry-run's tokens, {name}", f"{error:+.1%} in {done.seconds:.1f} s")


def dedup_memory():
    """the peak of one rank on 50 million short records, a tenth of them repeats"""
    texts = (f"n {n % 45_000_000}" for n in range(50_000_000))
    source = derived("repeats.jsonl", partial(write_texts, texts=texts))
    for flags in [], ["--dedup", "--memory", "256M"]:
        done = encode(source, *flags, tokenizer=GPT2, ranks=1)
        note(" ".join(flags) or "plain", f"{done.peak_mb:.0f} MB, {done.seconds:.0f} s")


BENCHMARKS = [chat, choosing, dedup_memory]
