"""The whole command for each family, and against gigatoken."""

import shutil
import statistics
from functools import partial

from benchmarks.common import (
    CORPUS,
    IN_KERNEL,
    KINDS,
    PEER_PYTHON,
    PEERS,
    WORK,
    compare,
    derived,
    encode,
    in_turn,
    median,
    note,
    once_if_slow,
    peak,
    records,
    run,
    write_texts,
)


def kinds():
    """The corpus, and its documents of each kind."""

    def write(path, packages):
        write_texts(
            path, (r["text"] for r in records() if r["meta"]["source"].startswith(packages))
        )

    return {"corpus": CORPUS} | {
        label: derived(f"{label.split()[0].lower()}.jsonl", partial(write, packages=packages))
        for label, packages in KINDS.items()
    }


def encoding(source, name, **how):
    """The command, ready to run. The files of SmolLM2 and BERT alone leave their EOD open."""
    eod = {"smollm2": "<|endoftext|>", "bert": "[SEP]"}.get(name.partition("-")[0])
    flags = ["--eod-token", eod] if eod else []
    return partial(encode, source, *flags, tokenizer=IN_KERNEL[name], **how)


def cpu(results):
    return statistics.median(each.cpu_seconds for each in results)


def side_by_side(label, source, ours, peer):
    both = in_turn(ours=ours, peer=once_if_slow(peer)).values()
    size = source.stat().st_size
    compare(f"{label}, {size / 1e6:.0f} MB", *both, size)
    note(
        "",
        " vs ".join(
            f"{median(side):.2f} s wall, {cpu(side):.2f} s CPU, {peak(side):.0f} MB"
            for side in both
        ),
    )


def gigatoken():
    """the whole command on 2 ranks against gigatoken on 2 threads, which writes only tokens"""
    for name in ("gpt2", "mistral"):
        for label, source in kinds().items():
            command = [PEER_PYTHON, PEERS, "gigatoken", source, WORK / "peer", IN_KERNEL[name]]
            peer = partial(run, *command, env={"RAYON_NUM_THREADS": "2"})
            ours = encoding(source, name)
            side_by_side(f"{name}, {label}", source, ours, peer)


def families():
    """each tokenizer against GPT-2's: the whole command on 2 ranks, then on one record"""
    one, size = WORK / "one.jsonl", CORPUS.stat().st_size
    names = [name for name in IN_KERNEL if name != "gpt2-hub"]  # the same file as gpt2
    write_texts(one, ["One record."])
    results = in_turn(**{name: encoding(CORPUS, name) for name in names})
    for name, each in results.items():
        engine = each[0].output.partition("  engine")[2].split(",")[0].strip()
        compare(f"{name} ({engine}; {cpu(each):.2f} s CPU)", each, results["gpt2"], size)
    ours = {name: encoding(one, name, ranks=1) for name in names}
    for name, each in in_turn(**ours).items():
        note(f"starting with {name}", f"{median(each):.1f} s")


def small_files():
    """the cost of a file on one rank: 2,000 files of a record each, less the same in one file"""
    folder, joined, count = WORK / "files", WORK / "joined.jsonl", 2000
    texts = [record["text"][:1000] for record, _ in zip(records(), range(count), strict=False)]
    write_texts(joined, texts)

    def cost():
        shutil.rmtree(folder, ignore_errors=True)  # with any indexes
        folder.mkdir()
        for n, text in enumerate(texts):
            write_texts(folder / f"{n:04}.jsonl", [text])
        many, one = (encode(each, ranks=1).seconds for each in (folder, joined))
        return (many - one) / len(texts)

    note("a file", f"{median(in_turn(cost=cost)['cost']) * 1e3:.2f} ms")


def huge_records(sizes=(60_000_000, 200_000_000)):
    """one record on one rank: its time, and the peak as a multiple of its size"""
    source = WORK / "huge.jsonl"
    for size in sizes:
        for label, char in [("one letter", "a"), ("spaces", " ")]:
            write_texts(source, [char * size])
            for name in ("mistral", "gpt2", "llama3"):
                done = encode(source, tokenizer=IN_KERNEL[name], ranks=1)
                figures = f"{done.peak_mb:,.0f} MB, {done.peak_mb * 1e6 / size:.1f}x"
                note(f"{name}, {size / 1e6:.0f} MB of {label}", f"{figures}; {done.seconds:.1f} s")


BENCHMARKS = [gigatoken, families, small_files, huge_records]
