"""The headline figures: the whole command on 2 ranks, on 2.4 GB of text, with GPT-2."""

import base64
import io
import re
import subprocess
import sys
from functools import partial
from itertools import islice

import orjson
from backports import zstd
from isal import igzip
from pyarrow import json, parquet

from benchmarks.common import (
    BIN,
    IN_KERNEL,
    LARGE,
    MISTRAL,
    PEER_PYTHON,
    PEERS,
    ROOT,
    WORK,
    compare,
    derived,
    encode,
    first_bytes,
    in_turn,
    note,
    own_peaks,
    peak,
    records,
    run,
    write_texts,
)
from dist_prep.encoders.vocabularies import BYTE_CHARS
from tests.native.fuzzing import BYTES, STEPS
from tests.references import added_token

GPT2 = IN_KERNEL["gpt2"]
FILES = 16
SLICE = 1_200_000_000  # gigatoken needs 5 GB of memory for this much
AROUND_THE_C = re.compile(r"python3|_multiarray|libc\.so")


def as_parquet(lines):
    table = json.read_json(io.BytesIO(lines), json.ReadOptions(block_size=1 << 26))
    parquet.write_table(table, packed := io.BytesIO(), row_group_size=2000)
    return packed.getvalue()


PACKINGS = {"jsonl.zst": zstd.compress, "jsonl.gz": igzip.compress, "parquet": as_parquet}


def in_files(ending):
    def write(folder):
        folder.mkdir()
        with LARGE.open("rb") as source:
            for number in range(FILES):
                lines = b"".join(source.readlines(LARGE.stat().st_size // FILES + 1))
                (folder / f"{number:02}.{ending}").write_bytes(PACKINGS[ending](lines))

    return derived(f"large-{ending}", write)


def sources():
    return {"jsonl": LARGE, **{ending: in_files(ending) for ending in PACKINGS}}


def large_formats():
    """each format against the last release"""
    for label, source in sources().items():
        ours = partial(encode, source, tokenizer=GPT2)
        results = in_turn(ours=ours, release=partial(ours, release=True))
        compare(
            f"{label}, {peak(results['ours']):.0f} MB a rank",
            *results.values(),
            LARGE.stat().st_size,
        )


def large_gigatoken():
    """against gigatoken on 2 threads, which writes only tokens and does not sync them"""
    source = first_bytes(SLICE)
    for name, tokenizer in {"llama3": llama3_json(), "gpt2": GPT2, "mistral": MISTRAL}.items():
        command = [PEER_PYTHON, PEERS, "gigatoken", source, WORK / "peer", tokenizer]
        results = in_turn(
            ours=partial(encode, source, tokenizer=tokenizer),
            peer=partial(run, *command, env={"RAYON_NUM_THREADS": "2"}),
        ).values()
        compare(f"{name}, {peak(next(iter(results))):.0f} MB a rank, by the clock", *results, SLICE)
        compare(f"{name}, in user CPU time", *([r.user_seconds for r in side] for side in results))


def starting():
    """Llama 3's tokenizer.json against the release: three records, and each rank's own memory"""
    write_texts(three := WORK / "three.jsonl", [each["text"] for each in islice(records(), 3)])
    job = partial(encode, tokenizer=llama3_json())
    results = in_turn(ours=partial(job, three), release=partial(job, three, release=True))
    compare("three records", *results.values())
    for release in False, True:
        found = job(first_bytes(SLICE), release=release, measure=own_peaks)
        note(f"on 1.2 GB, rank 0 and rank 1{', in the release' * release}", found)


def large_tokenizers():
    """Unigram and WordPiece against GPT-2"""
    names = "gpt2", "t5", "xlmr", "bert", "bert-cased", "bert-multilingual"
    results = in_turn(
        **{name: partial(encode, LARGE, "--no-eod", tokenizer=IN_KERNEL[name]) for name in names}
    )
    for name in names[1:]:
        label = f"{name}, {peak(results[name]):.0f} MB a rank"
        compare(label, results[name], results["gpt2"], LARGE.stat().st_size)


def unigram_json():
    """T5's and XLM-R's tokenizer.json on 1.2 GB, against the release, which gets 30 MB"""
    source, small = first_bytes(SLICE), first_bytes(30_000_000)
    for name in "t5-json", "xlmr-json":
        job = partial(encode, tokenizer=IN_KERNEL[name])
        ours, old = in_turn(ours=partial(job, source))["ours"], job(small, release=True)
        times = [each.user_seconds for each in ours], [old.user_seconds] * len(ours)
        compare(f"{name}, {peak(ours):.0f} MB a rank, in user CPU time", *times, SLICE, 30_000_000)


def llama3_json():
    def write(path):
        lines = map(bytes.split, IN_KERNEL["llama3"].read_bytes().splitlines())
        ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
        merges = sorted(
            (rank, ranks[each[:at]], ranks[each[at:]])
            for each, rank in ranks.items()
            for at in range(1, len(each))
            if each[:at] in ranks and each[at:] in ranks
        )
        pieces = [
            "".join(BYTE_CHARS[byte] for byte in each) for each in sorted(ranks, key=ranks.get)
        ]
        model = {"type": "BPE", "vocab": {piece: rank for rank, piece in enumerate(pieces)}}
        model |= {"merges": [[pieces[a], pieces[b]] for _, a, b in merges], "ignore_merges": True}
        steps = {"type": "Sequence", "pretokenizers": STEPS["llama3"]}
        spec = {"version": "1.0", "model": model, "pre_tokenizer": steps, "decoder": BYTES}
        spec["added_tokens"] = [added_token(len(pieces), "<|end_of_text|>", True, False)]
        path.mkdir()
        (path / "tokenizer.json").write_bytes(orjson.dumps(spec))

    return derived("llama3-json", write) / "tokenizer.json"


def rank_command(source):
    return [
        BIN / "dist-prep",
        "encode",
        source,
        "-o",
        WORK / "out",
        "--tokenizer",
        GPT2,
        "--overwrite",
    ]


def slow_rank():
    """with one of two ranks stopped for three quarters of the time; 0.625x is the limit"""
    rank = rank_command(LARGE)
    throttled = [sys.executable, ROOT / "benchmarks" / "throttle.py", *rank]
    results = in_turn(
        slow=partial(run, BIN / "mpiexec", "-n", 1, *rank, ":", "-n", 1, *throttled),
        usual=partial(run, BIN / "mpiexec", "-n", 2, *rank),
    )
    compare("against two sound ranks", *results.values(), LARGE.stat().st_size)


def cpu_shares():
    """the share of Python, NumPy and libc in the CPU time; needs perf"""
    data = WORK / "perf.data"
    for label, source in sources().items():
        run("perf", "record", "-q", "-o", data, BIN / "mpiexec", "-n", 2, *rank_command(source))
        report = subprocess.check_output(
            ["perf", "report", "-q", "-i", data, "-s", "dso"], text=True
        )
        shares = {name: float(share) for share, name in re.findall(r"([\d.]+)% +(\S+)", report)}
        around = sum(share for name, share in shares.items() if AROUND_THE_C.search(name))
        note(label, f"{around:.1f}%; our C has {shares['_native.abi3.so']:.1f}%")


BENCHMARKS = [
    large_formats,
    large_gigatoken,
    starting,
    large_tokenizers,
    unigram_json,
    slow_rank,
    cpu_shares,
]
