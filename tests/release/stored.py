"""The jobs and loaders behind tests/fixtures/v1/release.

Release 0.1.0 (064a649) wrote that folder, with `python -m tests.release.stored`. Never write it
again: a later release gets a folder of its own.
"""

import gzip
import hashlib
import json
import os
import re
import shutil
import tempfile
from pathlib import Path

from dist_prep import encode, shuffle
from dist_prep.loader import open_source, pack
from tests.helpers import FOREIGN, MISTRAL, ROOT, tool
from tests.loading import loader, take

FIXTURE = ROOT / "tests" / "fixtures" / "v1" / "release"
MTIME_NS = 1_700_000_000 * 10**9
MARK = "user.dist_prep.shuffle"
PACKINGS = ("concat", "pad", "best-fit")
SEQ_LEN, BEFORE, AFTER = 12, 6, 6  # a state is saved after BEFORE rows
WORDS = ["The", "quick", "brown", "fox", "jumps", "over", "a", "lazy", "dog,", "</s>", "1984."]

# By output prefix: the input, and the options.
JOBS = {
    "shards/web": ("text", {"shard_size": 400, "on_error": "skip"}),
    "holdout/web": ("text", {"holdout": 0.25, "on_error": "skip", "bos": True}),
    "shuffled/web": ("text", {"shuffle": True, "seed": 7, "on_error": "skip"}),
    "keys/web": ("text/a.jsonl", {"key": ["text", "meta.title"]}),
    "two/a": ("text/a.jsonl", {}),
    "two/b": ("text/deep", {"count": 9, "on_error": "skip"}),
    "all/web": (
        "text",
        {
            "key": ["text", "meta.title"],
            "shuffle": True,
            "seed": 3,
            "count": 30,
            "holdout": 0.3,
            "shard_size": 800,
            "dtype": "int32",
            "special_tokens": "parse",
            "eod_token": "<unk>",
            "max_record_size": 130,
            "on_error": "skip",
        },
    ),
}
# Jobs on an input of many chunks, of whose files only the hashes are kept.
LARGE = {
    "ordered": {"count": 5000, "holdout": 0.1, "shard_size": "64K"},
    "shuffled": {"shuffle": True, "seed": 5, "count": 5000, "holdout": 0.1},
}
# By name: the path, and the loader's options.
SOURCES = {
    "shards": ("shards/web", {}),
    "folder": ("two", {}),
    "pair": ("pair/web", {}),
    "packed": ("shards/web", {}),
    "add bos": ("shards/web", {"bos": "add"}),
    "strip eos": ("shards/web", {"eos": "strip"}),
    "min_length": ("shards/web", {"min_length": 9}),
    "all edits": ("holdout/web", {"bos": "strip", "eos": "add", "min_length": 9}),
    "edited pair": ("pair/web", {"bos": "add", "eos": "strip", "bos_id": 1, "eos_id": 2}),
    "text": ("text/a.jsonl", {}),
    "edited text": ("text/a.jsonl", {"bos": "add", "eos": "strip"}),
    "parsed text": ("text/a.jsonl", {"special_tokens": "parse", "min_length": 5}),
    "one pass of text": ("text/a.jsonl", {"epochs": 1}),
}


