"""Every template in trl's package against transformers, with tools, reasoning and null content.

TEMPLATE_CONVERSATIONS=200 runs it at full size, and `pytest -s` prints the counts.
"""

import json
import os
import random
import re
from collections import Counter

import pytest

from dist_prep import DistPrepError
from dist_prep.cluster.comm import OneProcess
from dist_prep.datasets.job import TokenizerSource
from dist_prep.encoders.encoder import Encoder, Policy
from dist_prep.encoders.load import read_tokenizer
from dist_prep.encoders.markup import Markup
from dist_prep.inputs.faults import Fault
from dist_prep.inputs.readers import Reading
from dist_prep.inputs.survey import list_inputs
from dist_prep.options.parsing import parse_options
from dist_prep.recipe.chat.mask import Chat
from dist_prep.recipe.chat.messages import conversation_of
from tests.helpers import SMOLLM2, write
from tests.recipe import every_template
from tests.recipe.chat_reference import TEMPLATES, in_makers

SPECIAL = r"<[|｜][\w▁]+[|｜]?>|<\w+\|>|<(?:start|end)_of_\w+>|\[/?(?:INST|TOOL_\w+)\]"
NEED_PARTS = {"idefics2", "idefics3", "llava_next", "smolvlm"}
ARGUMENTS = {"weather": "city", "search": "words"}


def described(name):
    properties = {ARGUMENTS[name]: {"type": "string", "description": "What"}}
    parameters = {"type": "object", "properties": properties}
    function = {"name": name, "description": "Describes Größe", "parameters": parameters}
    return {"type": "function", "function": function}


def conversation(rng):
    """Each text has its kind and its message's number, as in Said3, so that it can be found."""
    messages, calls, thinks = [], rng.random() < 0.5, rng.random() < 0.5

    def add(role, content="Said", **more):
        words = content and f"{content}{len(messages)} {rng.choice(['é ok', 'a b', 'x'])}"
        if role == "assistant" and thinks and rng.random() < 0.8:
            more[rng.choice(["reasoning_content", "thinking"])] = f"Thought{len(messages)} so"
        messages.append({"role": role, "content": words, **more})

    if rng.random() < 0.3:
        add("system")
    for _ in range(rng.randint(1, 2)):
        add("user")
        if calls and rng.random() < 0.8:
            name, number = rng.choice(list(ARGUMENTS)), f"call{len(messages):05}"
            function = {"name": name, "arguments": {ARGUMENTS[name]: f"Asked{len(messages)} for"}}
            call = {"type": "function", "id": number, "function": function}
            add("assistant", rng.choice([None, None, "", "Said"]), tool_calls=[call])
            add("tool", name=name, tool_call_id=number)
        add("assistant")
    return {"messages": messages} | ({"tools": list(map(described, ARGUMENTS))} if calls else {})


def as_we_read(path):
    item = list_inputs(OneProcess(), [str(path)])[0]
    reader = Reading(("messages", "tools"), json_shapes=True).open(item)
    return [record for batch in reader.piece(0, 1, 0, lambda _: None) for record in batch.values()]


def tokenizer_with_all_specials():
    spec = json.loads((SMOLLM2 / "tokenizer.json").read_text())
    sources = "".join(path.read_text() for path in TEMPLATES.glob("*.jinja"))
    known = {each["content"] for each in spec["added_tokens"]}
    specials = sorted({"<s>", "</s>", *re.findall(SPECIAL, sources)} - known)
    for number, text in enumerate(specials, len(spec["model"]["vocab"])):
        spec["added_tokens"].append(spec["added_tokens"][0] | {"id": number, "content": text})
    return write("tokenizer.json", json.dumps(spec)).absolute()


def trained_texts(text, spans):
    """Each run of trained text. Space at its ends does not count: the docs say why."""
    marked = list(text)
    for start, stop in (each for each in spans if each[0] < each[1]):
        marked[start], marked[stop - 1] = "«" + marked[start], marked[stop - 1] + "»"
    runs = re.findall("«(.*?)»", re.sub(r"»(\s*)«", r"\1", "".join(marked)), re.S)
    return [run.strip() for run in runs if run.strip()]


def check_mask(name, record, ours, twin):
    wanted = trained_texts(*twin)
    if name.startswith("phi"):  # their marks also take in the EOS that follows the last turn
        wanted = [re.sub(r"\s*</s>$", "", run) for run in wanted]
    if not ours.lost_reasoning:  # a turn whose reasoning is gone is context
        thought = re.findall(r"Thought(\d+)", json.dumps(record))
        lost = [number for number in thought if f"Thought{number} " not in ours.text]
        wanted = [run for run in wanted if not any(f"d{number} " in run for number in lost)]
    found = trained_texts(ours.text, ours.trained)
    if name == "qwen3_5_nothink":  # its marks leave out reasoning that the data has
        found = [run.rpartition("</think>")[2].strip() for run in found]
    assert found == wanted, (name, record)


def check(name, record, ours, theirs, counts):
    as_it_is, *adapted = theirs["texts"]
    if isinstance(ours, Fault):
        printed = [text for text in theirs["texts"] if text]
        if "drops the" in ours.cause:
            needed = [*re.findall(r"Asked\d+", json.dumps(record)), "Describes"]
            assert any(word not in text for word in needed for text in printed), name
            counts["refused: the template drops calls or tools"] += 1
        else:
            assert "rejects it" in ours.cause and not printed, (name, ours, record)
            counts["rejected by transformers too"] += 1
        return
    text = re.sub(r"<\|(user|observation)\|>$", "", ours.text) if "glm" in name else ours.text
    assert text == as_it_is or (not as_it_is and text in adapted), (name, record)
    counts["same text" if text == as_it_is else "same text once adapted"] += 1
    if theirs["twin"] and theirs["twin"][0] == ours.text:
        check_mask(name, record, ours, theirs["twin"])
        counts["same mask"] += 1


@pytest.mark.slow
def test_texts_and_masks_equal_those_of_transformers(here, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    from datasets import Dataset

    rng = random.Random(0)
    records = [conversation(rng) for _ in range(int(os.environ.get("TEMPLATE_CONVERSATIONS", 16)))]
    Dataset.from_list([{"tools": None} | each for each in records]).to_parquet("a.parquet")
    from_jsonl, from_parquet = as_we_read(write("a.jsonl", records)), as_we_read("a.parquet")
    tokenizer = tokenizer_with_all_specials()
    wanted = in_makers(every_template.__file__, here, [tokenizer, TEMPLATES], records)
    encoder = Encoder(
        read_tokenizer(TokenizerSource(str(tokenizer))), Policy(eod=False, engine="reference")
    )
    specials, counts, refused = Markup(encoder).specials, Counter(), set()
    for name, answers in wanted.items():
        templates = {"default": (TEMPLATES / f"{name}.jinja").read_text()}
        setup = {"templates": templates, "tokens": {"bos_token": "<s>", "eos_token": "</s>"}}
        try:
            chat = Chat(setup, parse_options(chat="messages"), encoder, specials)
        except DistPrepError:
            refused.add(name)
            continue
        for record, row, theirs in zip(from_jsonl, from_parquet, answers, strict=True):
            ours, other = (chat.rendered(conversation_of(e["messages"], e)) for e in (record, row))
            assert ours == other, name
            check(name, record, ours, theirs, counts)
    print(f"{len(wanted) - len(refused)} of {len(wanted)} templates:", dict(counts), refused)
    assert refused == NEED_PARTS and counts["same mask"] > counts["same text"] / 2
