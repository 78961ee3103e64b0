"""Random kills over random mixes of options, on a disk and in a bucket.

`make soak` does 1,000, and KILLS sets the number.
"""

import json
import os
import random
import shutil
import signal
import time
from collections import Counter
from contextlib import suppress

import pytest

from dist_prep import encode
from dist_prep.storage import store
from tests.helpers import BIN, MISTRAL, everything, finish, launcher, real_texts, start, write_jsonl
from tests.jobs.test_choosing import WHERE
from tests.models import LANGUAGES

KILLS = int(os.environ.get("KILLS", "4"))
HALVES = range(1 if KILLS < 100 else 2)  # a long soak runs as two tests, side by side
TEMPLATE = (
    "{% for m in messages %}[{{ m.role }}]{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)
CHOICES = [
    [[], ["--shuffle"]],
    [[], ["--holdout", "0.1"]],
    [[], ["--dedup"], ["--near-dedup", "0.8"], ["--near-dedup", "0.6", "--dedup-against", "other"]],
    [[], ["--decontaminate", "bench.jsonl"]],
    [[], ["--where", WHERE], ["--sample", "0.8"], ["--min-length", "40", "--max-length", "400"]],
    [[], [], ["--filter", "repetition"], ["--filter", "lines.toml", "--redact", "email,ip"]],
    [[], [], ["--score", f"lang={LANGUAGES}", "--where", "lang.score > 0.2"]],
    [[], [], ["--group-by", "score", "--group-header", "{_group}", "--group-tokens", "3k"]],
    [[], ["--keep", "score", "--keep", "meta.lang"]],
    [
        [],
        ["--template", "{score}: {text}"],
        ["--chat", "messages", "--chat-template", "t.jinja"],
        ["--map", "marks.py:marked"],
        ["--prompt", "text", "--chosen", "score", "--rejected", "meta.lang"],
    ],
    [[], [], ["--partition-by", "score % 3"]],
    [
        [],
        ["--shard-input", "400K"],
        ["--shard-size", "300K"],
        ["--append"],
        ["--max-tokens", "90k"],
    ],
]
REFUSED = [
    *(("--group-by", other) for other in ("--append", "--chat", "--chosen")),
    *(("lines.toml", other) for other in ("--map", "--chat", "--chosen")),
    ("--chosen", "--max-tokens"),
    ("--chosen", "--dedup-against"),
    ("--chat", "--dedup-against"),
]
MARKS = "from dist_prep import Special\ndef marked(row): return [Special('<s>'), row['text']]"


def random_flags(rng):
    while True:
        flags = [word for choice in CHOICES for word in rng.choice(choice)]
        if not any(set(pair) <= set(flags) for pair in REFUSED):
            return flags


def write_inputs(folder):
    rng, texts = random.Random(0), real_texts(600, 1500)
    (folder / "t.jinja").write_text(TEMPLATE)
    (folder / "lines.toml").write_text("[[rule]]\nname = 'comments'\nremove_lines_matching = '^#'")
    (folder / "marks.py").write_text(MARKS)
    write_jsonl(folder / "bench.jsonl", texts[:9])
    encode(
        write_jsonl(folder / "other.jsonl", texts[9:40]),
        folder / "other",
        tokenizer=MISTRAL,
        near_dedup=0.8,
    )
    for name in ("old.jsonl", "new.jsonl"):
        with open(folder / name, "w") as file:
            for _ in range(600):
                text = rng.choice(texts) + "!" * rng.randrange(3)
                turns = {"user": "What did it say?", "assistant": text}
                messages = [{"role": role, "content": said} for role, said in turns.items()]
                row = {"text": text, "score": rng.randrange(9), "meta": {"lang": "en"}}
                print(json.dumps(row | {"messages": messages}), file=file)
            print("{broken", file=file)
    raw = [folder / "old.jsonl", folder / "new.jsonl"]
    kept = ["score", "meta", "messages"]
    encode(raw, folder / "parent", tokenizer=MISTRAL, keep=kept, on_error="skip")


def kill(job):
    """The launcher and all that it started, which may have sessions of their own."""
    found = [job.pid]
    for pid in found:
        with suppress(OSError), open(f"/proc/{pid}/task/{pid}/children") as file:
            found += map(int, file.read().split())
    for pid in reversed(found):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def time_from_start_of_work(job, folder, limit):
    """The stage of a job for a bucket is in the temporary folder, which is `folder` too."""
    old = set(folder.glob(stages := "**/tmp-*"))
    while job.poll() is None:
        with suppress(OSError):  # the job removes folders meanwhile
            if set(folder.glob(stages)) - old:
                break
        time.sleep(0.005)
    began = time.monotonic()
    while job.poll() is None and time.monotonic() < began + limit:
        time.sleep(0.002)
    return time.monotonic() - began


@pytest.mark.timeout(200 + 10 * KILLS)
@pytest.mark.parametrize("half", HALVES)
@pytest.mark.slow
def test_any_mix_of_options_ends_in_the_same_bytes(tmp_path, bucket, half):
    write_inputs(tmp_path)
    rng, kills, wanted, mixes = random.Random(KILLS + half), Counter(), KILLS // len(HALVES), 0

    def begin(output, ranks, first=None):
        words = [*(first or inputs), "-o", f"{output}/x", "--tokenizer", MISTRAL, *flags]
        command = [*launcher(ranks), BIN / "dist-prep", "encode", *words, "--on-error", "skip"]
        return start(command, cwd=tmp_path)

    while kills.total() < wanted:
        flags, mixes = random_flags(rng), mixes + 1
        is_child = "--append" not in flags and rng.random() < 0.3
        inputs = ["parent"] if is_child else ["old.jsonl", "new.jsonl"]
        place = "bucket" if "--shard-size" not in flags and rng.random() < 0.2 else "disk"
        clean, killed = str(tmp_path / "clean"), str(tmp_path / "killed")
        if place == "bucket":
            flags, killed = [*flags, "--shard-input", "400K"], bucket / str(mixes)
        for output in (clean, killed) if "--append" in flags else ():
            finish(begin(output, None, ["old.jsonl"]))
        span = time_from_start_of_work(job := begin(clean, None), tmp_path, 100)
        finish(job)
        for _ in range(12):
            job = begin(killed, rng.choice([None, None, None, None, 2, 3]))
            time_from_start_of_work(job, tmp_path, rng.random() * span * (1 + (place == "bucket")))
            if was_running := job.poll() is None:
                kill(job)
            finish(job, code=None if was_running else 0)
            has_work = store.is_folder(f"{killed}/x.work") and store.children(f"{killed}/x.work")
            kills[place] += bool(was_running and has_work)
            if not was_running or kills.total() == wanted:
                break
        finish(begin(killed, rng.choice([None, 2])))
        assert everything(killed) == everything(clean), (place, inputs, flags, kills)
        for name in "clean", "killed":
            shutil.rmtree(tmp_path / name, ignore_errors=True)
    print(f"Kills that interrupted work, over {mixes} mixes of options: {dict(kills)}")
