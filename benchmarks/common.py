"""Timing commands side by side, and the files that benchmarks share."""

import os
import re
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import orjson

ROOT = Path(__file__).parent.parent
CACHE = ROOT / ".cache"
WORK = CACHE / "work"
CORPUS = CACHE / "corpus.jsonl"
LARGE = CACHE / "large.jsonl"
TOKENIZERS = CACHE / "tokenizers"
MISTRAL = TOKENIZERS / "mistral" / "tokenizer.model"
IN_KERNEL = {  # files, and ids on the hub
    "gpt2": TOKENIZERS / "gpt2" / "tokenizer.json",
    "mistral": MISTRAL,
    "mistral3": TOKENIZERS / "mistral3" / "tokenizer.model.v3",
    "llama3": TOKENIZERS / "llama3" / "tokenizer.model",
    "llama4": TOKENIZERS / "llama4" / "tokenizer.model",
    "qwen": TOKENIZERS / "qwen" / "qwen.tiktoken",
    "tekken": TOKENIZERS / "tekken" / "tekken.json",
    "smollm2": TOKENIZERS / "smollm2" / "tokenizer.json",
    "gpt2-hub": "openai-community/gpt2",
    "roberta": "FacebookAI/roberta-base",
    "pythia": "EleutherAI/pythia-70m",
    "t5": TOKENIZERS / "t5" / "spiece.model",
    "xlmr": TOKENIZERS / "xlmr" / "tokenizer.model",
    "t5-json": TOKENIZERS / "t5-json" / "tokenizer.json",
    "xlmr-json": TOKENIZERS / "xlmr-json" / "tokenizer.json",
    "bert": TOKENIZERS / "bert" / "tokenizer.json",
    "bert-cased": TOKENIZERS / "bert-cased" / "tokenizer.json",
    "bert-multilingual": TOKENIZERS / "bert-multilingual" / "tokenizer.json",
}
KINDS = {
    "English": ("dict-", "linux-doc", "python3.11-doc", "perl-doc"),
    "code": ("golang",),
    "Chinese and Japanese": ("manpages-ja", "manpages-zh"),
}
RELEASE = CACHE / "release"
PEERS = ROOT / "benchmarks" / "peers.py"
PEER_PYTHON = CACHE / "peers" / "bin" / "python"
BIN = Path(sys.executable).parent
ROUNDS = int(os.environ.get("ROUNDS", 3))
TIMED_ONCE = 5  # seconds


@dataclass
class Result:
    seconds: float
    peak_mb: float  # of the largest process
    output: str
    cpu_seconds: float  # user and system, of all the processes
    user_seconds: float
    written: float  # bytes, to any file, whether or not they reach the disk


def run(*command, env=None):
    """Time a command. GNU time measures it, since a child of ours would inherit our peak."""
    peak = WORK / "peak"
    os.sync()
    started = time.perf_counter()
    done = subprocess.run(
        ["time", "-f", "%M %U %S %O", "-o", peak, *map(str, command)],
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        check=False,
    )
    seconds = time.perf_counter() - started
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stdout}{done.stderr}")
    kilobytes, user, system, blocks = map(float, peak.read_text().split())
    return Result(seconds, kilobytes * 1024 / 1e6, done.stdout, user + system, user, blocks * 512)


def own_peaks(*command, env=None):
    """For each rank of a command, the most MB that it shared with no other, sampled every 10 ms."""
    peaks, marker = {}, f"SAMPLED={os.getpid()}"
    settings = {**os.environ, **(env or {}), "SAMPLED": str(os.getpid())}
    job = subprocess.Popen(
        list(map(str, command)), env=settings, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while job.poll() is None:
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError, TypeError):  # it has ended, or it is no rank
                if marker in (variables := (process / "environ").read_text(errors="replace")):
                    rank = int(re.search(r"PMI_RANK=(\d+)", variables)[1])
                    own = int(re.search(r"RssAnon:\s*(\d+)", (process / "status").read_text())[1])
                    peaks[rank] = max(peaks.get(rank, 0), own * 1024 / 1e6)
        time.sleep(0.01)
    if job.returncode:
        sys.exit(f"{command} failed")
    return " and ".join(f"{peaks[rank]:.0f}" for rank in sorted(peaks)) + " MB"


