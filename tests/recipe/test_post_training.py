"""Tools, reasoning and preference pairs, as real datasets hold them."""

import json
import os
import shutil
import sys
from functools import cache

import pyarrow as pa
import pytest
from pyarrow import parquet

from dist_prep import TokenDataset
from dist_prep.encoders.vocabularies import BYTE_CHARS
from dist_prep.loader import Loader
from dist_prep.recipe.chat import limits
from dist_prep.recipe.chat.template import ChatTemplate
from tests.helpers import ROOT, SMOLLM2, one_error, refusal, sh, tool, write
from tests.recipe.chat_reference import MAKERS, TEMPLATES
from tests.recipe.conversations import say
from tests.team import Alone

LIBRARY = SMOLLM2 / "tokenizer.json"
BODY = (
    "{{ '[' ~ m.reasoning_content ~ ']' if m.reasoning_content }}{{ m.content }}"
    "{% for call in m.tool_calls %}{{ call.function.name }}{{ call.function.arguments | tojson }}"
    "{% endfor %}"
)
TOP = "{{ tools | tojson if tools }}{{ 'Be brief.' if brief }}"


def template(body=BODY, top=TOP):
    turns = "{% for m in messages %}<|im_start|>{{ m.role }}\n" + body + "<|im_end|>{% endfor %}"
    return top + turns + "{{ '<|im_start|>assistant\n' if add_generation_prompt }}"


def run(records, source=None, job=None, **options):
    """`records` are a file's name, or what to write to one."""
    options = {"chat": "messages"} | options
    path = records if isinstance(records, str) else write("a.jsonl", records)
    how = {"tokenizer": LIBRARY, "chat_template": write("t.jinja", source or template())}
    return (job or Alone()).encode(path, **how | {"overwrite": True} | options)


@cache
def pieces():
    return {n: piece for piece, n in json.loads(LIBRARY.read_text())["model"]["vocab"].items()}


def spelled(prefix="out/web", *, trained=True):
    dataset = TokenDataset(prefix)
    rows = (ids[dataset.mask(n)] if trained else ids for n, ids in enumerate(dataset))
    texts = [bytes(BYTE_CHARS.index(c) for n in row for c in pieces()[n]).decode() for row in rows]
    return [text.replace("<|im_end|>", "|").replace("<|endoftext|>", "$") for text in texts]


def answer(content="A", **more):
    return {"messages": [say("user", "?"), say("assistant", content, **more)]}


def calling(arguments, name="f", content=""):
    return answer(content, tool_calls=[{"function": {"name": name, "arguments": arguments}}])


def turns(*contents):
    return [say(("user", "assistant")[n % 2], each) for n, each in enumerate(contents)]


def test_messages_as_they_come(here):
    shared = [
        {"from": "human", "value": "?"},
        {"from": "function_call", "value": '{"name": "f", "arguments": {"x": 1}}'},
    ]
    records = {
        'f{"x": 1}|': [calling('{"x":1}'), calling({"x": 1}, content=None), {"messages": shared}],
        'f{"x": null}|': [calling({"x": None})],
        "[why]A|": [answer(thinking="why"), answer(reasoning="why", tool_calls=None)],
        "4|": [
            {"messages": [*answer("5", **flag)["messages"], *turns("No", "4")]}
            for flag in ({"weight": 0}, {"train": False})
        ],
    }
    run([each for some in records.values() for each in some])
    assert spelled() == [text for text, some in records.items() for _ in some]
    for bad, field in (answer(weight=0.5), "weight"), (calling("{"), "arguments"):
        with refusal("a.jsonl:1", field):
            run([bad])


def test_a_template_that_wants_text_gets_text(here):
    source = template(
        BODY.replace("call.function.arguments | tojson", "'' + call.function.arguments")
    )
    run([calling('{"x":1}'), calling({"x": "é"})], source)
    assert spelled() == ['f{"x":1}|', 'f{"x": "é"}|']


def test_a_table_adds_no_nulls_and_hides_none(here):
    parquet.write_table(pa.Table.from_pylist([calling({"x": 1}), calling({"y": 2})]), "a.parquet")
    run("a.parquet")
    assert spelled() == ['f{"x": 1}|', 'f{"y": 2}|']
    messages = pa.array(map(json.dumps, calling({"x": None})["messages"])).cast(pa.json_())
    parquet.write_table(pa.table({"messages": pa.ListArray.from_arrays([0, 2], messages)}), "b.pq")
    run("b.pq")
    assert spelled() == ['f{"x": null}|']


