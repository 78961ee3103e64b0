"""Near-duplicates and leaks: what is found, and at what cost."""

import json
import os
import random
import re
import shutil
import zlib
from functools import partial
from itertools import islice
from unicodedata import normalize

import numpy as np
import orjson

from benchmarks.common import (
    CACHE,
    KINDS,
    LARGE,
    PEER_PYTHON,
    PEERS,
    WORK,
    compare,
    derived,
    encode,
    first_bytes,
    in_turn,
    note,
    peak,
    records,
    run,
    tool,
    write_texts,
)
from benchmarks.large import GPT2, SLICE
from dist_prep import native
from dist_prep.recipe.word_table import word_table
from dist_prep.recipe.words import spaced_words

REFERENCES, WORDS_EACH = 50_000, 100
PAIRS = 1000  # for each kind of text
FEW, MANY = 2_000_000, 20_000_000  # short documents
BINS = [0.4, 0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 1.01]
DECON_PYTHON = CACHE / "decon" / "bin" / "python"


def references():
    """Real words in reverse order, since the large corpus holds parts of the small one."""

    def write(folder):
        texts = (record["text"].split()[:WORDS_EACH] for record in records())
        texts = (" ".join(reversed(words)) for words in texts if len(words) == WORDS_EACH)
        folder.mkdir()
        with (folder / "items.jsonl").open("wb") as file:
            for number, text in enumerate(islice(texts, REFERENCES)):
                item = {"eval_key": "a", "eval_instance_index": number, "split": "test"}
                item |= {"doc_id": number, "fingerprint": str(number)}  # decon needs all these
                file.write(orjson.dumps(item | {"question": text, "answer": ""}) + b"\n")

    return derived("references", write)


def skipped():
    path = WORK / "out.skipped.jsonl"
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


def against_plain(flags, **others):
    def job(flags):
        shutil.rmtree(WORK / "out", ignore_errors=True)
        return encode(LARGE, *flags, tokenizer=GPT2)

    jobs = {label: partial(job, some) for label, some in (flags | {"plain": []}).items()}
    results = in_turn(**jobs, **others)
    plain = results.pop("plain")
    for label, each in results.items():
        compare(f"{label}, {peak(each):.0f} MB a rank", each, plain, LARGE.stat().st_size)


def large_options():
    """cleaning, partitions and find against the plain command, on the large corpus"""
    flags = {
        "--near-dedup 0.8": ["--near-dedup", 0.8],
        "--decontaminate, 5 million words": ["--decontaminate", references()],
        "100 partitions": ["--partition-by", "id % 100"],
    }
    find = partial(tool, "find", WORK / "out", "--text", "Texas Instruments PCM186x")
    against_plain(flags, find=find)


def large_keep():
    """kept fields against the plain command, on the large corpus"""
    against_plain({"--keep of two fields": ["--keep", "id", "--keep", "meta.source"]})


def python_options():
    """a --map that returns its text, and 100 partitions, in user CPU time on 1.2 GB"""
    (WORK / "same.py").write_text("def same(record):\n    return record['text']\n")

    def job(*flags, **how):
        shutil.rmtree(WORK / "out", ignore_errors=True)
        return encode(first_bytes(SLICE), *flags, tokenizer=GPT2, **how).user_seconds

    results = in_turn(
        release=partial(job, release=True),
        map=partial(job, "--map", f"{WORK}/same.py:same"),
        partitions=partial(job, "--partition-by", "id % 100"),
        plain=job,
    )
    compare("the plain command, against the release", results["plain"], results["release"])
    for name in "map", "partitions":
        compare(f"{name}, against the plain command", results[name], results["plain"])


def cleaning_peers():
    """the whole command with both options on 400 MB, against peers that run once"""
    source, halves = first_bytes(400_000_000), WORK / "halves"
    halves.mkdir()
    run("split", "-n", "l/2", "--additional-suffix", ".jsonl", source, halves / "part")
    both = "--near-dedup", 0.8, "--decontaminate", references()
    ours = in_turn(3, ours=partial(encode, source, *both, tokenizer=GPT2))["ours"]
    peers = {
        "decon": [DECON_PYTHON, PEERS, "decon", halves, references(), WORK / "decon"],
        "datatrove's four MinHash stages": [PEER_PYTHON, PEERS, "minhash", halves, WORK / "dt"],
    }
    for label, command in peers.items():
        compare(label, ours, [run(*command)] * len(ours), source.stat().st_size)


def jaccard(*texts):
    table = word_table(with_operators=True)
    folded = (
        native.c.spaced_words(table, normalize("NFKC", text).replace("://", "//").encode())
        for text in texts
    )
    lists = (re.findall(r"[0-9a-z\x80-\U0010ffff]+|\S", text) for text in folded)
    first, second = ({tuple(each[n : n + 5]) for n in range(len(each) - 4)} for each in lists)
    return len(first & second) / len(first | second)


def with_edits(text, rng):
    """Up to a tenth of the text is replaced, in stretches of a few characters."""
    chars = list(text)
    for _ in range(int(len(spaced_words(text.encode()).split()) * 0.1 * rng.random() ** 1.5) + 1):
        at, source = rng.randrange(len(chars)), rng.randrange(len(chars))
        chars[at : at + rng.randint(0, 4)] = text[source : source + rng.randint(1, 4)]
    return "".join(chars)


def share_by_bin(similarities, dropped):
    bins = np.digitize(similarities, BINS) - 1
    shares = (np.mean(np.array(dropped)[bins == n]) for n in range(len(BINS) - 1))
    return " ".join(f"{100 * share:5.1f}" for share in shares)


