"""An option is declared once, and all else follows from that."""

import ast
import inspect
from pathlib import Path

import pytest

import dist_prep
from dist_prep import encode
from dist_prep.options import DECLARED, Options
from dist_prep.options.kinds import Effect
from dist_prep.options.parsing import parse_options
from tests.helpers import MISTRAL, refusal, write
from tests.models import LANGUAGES
from tests.release import test_guarantees

PACKAGE = Path(dist_prep.__file__).parent
# These reach a step's option through `Options` as a whole: they declare it, pass it on or store it.
DECLARING = {
    "datasets/job_file.py",
    "options/__init__.py",
    "options/parsing.py",
    "jobs/encode/api.py",
    "jobs/encode/prepare/parents.py",
    "datasets/stored_options.py",
}
CHAT = {"chat": "messages", "chat_template": "a.jinja"}
# For each option that test_guarantees.py leaves out, two jobs that differ in it alone.
CHANGES = {
    "text_unit": ({"inputs": "a.txt"}, "line"),
    "quoting": ({"inputs": "a.csv"}, "off"),
    "split": ({"inputs": "splits", "split": "train"}, "all"),
    "include": ({"inputs": "two"}, "a.jsonl"),
    "exclude": ({"inputs": "two"}, "a.jsonl"),
    "data_root": ({"inputs": "files.json", "data_root": "."}, "two"),
    "dedup_by": ({"dedup": True}, "n"),
    "where": ({}, "n > 3"),
    "align_keys": ({"key": ["text", "other"]}, True),
    "map": ({}, "f.py:f"),
    "map_depends": ({"map": "f.py:f"}, "a.txt"),
    "template": ({}, "{other}"),
    "chat": (CHAT, "again"),
    "chat_template": (CHAT, "b.jinja"),
    "chat_arg": (CHAT, "lead=1"),
    "chosen": ({"chosen": "text", "rejected": "other"}, "n"),
    "rejected": ({"chosen": "text", "rejected": "other"}, "n"),
    "train_on": (CHAT, "all"),
    "prompt": ({"prompt": "text", "completion": "other"}, "other"),
    "completion": ({"prompt": "text", "completion": "other"}, "text"),
    "filter": ({}, "code"),
    "score": ({"score": f"n={LANGUAGES}", "keep": "n"}, "n=f.py:lengths"),
    "redact": ({}, "ip"),
    "sample": ({}, 0.5),
    "min_length": ({}, 2),
    "max_length": ({}, 100),
    "dedup": ({}, True),
    "near_dedup": ({"dedup": True}, 0.8),
    "dedup_against": ({"dedup": True}, "other"),
    "decontaminate": ({"decontaminate": "b.jsonl"}, "c.jsonl"),
    "decontaminate_key": ({"decontaminate": "b.jsonl"}, "a"),
    "ngram": ({"decontaminate": "b.jsonl"}, 5),
    "overlap": ({"decontaminate": "b.jsonl"}, 0),
    "keep": ({}, "n"),
    "partition_by": ({"partition_by": "n % 2"}, "n % 3"),
    "group_by": ({}, "n % 2"),
    "group_header": ({"group_by": "n % 2"}, "a"),
    "group_tokens": ({"group_by": "n % 2"}, 9),
    "max_tokens": ({}, 20),
    "shard_input": ({}, "1K"),
}
# It takes a rank file that no preset knows. Its result is part of the tokenizer's hash.
# --rare-field only lets a job go on.
WITHOUT_A_PAIR = {"tiktoken_preset", "rare_field"}
WITH_FLAGS = {name: each for name, each in DECLARED.items() if each.heading}


def test_encode_has_a_keyword_for_each_option():
    keywords = inspect.signature(encode).parameters
    assert keywords.keys() - WITH_FLAGS.keys() == {"inputs", "output", "tokenizer", "comm"}
    assert parse_options(**{name: keywords[name].default for name in WITH_FLAGS}) == Options()


def test_only_its_step_reads_a_steps_option():
    owners = {
        name: f"recipe/steps/{each.step}.py" for name, each in WITH_FLAGS.items() if each.step
    }
    readers = set()
    for path in PACKAGE.rglob("*.py"):
        module = path.relative_to(PACKAGE).as_posix()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute) and node.attr in owners and module not in DECLARING:
                holder = ast.unparse(node.value).rpartition(".")[2]
                if holder.endswith(("options", "made_with")):
                    readers.add((node.attr, module))
    assert readers == set(owners.items())


def test_every_option_that_has_an_effect_is_tried():
    with_effect = {name for name, each in WITH_FLAGS.items() if each.effect is not Effect.NOTHING}
    assert with_effect <= {*CHANGES, *test_guarantees.CHANGES, *WITHOUT_A_PAIR}


@pytest.mark.parametrize("name", CHANGES)
def test_an_option_that_changes_the_bytes_changes_the_jobs_key(here, name):
    turns = [{"role": role, "content": "Hi"} for role in ("user", "assistant")]
    rows = [
        {"text": f"One. {n}", "other": "b", "n": n, "messages": turns, "again": turns}
        for n in range(30)
    ]
    for path in "a", "two/a", "two/b", "splits/train", "splits/test":
        write(f"{path}.jsonl", [*rows, rows[0] | {"text": path}])
    sentence = "one two three four five six seven eight"
    write("b.jsonl", [{"a": sentence, "b": sentence + " nine"}])
    write("c.jsonl", [sentence])
    if name == "dedup_against":
        encode("c.jsonl", "other", tokenizer=MISTRAL, dedup=True)
    write("a.txt", "a\nb\n")
    write("a.csv", "text\na\n")
    write("files.json", '["a.jsonl"]')
    write("f.py", "def f(record):\n    return record['other']\ndef lengths(t): return t\n")
    for template in "ab":
        write(
            f"{template}.jinja",
            template + "{{ lead }}{% for m in messages %}{{ m.content }}</s>{% endfor %}",
        )
    first, value = CHANGES[name]
    first = {"inputs": "a.jsonl", "output": "out/web", "tokenizer": MISTRAL} | first
    encode(**first)
    assert encode(**first).already_complete
    with refusal("--overwrite"):
        encode(**first | {name: value})