def test_the_fields_beside_the_messages(here):
    loud, system = {"chat_template_kwargs": {"brief": False}}, {"system": "In French."}
    run([answer(), answer() | loud, answer() | system], chat_arg="brief=true")
    assert ["Be brief." in text for text in spelled(trained=False)] == [True, False, True]
    assert "system\nIn French.|" in spelled(trained=False)[2]
    assert "equal" in tool("verify", "out/web", "--source", cwd=".").stdout
    for given, words in ("breif=true", "no such name"), ("brief=yes", "NAME=JSON"):
        with refusal(words):
            run([answer()], chat_arg=given)


def test_a_model_may_have_a_second_template_for_tools(here):
    write("m/chat_template.jinja", template("{{ m.content }}", ""))
    write("m/additional_chat_templates/tool_use.jinja", template())
    shutil.copy(LIBRARY, "m")
    run([calling({"x": 1}) | {"tools": [{"name": "f"}]}], tokenizer="m", chat_template=None)
    assert spelled() == ['f{"x": 1}|']


def test_no_turn_is_trained_on_without_its_call_or_its_tool(here):
    record = calling({"x": 1}) | {"tools": [{"name": "f"}]}
    for source, field in (
        (template("{{ m.content }}"), '"tool_calls"'),
        (template(top=""), '"tools"'),
    ):
        with refusal("a.jsonl:1", field):
            run([record], source)
    record["messages"] += turns("And?", "B")
    run([record], template("{{ m.content }}"), train_on="last")
    assert spelled() == ["B|"]


def test_a_turn_that_lost_its_reasoning_is_context_or_is_counted(here):
    inline = turns("?", "<think>\nfirst\n</think>\n\nA", "?", "<think>\nlast\n</think>\n\nB")
    fields = [*answer(reasoning="first")["messages"], *answer("B", reasoning="last")["messages"]]
    records = [{"messages": each} for each in (inline, fields)]
    done = run(records, (TEMPLATES / "qwen3.jinja").read_text())
    assert spelled() == ["<think>\nlast\n</think>\n\nB|"] * 2 and not done.findings
    done = run(records, template("{{ m.content }}"))
    assert spelled()[1] == "A|B|" and done.findings == {"lost_reasoning": 1}


def test_generation_marks_decide_where_a_template_has_them(here):
    marked = "{% if m.role == 'user' %}{{ m.content }}{% else %}>{% generation %}{{ m.content }}"
    source = template(marked + "{% endgeneration %}{% endif %}")
    run([{"messages": turns("?", "A", "?", "B")}], source)
    assert spelled() == ["AB"]
    run("a.jsonl", source, train_on="last")
    assert spelled() == ["B"]


def to_messages(record):
    return {"messages": turns(record["q"], record["a"]), "title": record["q"]}


def test_a_function_may_return_a_record(here):
    run([{"q": "Who?", "a": "Me"}], map=to_messages)
    assert spelled() == ["Me|"]
    plain = {"chat": None, "chat_template": None, "map": to_messages, "no_eod": True}
    for options in {"key": "title"}, {"template": "{title}"}:
        run("a.jsonl", **plain, **options)
        assert spelled() == ["Who?"]


def test_a_prompt_and_a_completion_may_be_messages(here):
    shutil.copy(LIBRARY, write("m/chat_template.jinja", template()).parent)
    record = {"p": turns("1", "A", "2"), "c": [say("assistant", "B")]}
    run([record], chat=None, chat_template=None, tokenizer="m", prompt="p", completion="c")
    assert spelled() == ["B|"]
    assert "equal" in tool("verify", "out/web", "--source", cwd=".").stdout


PAIR = {"chat": None, "chosen": "good", "rejected": "bad"}
AS_TEXT = PAIR | {"chat_template": None, "eod_token": "<|endoftext|>"}
YES, NO = ([say("assistant", each)] for each in ("Yes", "No"))
ASKED = turns("1", "A", "2")


@pytest.mark.parametrize(
    ("record", "options", "wanted"),
    [
        ({"good": ASKED + YES, "bad": ASKED + NO}, PAIR, ["Yes|", "No|"]),
        ({"q": ASKED, "good": YES, "bad": NO}, PAIR | {"prompt": "q"}, ["Yes|", "No|"]),
        (
            {"q": "2", "good": ASKED + YES, "bad": ASKED + NO},
            PAIR | {"prompt": "q"},
            ["Yes|", "No|"],
        ),
        ({"good": "It is blue", "bad": "It is black"}, AS_TEXT, [" blue$", " black$"]),
        ({"good": "It is so", "bad": "It is"}, AS_TEXT, [" so$", "$"]),
        ({"q": "a no", "good": "te", "bad": " b"}, AS_TEXT | {"prompt": "q"}, [" note$", " no b$"]),
    ],
)
def test_only_what_follows_the_shared_prompt_is_trained_on(here, record, options, wanted):
    run([record], **options)
    assert spelled("out/web_chosen") + spelled("out/web_rejected") == wanted


