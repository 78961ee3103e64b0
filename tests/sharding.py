"""What the tests of shards, appends and buckets share."""

import random
import re
from itertools import pairwise
from pathlib import Path

from dist_prep.datasets.dataset import Dataset
from dist_prep.storage import store
from dist_prep.storage.paths import is_url
from tests.helpers import MISTRAL, faulty, jsonl, real_texts, sh

SHARDED = {"tokenizer": MISTRAL, "shard_input": "64K", "on_error": "skip"}
FLAGS = ["--tokenizer", MISTRAL, "--shard-input", "64K", "--on-error", "skip"]


def write_inputs(folder, names="abc", count=150):
    """Files of several shards each, with blank lines, empty texts and bad records."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        texts = random.Random(name).sample(real_texts(1000), count)
        lines = jsonl(texts).splitlines(keepends=True)
        for at in range(3, count, 40):
            lines[at] += b'\nbroken\n{"text": ""}\n'
        (folder / f"{name}.jsonl").write_bytes(b"".join(lines))
    return folder


def contents(prefix):
    """Each document with its input's name and its line."""
    dataset = Dataset(prefix)
    names, count = dataset.input_names(), dataset.size.documents
    origins = dataset.origins_of(0, count).tolist()
    batches = dataset.batches(0, count)
    tokens = [b["tokens"][i:j].tolist() for b in batches for i, j in pairwise(b.bounds()[2])]
    return [(each, names[item], line) for each, (item, line) in zip(tokens, origins, strict=True)]


def files(folder):
    """All in a folder or under a URL, but for the facts of the run."""
    names = [name for name in store.children(str(folder)) if not name.endswith(".run.json")]
    if is_url(str(folder)):  # SeaweedFS goes on listing a prefix for a while after it is emptied
        names = [n for n in names if not n.endswith(".work") or store.children(f"{folder}/{n}")]
    return {name: store.read(f"{folder}/{name}") for name in names}


def kill(seed, command, moments):
    """Run a command, and SIGKILL it at one of the `moments`: (function, its least calls)."""
    rng = random.Random(seed)
    at, calls = moments[seed % len(moments)]
    delay = rng.choice([0, rng.random() / 100])
    fault = {"at": "dist_prep." + at, "after": rng.randrange(calls), "rank": 0}
    fault["do"] = f"kill {rng.choice(['one', 'all'])} {delay}"
    ranks = rng.choice([None, None, 2])
    command = [*command, "-j", ranks or 1]  # ranks that it started itself would lack the fault
    return sh(*faulty(fault, *command, ranks=ranks), code=None if delay else "fail", timeout=60)


def kept(log):
    return int((re.findall(r"kept (\d+) of \d+ shards", log) or [0])[0])


def text_of(folder):
    return b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())
