"""`Special`: special tokens among plain texts."""

import pytest

from dist_prep import Special, encode
from tests.helpers import documents, refusal, write
from tests.references import PATHS

TOKENS = {"smollm2": ("<|im_start|>", "<|endoftext|>"), "mistral": ("<s>", "</s>")}


@pytest.mark.parametrize("name", TOKENS)
def test_only_what_is_marked_becomes_a_special_token(here, name):
    mark, eod = TOKENS[name]

    def middle_last(record):
        before, found, after = record["text"].partition("|||")
        return [Special(mark), after, Special(mark), before] if found else record["text"]

    source = write("a.jsonl", ["def f():||| pass", f"a {eod} b|||c", f"plain {eod}"])
    job = {"tokenizer": PATHS[name], "eod_token": eod}
    encode(source, "safe", map=middle_last, **job)
    parsed = write("b.jsonl", [f"{mark} pass{mark}def f():"])
    encode(parsed, "parsed", special_tokens="parse", **job)
    encode(source, "plain", **job)
    first, second, third = documents("safe")
    assert first == documents("parsed")[0] and third == documents("plain")[2]
    assert second.count(first[0]) == 2 and second.count(first[-1]) == 1


def test_refusals(here):
    source, job = write("a.jsonl", ["a"]), {"tokenizer": PATHS["gpt2"]}
    with refusal("Special('<fim>')", "no such token"):
        encode(source, "web", map=lambda record: [Special("<fim>"), "a"], **job)
    with refusal("does not go with --template"):
        encode(source, "web", map=lambda r: [Special("<|endoftext|>")], template="{text}", **job)