@pytest.mark.parametrize(
    ("record", "options", "words"),
    [
        ({"q": "Q", "good": None, "bad": " b"}, AS_TEXT | {"prompt": "q"}, "empty"),
        ({"good": turns("1", "A"), "bad": turns("2", "B")}, PAIR, "differ before"),
        ({"good": turns("1", "A"), "bad": [say("user", "1"), say("gpt", "A")]}, PAIR, "the same"),
        ({"q": "3", "good": ASKED + YES, "bad": ASKED + NO}, PAIR | {"prompt": "q"}, "of its own"),
        (answer({"a": None}), {}, "is not text"),
        (answer() | {"tools": "f: does things"}, {}, '"tools" is not a list'),
        ({"messages": [say("developer", "Hm"), *turns("?", "A")]}, {}, 'role "developer"'),
    ],
)
def test_a_record_that_would_be_trained_on_wrongly_is_bad(here, record, options, words):
    with refusal("a.jsonl:1", words):
        run([record], (TEMPLATES / "qwen2_5.jinja").read_text(), **options)


def test_answers_that_look_like_something_else(here):
    write("a.csv", 'q,a\n1-1,0\nTrips?,"[{""from"": ""Rome""}]"\n')
    run("a.csv", chat=None, prompt="q", completion="a")
    assert spelled() == ["0|", '[{"from": "Rome"}]|']


def test_chat_given_twice_points_to_pairs(here):
    flags = "-o", "x", "--tokenizer", LIBRARY, "--chat", "good", "--chat", "bad"
    one_error(tool("encode", "a.jsonl", *flags, code=2), "--chosen")


def test_pairs_stay_aligned_through_everything(ranks):
    def pair(n):
        bad = None if n % 17 == 0 else turns("?", f"bad {n % 150}" + " long" * 99 * (n % 13 == 0))
        return {"n": n, "good": turns("?", f"good {n % 150}"), "bad": bad}

    options = PAIR | {"where": "n % 5 > 0", "dedup": True, "holdout": 0.2, "shuffle": True}
    options |= {"max_length": 50, "on_error": "skip", "shard_input": "4K", "overwrite": False}
    for name, numbers in ("a", range(100)), ("b", range(100, 300)):
        path = str(write(f"{name}.jsonl", list(map(pair, numbers))))
        done = run(path, job=ranks, append=True, **options)
    assert {"where", "duplicate", "other_key"} <= done.skipped.keys()
    for side in "", "_valid":
        good, bad = (spelled(f"out/web_{each}{side}") for each in ("chosen", "rejected"))
        assert [text.replace("good", "bad") for text in good] == bad and len(set(bad)) > 10
    assert "equal" in tool("verify", "out/web_rejected", "--source", cwd=".").stdout
    how = {"packing": "pad", "seq_len": 50, "seed": 3, "tensors": "numpy", "epochs": 1}
    loaders = [Loader({"pairs": f"out/web_{each}"}, **how) for each in ("chosen", "rejected")]
    rows = len(TokenDataset("out/web_chosen"))
    good, bad = ([each.locate(n).spans[0].document for n in range(rows)] for each in loaders)
    assert good == bad != sorted(bad)


def test_rendering_is_linear_in_the_turns(here, monkeypatch):
    rendered, real = [], ChatTemplate.render

    def counted(self, messages, *args, **options):
        rendered.append(len(messages))
        return real(self, messages, *args, **options)

    monkeypatch.setattr(ChatTemplate, "render", counted)
    run([{"messages": turns(*["é?", "A"] * 1000)}])
    assert spelled() == ["A|" * 1000] and sum(rendered) < 4 * 2000


@pytest.mark.parametrize(
    ("top", "words"),
    [
        (
            "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
            "runs for",
        ),
        ("{% if messages[0].content == '?' %}{{ '?'.center(10**10) }}{% endif %}", "memory"),
        ("{{ 'a' * 10**7 }}", "over a megabyte"),
    ],
)
def test_a_template_cannot_run_away(here, monkeypatch, top, words):
    monkeypatch.setattr(limits, "SECONDS", 0.5)
    with refusal("t.jinja: this chat template", words):
        run([answer()], template(top=top), on_error="skip")


@pytest.mark.slow
def test_trl_trains_on_the_export_and_has_the_same_pairs(here):
    shutil.copy(LIBRARY, write("m/chat_template.jinja", template()).parent)
    env = {"PYTHONPATH": f"{MAKERS}{os.pathsep}{ROOT}", "HF_HOME": str(here), "HF_HUB_OFFLINE": "1"}
    sh(sys.executable, "-m", "tests.recipe.in_trl", env=env, cwd=".")