def records(numbers, faulty):
    """JSONL. A faulty one also has blank lines, empty texts and several kinds of bad record."""
    lines = []
    for n in numbers:
        words = [WORDS[(n + step * step) % len(WORDS)] for step in range(1 + n * 7 % 13)]
        text = " ".join(words + [FOREIGN[n % 5]] * (n % 6 == 0))
        lines.append(json.dumps({"text": text, "meta": {"title": f"No. {n}"}}, ensure_ascii=False))
        if faulty and n % 4 == 0:
            odd = ["broken", "", '{"text": ""}', '{"other": 1}', '{"text": 5}']
            lines.append([*odd, r'{"text": "a\ud800"}'][n // 4 % 6])
    return "".join(line + "\n" for line in lines).encode()


def write_text(folder, count, *, compressed):
    (folder / "deep").mkdir(parents=True)
    a, b, c = (records(range(n * count, (n + 1) * count), faulty=n > 0) for n in range(3))
    last = {"c.jsonl.gz": gzip.compress(c, mtime=0)} if compressed else {"c.jsonl": c}
    for name, data in {"../a.jsonl": a, "b.jsonl": b, **last}.items():
        (folder / "deep" / name).write_bytes(data)


def run(name, inputs, outputs):
    source, options = JOBS[name]
    return encode(inputs / source, outputs / name, tokenizer=MISTRAL, **options)


def run_shuffle(inputs, outputs):
    return shuffle(inputs / "text", outputs / "lines" / "shuffled.jsonl", seed=11)


def run_merge(inputs, outputs):
    prefixes = (inputs / name for name in ("shards/web", "pair/web", "two/b"))
    flags = "--shard-size", 1000, "--allow-repeats"
    tool("merge", *prefixes, "-o", outputs / "merged" / "web", *flags, timeout=60)


def stable_files(folder, prefix=""):
    """All but `.run.json`, which says how the run went. A manifest's version does not count."""
    paths = sorted(path for path in folder.glob(prefix + "*") if not path.match("*.run.json"))
    return {path.name: as_version_1(path.read_bytes()) for path in paths}


def as_version_1(data):
    data = re.sub(rb',\n *"skip_list": \{[^}]*\}', b"", data)
    return data.replace(b'"dist_prep",\n "version": 2,', b'"dist_prep",\n "version": 1,', 1)


def large_hashes(name, folder):
    write_text(folder / "in", 2000, compressed=False)  # zlib's bytes differ between versions
    options = {"on_error": "skip", "special_tokens": "text", **LARGE[name]}
    encode(folder / "in", folder / "web", tokenizer=MISTRAL, **options)
    files = stable_files(folder, "web").items()
    return {file: hashlib.sha256(data).hexdigest()[:16] for file, data in files}


def open_loader(folder, name, packing):
    path, options = SOURCES[name]
    source = folder / path
    if name == "packed":  # its state names the packing's class
        source, packing = pack(open_source(source), packing, seq_len=SEQ_LEN), "concat"
    shape = {"seq_len": SEQ_LEN, "batch_size": 2, "lanes": 2, "seed": 5}
    return loader({"data": source}, packing=packing, **shape, **options)


def next_rows(each, count):
    """[sample id, inputs, labels, positions] for each row."""
    return [[number, *row] for number, row in take([each], count).items()]


def facts_of(summary):
    names = ("records", "documents", "tokens", "held_out", "skipped", "repaired")
    datasets = [os.path.basename(prefix) for prefix in summary.datasets]
    return {name: getattr(summary, name) for name in names} | {"datasets": datasets}


def dump(path, entries):
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write(folder, scratch):
    write_text(folder / "text", 14, compressed=True)
    for path in (folder / "text").rglob("*"):
        os.utime(path, ns=(MTIME_NS, MTIME_NS))
    facts = {name: facts_of(run(name, folder, folder)) for name in JOBS}
    (folder / "pair").mkdir()
    for ending in (".bin", ".idx"):
        shutil.copy(folder / "shuffled" / f"web{ending}", folder / "pair")
    run_merge(folder, folder)
    run_shuffle(folder, folder)
    lines = folder / "lines" / "shuffled.jsonl"
    # Git keeps neither mtimes nor extended attributes.
    facts["lines"] = {"mtime": lines.stat().st_mtime_ns, "mark": os.getxattr(lines, MARK).decode()}
    facts |= {f"large {name}": large_hashes(name, scratch / name) for name in LARGE}
    dump(folder / "facts.json", facts)
    states = {}
    for name in SOURCES:
        for packing in PACKINGS:
            next_rows(each := open_loader(folder, name, packing), BEFORE)
            states[f"{name}, {packing}"] = each.state_dict(), next_rows(each, AFTER)
    dump(folder / "loaders.json", states)
    for path in folder.rglob("*.run.json"):
        text = path.read_text().replace(str(MISTRAL.parent), "/data")
        text = text.replace(str(MISTRAL.resolve().parent), "/data")
        path.write_text(text.replace(str(folder), "/data"))
    shutil.copytree(folder, FIXTURE)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        write(Path(temporary).resolve() / "data", Path(temporary))
