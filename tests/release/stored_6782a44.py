"""What release 6782a44 stored. To write the fixture again, run this file with that release.

Run with release 2e5837b, it adds only that release's chats.
"""

import json
import os
import sys
from itertools import islice
from pathlib import Path

import dist_prep
from dist_prep import encode
from dist_prep.cluster.comm import OneProcess
from dist_prep.jobs.export import run_export
from dist_prep.jobs.export.settings import ExportSettings
from dist_prep.loader import Loader

FIXTURE = Path(__file__).parent.parent / "fixtures" / "v3"
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
FUNCTION = """import re

DIGITS = re.compile("[0-9]")


def f(record):
    return DIGITS.sub("#", record["text"])
"""
CHAT = {"chat": "m", "chat_template": "chat.jinja"}
JOBS = {
    "chats": CHAT,
    "mapped": {"map": "f.py:f"},
    "fields": {"keep": ["lang", "n"], "dedup": True, "holdout": 0.3},
    "sketched": {"near_dedup": 0.8},
    "clean": {"decontaminate": "benchmark.jsonl"},
    "parts": {"partition_by": "lang", "keep": "n", "dedup": True},
    "pairs": {"prompt": "lang", "chosen": "text", "rejected": "n"},
}
LOADERS = {
    "parts": {"sources": "parts"},
    "mix": {"sources": {"chats": "chats", "web": "fields"}, "max_length": 32},
    "export": {"sources": "olmo"},
}


def text(n):
    return f"Page {n} tells of " + " ".join(
        f"thing{n}{letter}" for letter in "abcdefgh"[: 3 + n % 6]
    )


def write_inputs():
    for name, numbers in ("a", [*range(12), 3]), ("b", range(10, 16)):
        lines = []
        for n in numbers:
            turns = [
                {"role": "user", "content": f"Say {n}"},
                {"role": "assistant", "content": "No"},
            ]
            record = {"text": text(n), "lang": ["en", "de"][n % 2], "n": n, "m": turns}
            lines.append(json.dumps(record) + "\n")
        Path(f"{name}.jsonl").write_text("".join(lines))
    Path("benchmark.jsonl").write_text(json.dumps({"q": text(5)}) + "\n")
    Path("chat.jinja").write_text(TEMPLATE)
    Path("f.py").write_text(FUNCTION)


def open_loader(name):
    """In the fixture's folder."""
    options = {"seq_len": 32, "batch_size": 2, "tensors": "numpy", "seed": 3} | LOADERS[name]
    return Loader(options.pop("sources"), **options)


def next_rows(loader):
    return [batch["labels"].tolist() for batch in islice(loader, 4)]


def write(tokenizer):
    FIXTURE.mkdir(exist_ok=True)
    os.chdir(FIXTURE)
    write_inputs()
    if not hasattr(dist_prep, "Special"):
        encode("a.jsonl", "chats_2e5837b", tokenizer=tokenizer, **CHAT)
    else:
        for name, options in JOBS.items():
            encode("a.jsonl", name, tokenizer=tokenizer, **options)
        run_export(OneProcess(), ExportSettings("mapped", "olmo", "olmo"))
        states = {}
        for name in LOADERS:
            next(iter(loader := open_loader(name)))
            states[name] = loader.state_dict(), next_rows(loader)
        Path("loaders.json").write_text(json.dumps(states) + "\n")
    for path in filter(Path.is_file, FIXTURE.rglob("*")):
        if path.name.endswith((".run.json", ".yaml", ".txt")):
            data = path.read_text().replace(os.path.dirname(tokenizer), "/data")
            path.write_text(data.replace(str(FIXTURE), "/data"))


if __name__ == "__main__":
    write(os.path.abspath(sys.argv[1]))
