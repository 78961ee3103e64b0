"""Our ids against each tokenizer's reference: python -m benchmarks.exact [PART...] [NAME...]

corpus   the extractor and the kernel against orjson and the library, on the whole corpus
points   the kernel against the library, on every code point in each of CONTEXTS
command  the command's output against the makers' own set-ups, for every kind of tokenizer

The first two run each tokenizer.json under both versions of `tokenizers`, JOBS at a time.
"""

import os
import subprocess
import sys
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import orjson

from benchmarks import exact_command
from benchmarks.common import CORPUS, IN_KERNEL, ROOT, note
from dist_prep.datasets.job import TokenizerSource
from dist_prep.encoders.load import open_tokenizer, read_tokenizer
from tests.helpers import batch_of_lines
from tests.native.fuzzing import MODELS, fuzzed_tokenizer

PARTS = ["corpus", "points", "command"]
SHAPES = {"shape-" + name.replace(" ", "-").lower(): name for name in MODELS}
# Between letters, digits, spaces and line ends, and after an apostrophe.
CONTEXTS = "a{0}b1{0}2 {0} \n{0}\nc'{0}e"


def corpus():
    """Batches of texts, as the kernel gets them and as the reference does."""
    with CORPUS.open("rb") as file:
        while lines := file.readlines(1 << 20):
            data = b"".join(lines)
            (column,) = batch_of_lines(data).columns(["text"])
            yield column.sequences, [orjson.loads(line)["text"] for line in lines]


def points():
    """Each mark has a text of its own, so that none is left to the library for another's sake."""
    for first in range(0, 0x110000, 0x800):
        marks, unassigned, others = [], [], []
        for char in map(chr, range(first, first + 0x800) if first != 0xD800 else ()):
            kind = unicodedata.category(char)
            alone = kind[0] == "M" or not unicodedata.is_normalized("NFC", char)
            (marks if alone else unassigned if kind == "Cn" else others).append(
                CONTEXTS.format(char)
            )
        groups = (
            some[n : n + 64] for some in (unassigned, others) for n in range(0, len(some), 64)
        )
        if texts := [*marks, *map("".join, groups)]:
            yield texts, texts


def check(part, name):
    """Returns how many texts differ."""
    if name in SHAPES:
        tokenizer = fuzzed_tokenizer(SHAPES[name], everything=True)
    else:
        tokenizer = open_tokenizer(read_tokenizer(TokenizerSource(str(IN_KERNEL[name]))), False)
    engine, wrong, count, tokens = tokenizer.fast_engine()[1], [], 0, 0
    for ours, theirs in corpus() if part == "corpus" else points():
        got, wanted = engine(ours), tokenizer.encode(theirs)
        count, tokens = count + len(theirs), tokens + len(wanted[0])
        if not all(map(np.array_equal, got, wanted)):
            sides = (np.split(ids, sizes.cumsum())[:-1] for ids, sizes in (got, wanted))
            rows = zip(theirs, *sides, strict=True)
            wrong += [text for text, a, b in rows if not np.array_equal(a, b)]
    example = f", such as {min(wrong, key=len)[:60]!a}" if wrong else ""
    note(
        f"{part}: {name} ({tokenizer.library})",
        f"{len(wrong)} of {count:,} texts differ ({tokens:,} tokens){example}",
    )
    return len(wrong)


def on_tokenizers(name):
    if name in SHAPES:
        return not SHAPES[name].startswith("tiktoken")
    return isinstance(IN_KERNEL[name], str) or IN_KERNEL[name].name == "tokenizer.json"


def fails(job):
    part, name, old = job
    folders = [ROOT, *[ROOT / ".venv" / "tokenizers-0"] * old]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders)), "RAYON_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "benchmarks.exact", "--one", part, name]
    return subprocess.run(command, env=env).returncode != 0


def main(words):
    known = dict.fromkeys([*PARTS, *IN_KERNEL, *SHAPES, *exact_command.NAMES])
    if unknown := set(words) - set(known):
        sys.exit(f"no such name: {', '.join(unknown)}. Choose from: {' '.join(known)}")
    parts = [part for part in PARTS if part in words] or PARTS
    names = [word for word in words if word not in PARTS] or list(known)
    jobs = [
        (part, name, old)
        for part, among in [("corpus", IN_KERNEL), ("points", IN_KERNEL | SHAPES)]
        for name in names
        if part in parts and name in among
        for old in range(1 + on_tokenizers(name))
    ]
    with ThreadPoolExecutor(int(os.environ.get("JOBS") or os.cpu_count())) as pool:
        failed = sum(pool.map(fails, jobs))
    if "command" in parts:
        failed += sum(exact_command.check(name) for name in names if name in exact_command.NAMES)
    return failed


if __name__ == "__main__":
    sys.exit((check(*sys.argv[2:]) if sys.argv[1:2] == ["--one"] else main(sys.argv[1:])) > 0)