def near_curve():
    """the share of edited copies that are dropped, by their exact similarity"""
    rng, source = random.Random(0), WORK / "pairs.jsonl"
    note("similarity from", " ".join(f"{each:5}" for each in BINS[:-1]))
    for kind, packages in KINDS.items():
        if kind.startswith("Chinese"):
            kind, packages = "Chinese", ("manpages-zh",)
        texts = [r["text"][:2000] for r in records() if r["meta"]["source"].startswith(packages)]
        texts = [
            text for text in dict.fromkeys(texts) if len(spaced_words(text.encode()).split()) >= 100
        ]
        texts = [
            each for text in rng.sample(texts, PAIRS) for each in (text, with_edits(text, rng))
        ]
        write_texts(source, texts)
        true = list(map(jaccard, texts[::2], texts[1::2]))
        for similarity in 0.8, 0.6:
            encode(source, "--near-dedup", similarity)
            matches = {each["line"] - 1: each["match"]["line"] - 1 for each in skipped()}
            copies = range(1, len(texts), 2)
            # A copy may be more like another earlier document than like its own original.
            best = [
                max(jaccard(texts[n], texts[matches.get(n, n - 1)]), true[n // 2]) for n in copies
            ]
            note(
                f"{kind}, --near-dedup {similarity}",
                share_by_bin(best, [n in matches for n in copies]),
            )
        peer = run(PEER_PYTHON, PEERS, "minhash-pairs", source, "zh" if kind == "Chinese" else "en")
        note(f"{kind}, datatrove", share_by_bin(true, json.loads(peer.output)))
        note(f"{kind}, pairs", " ".join(f"{n:5}" for n in np.histogram(true, BINS)[0]))


def short_documents(path, count, copies):
    """Twenty random words each. With `copies`, every other one is one page with a new last word."""
    rng, letters = np.random.default_rng(0), np.frombuffer(b"abcdefghijklmnopqrstuvwxyz", np.uint8)
    vocabulary = np.full((50_000, 5), ord(" "), np.uint8)
    vocabulary[:, :4] = rng.choice(letters, (50_000, 4))
    head, tail = (np.frombuffer(each, np.uint8) for each in (b'{"text":"', b'"}\n'))
    with path.open("wb") as file:
        for _ in range(count // 100_000):
            words = rng.integers(len(vocabulary), size=(100_000, 20))
            if copies:
                words[::2, :-2] = np.arange(18)
            ends = [np.broadcast_to(each, (len(words), len(each))) for each in (head, tail)]
            file.write(
                np.hstack([ends[0], vocabulary[words].reshape(len(words), -1), ends[1]]).data
            )


def note_scale(label, count, runs):
    """`runs` are of `count` documents each."""
    documents = count * len(runs)
    seconds = sum(each.seconds for each in runs) / documents * 1e6
    written = sum(each.written for each in runs) / documents
    figures = f"{seconds:.1f} s a million; {written:,.0f} bytes written for each"
    note(f"{count:,} {label}", f"{figures}; {peak(runs):.0f} MB")


def near_scale():
    """--near-dedup 0.7 --memory 256M on short documents; SCRATCH is passed as --scratch"""
    small, large = WORK / "small.jsonl", WORK / "large.jsonl"
    scratch = ["--scratch", folder] if (folder := os.environ.get("SCRATCH")) else []

    def job(source):
        return encode(source, "--near-dedup", 0.7, "--memory", "256M", *scratch)

    for label, copies in ("distinct", False), ("of which half are near-copies", True):
        short_documents(small, FEW, copies)
        short_documents(large, MANY, copies)
        # As many documents in small jobs as in the large one, on both sides of it in time.
        before = [job(small) for _ in range(MANY // FEW // 2)]
        whole = job(large)
        dropped = sum(json.loads((WORK / "out.json").read_text())["counts"]["skipped"].values())
        after = [job(small) for _ in before]
        note_scale(label, FEW, before + after)
        note_scale(label, MANY, [whole])
        ratio = whole.seconds / sum(each.seconds for each in before + after)
        note("the large job against the small ones", f"{ratio:.2f}x as long; {dropped:,} dropped")


def near_families():
    """boilerplate; and a million near-copies and a chain of a million, on 1, 3 and 8 ranks"""
    rng, source = random.Random(0), WORK / "family.jsonl"

    def words(count):
        return [f"w{rng.randrange(10**6)}" for _ in range(count)]

    def copies(count):
        page = " ".join(words(60))
        return (f"{page} n{number}" for number in range(count))

    def chain(count):
        book = words(60 + count)
        return (" ".join(book[number : number + 60]) for number in range(count))

    shared = words(344)
    write_texts(source, [" ".join(shared + words(60)) for _ in range(500)])
    encode(source, "--near-dedup", 0.8)
    note("of 500 records with a similarity of 0.74", f"{len(skipped())} are dropped")
    for make in copies, chain:
        for count in 250_000, 1_000_000:
            write_texts(source, make(count))
            job = partial(encode, source, "--near-dedup", 0.8, "--memory", "256M")
            note_scale(f"records, {make.__name__}", count, [job()])
        outputs = set()
        for ranks in 1, 3, 8:
            job(ranks=ranks)
            files = (WORK / f"out.{ending}" for ending in ("bin", "sketch", "skipped.jsonl"))
            outputs.add(tuple(zlib.crc32(each.read_bytes()) for each in files))
        kept = json.loads((WORK / "out.json").read_text())["documents"]
        note("on 1, 3 and 8 ranks", f"{len(outputs)} different output; {kept:,} records are kept")


BENCHMARKS = [
    large_options,
    large_keep,
    python_options,
    cleaning_peers,
    near_curve,
    near_scale,
    near_families,
]
