"""`--group-by`, and the report."""

from functools import partial

from benchmarks.cleaning import against_plain
from benchmarks.common import LARGE, WORK, encode, note, tool
from benchmarks.large import GPT2


def grouping():
    """against the plain command on the large corpus; and memory, with --memory 256M"""
    against_plain({"--group-by, 20,000 groups": ["--group-by", "id % 20000"]})
    job = partial(encode, source := WORK / "members.jsonl", "--group-by", "g", "--memory", "256M")
    for label, huge in ("groups of ten", False), ("half in one group", True):
        for count in 1_000_000, 10_000_000:
            with source.open("w") as file:
                for n in range(count):
                    group = 0 if huge and n % 2 else n // 2 % (count // 10)
                    file.write(f'{{"text": "the member {n}", "g": {group}}}\n')
            done = job()
            note(f"{count:,} records, {label}", f"{done.seconds:.1f} s, {done.peak_mb:.0f} MB")


def report():
    """the report of the large corpus, on one rank"""
    flags = "--filter", "code", "--keep", "meta.source", "--keep", "_stats.words", "--dedup"
    encode(LARGE, *flags, tokenizer=GPT2)
    done = tool("report", WORK / "out", "-o", page := WORK / "report.html", ranks=1)
    note("report", f"{done.seconds:.1f} s, {page.stat().st_size / 1e6:.2f} MB")


BENCHMARKS = [grouping, report]