def tool(*args, ranks=2, release=False, measure=run):
    return measure(
        *([BIN / "mpiexec", "-n", ranks] if ranks > 1 else []),
        (RELEASE / "bin" if release else BIN) / "dist-prep",
        *args,
        "-j",
        ranks,
        env={"PYTHONPATH": str(RELEASE)} if release else None,
    )


def encode(source, *flags, tokenizer=MISTRAL, **how):
    """The whole command, from no index and no output."""
    for old in [*WORK.glob("out.*"), Path(f"{source}.idx")]:
        old.unlink(missing_ok=True)
    return tool("encode", source, "-o", WORK / "out", "--tokenizer", tokenizer, *flags, **how)


def phase_seconds(report, phase=None):
    """From a command's summary: one phase's time, or all of it but the start-up and the loading."""
    total, phases = re.search(r"time +([\d.]+) s \((.*)\)", report).groups()
    each = {name: float(value) for name, value in re.findall(r"(\w+) ([\d.]+)", phases)}
    return each[phase] if phase else float(total) - each.get("load", 0)


def in_turn(rounds=ROUNDS, **contenders):
    """Call each contender once a round, so that a drift in the machine's speed hits all alike."""
    results = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            results[name].append(contender())
    return results


def once_if_slow(peer):
    """A slow peer is not run again in later rounds."""
    slow = []

    def unless_slow():
        result = slow[0] if slow else peer()
        slow[:] = [result] * (result.seconds > TIMED_ONCE)
        return result

    return unless_slow


def seconds(result):
    return getattr(result, "seconds", result)


def median(results):
    return statistics.median(map(seconds, results))


def compare(label, ours, peer, size=None, peer_size=None):
    """Print how many times faster we are: the median and the range of the rounds' ratios."""
    scale = size / peer_size if peer_size else 1
    ratios = [scale * seconds(b) / seconds(a) for a, b in zip(ours, peer, strict=True)]
    sides = [(ours, size), (peer, peer_size or size)]
    both = " vs ".join(
        f"{n / 1e6 / median(side):,.1f} MB/s" if n else f"{median(side):.3f} s" for side, n in sides
    )
    ratio = statistics.median(ratios)
    note(label, f"{ratio:.2f}x ({min(ratios):.2f}-{max(ratios):.2f}): {both}")
    return ratio


def note(label, value):
    print(f"  {label:<58} {value}", flush=True)


def peak(results):
    return max(result.peak_mb for result in results)


def records():
    with CORPUS.open("rb") as file:
        yield from map(orjson.loads, file)


def derived(name, write):
    """A file or folder made from the corpus, once."""
    path = CACHE / "derived" / name
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        draft = path.with_name("draft")
        write(draft)
        draft.rename(path)
    return path


def first_bytes(size):
    """The start of the large corpus, in whole lines."""

    def write(path):
        with LARGE.open("rb") as source, path.open("wb") as file:
            while file.tell() < size:
                file.writelines(source.readlines(1 << 20))

    return derived(f"first-{size // 10**6}.jsonl", write)


def write_texts(path, texts):
    with path.open("wb") as file:
        file.writelines(orjson.dumps({"text": text}) + b"\n" for text in texts)


def tenfold():
    """2.7 GB that do not repeat: the corpus under ten rotations of its letters."""

    def write(path):
        letters = "abcdefghijklmnopqrstuvwxyz"
        tables = [
            bytes.maketrans(letters.encode(), (letters[n:] + letters[:n]).encode())
            for n in range(10)
        ]
        texts = (
            r["text"].encode().translate(table).decode() for table in tables for r in records()
        )
        write_texts(path, texts)

    return derived("tenfold.jsonl", write)


def short_records():
    """The corpus's text again, in lines of about 100 bytes."""

    def pieces():
        for record in records():
            text = record["text"]
            step = max(1, 86 * len(text) // len(orjson.dumps(text)))
            yield from (text[at : at + step] for at in range(0, len(text), step))

    return derived("short.jsonl", lambda path: write_texts(path, pieces()))
