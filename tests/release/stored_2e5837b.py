"""What release 2e5837b stored. To write the fixture again, run this file with that release."""

import json
import os
import shutil
import sys
from itertools import islice
from pathlib import Path

from dist_prep import encode
from dist_prep.cluster.comm import OneProcess
from dist_prep.jobs.export import run_export
from dist_prep.jobs.export.settings import ExportSettings
from dist_prep.loader import Loader

FIXTURE = Path(__file__).parent.parent / "fixtures" / "v2" / "release"
DATASETS = {
    "plain": {},
    "masked": {"prompt": "title", "completion": "text"},
    "sharded": {"shard_size": 400},
    "grown": {"dedup": True, "holdout": 0.2, "on_error": "skip"},
}
LOADERS = {
    "masked": {"sources": "masked"},
    "masked, best-fit": {"sources": "masked", "saved_with": {"packing": "best-fit"}},
    "mix": {"sources": {"chat": "masked", "web": "plain"}},
    "grown": {"sources": "grown"},
    "longer rows": {"sources": "plain", "packing": "pad", "began_with": 4},
    "lit": {"sources": "lit"},
    "arrow": {"sources": "arrow"},
    "accessory": {"sources": "accessory"},
    "last shard": {"sources": "sharded", "split": "train"},
}


def open_loader(name, **changes):
    """In the fixture's folder."""
    options = {"seq_len": 8, "batch_size": 4, "lanes": 1, "tensors": "numpy", "seed": 3}
    options |= LOADERS[name] | changes
    options.pop("saved_with", None)
    options.pop("began_with", None)
    sources = options.pop("sources")
    return Loader(sources if isinstance(sources, dict) else {"data": sources}, **options)


def next_rows(loader):
    return [batch["labels"].tolist() for batch in islice(loader, 15)]


def write(tokenizer):
    shutil.rmtree(FIXTURE, ignore_errors=True)
    (FIXTURE / "text").mkdir(parents=True)
    os.chdir(FIXTURE)
    for name, numbers in ("a", range(30)), ("b", range(25, 40)):
        records = ({"title": f"No. {n}:", "text": f" word {n}" * (1 + n % 3)} for n in numbers)
        Path(f"text/{name}.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))
    for name, options in DATASETS.items():
        encode("text/a.jsonl", name, tokenizer=tokenizer, **options)
    encode("text", "grown", tokenizer=tokenizer, append=True, **DATASETS["grown"])
    for kind in ("lit", "arrow", "accessory"):
        run_export(OneProcess(), ExportSettings("plain", kind, kind, seq_len=50))
    states = {}
    for name, options in LOADERS.items():
        loader = open_loader(name, **options.get("saved_with", {}))
        if "began_with" in options:
            next_rows(first := open_loader(name, seq_len=options["began_with"]))
            loader.load_state_dict(first.state_dict(), new_seq_len=True)
        next(iter(loader))
        states[name] = loader.state_dict(), next_rows(loader)
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in states.items())
    Path("loaders.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    for path in FIXTURE.glob("*.run.json"):
        text = path.read_text().replace(os.path.dirname(tokenizer), "/data")
        path.write_text(text.replace(str(FIXTURE), "/data"))


if __name__ == "__main__":
    write(os.path.abspath(sys.argv[1]))
