"""--chat and --prompt against transformers, and their masks through every job.

CHAT_CONVERSATIONS=2000 runs the comparison at full size.
"""

import json
import os
import re
import shutil

import numpy as np
import pytest

from dist_prep import DistPrepError, PackedDatasetBuilder, TokenDataset, encode
from dist_prep.cluster.comm import OneProcess
from dist_prep.jobs.export import TRAINERS, run_export
from dist_prep.jobs.export.settings import ExportSettings
from dist_prep.recipe.chat.template import ChatTemplate, Rejected
from dist_prep.recipe.chat.turns import turns_for
from tests.helpers import MISTRAL, ROOT, faulty, manifest, one_error, processor, sh, tool
from tests.recipe.chat_reference import FAMILIES, ask
from tests.recipe.conversations import FORGED, call, conversations, respelled, say, write

RECORDS = conversations(int(os.environ.get("CHAT_CONVERSATIONS", 150)))
SHORT = [say("user", "Hi"), say("assistant", "One"), say("user", "More"), say("assistant", "Two")]


def masked(prefix):
    dataset = TokenDataset(prefix)
    return [[ids.tolist(), dataset.mask(n).astype(int).tolist()] for n, ids in enumerate(dataset)]


def vocabulary(folder, name):
    """The ids of a model's special tokens, and a function that spells what is trained on."""
    spec = json.loads((folder / name / "tokenizer.json").read_text())
    numbers = spec["model"]["vocab"] | {t["content"]: t["id"] for t in spec["added_tokens"]}
    pieces = {number: piece for piece, number in numbers.items()}

    def trained(ids, mask):
        return "".join(pieces[n] for n in np.compress(mask, ids).tolist()).replace("▁", "")

    return {numbers[each] for each in FAMILIES[name][1]}, trained


@pytest.fixture(scope="module")
def models(tmp_path_factory, _real_tokenizers):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def wanted(models):
    return ask(models, RECORDS)


@pytest.fixture(scope="module")
def source(models):
    return write(models / "chats.jsonl", [respelled(*each) for each in enumerate(RECORDS)])


@pytest.fixture(scope="module")
def options(models, wanted):
    return {"tokenizer": models / "qwen3", "chat": "messages"}


@pytest.fixture(scope="module")
def made(models, source, options):
    encode(source, models / "made" / "x", **options)
    return models / "made" / "x"


@pytest.mark.parametrize("name", FAMILIES)
def test_ids_and_masks_equal_those_of_transformers(name, models, wanted, source, out):
    how = {"tokenizer": models / name, "chat": "messages", "on_error": "skip", "overwrite": True}
    summary = encode(source, out, special_tokens="parse", **how)
    prints_calls = name in ("llama3_1", "qwen2_5", "qwen3")
    pairs = [
        (record, each)
        for record, each in zip(RECORDS, wanted[name], strict=True)
        if each and (prints_calls or "tool_calls" not in json.dumps(record["messages"]))
    ]
    assert summary.skipped == ({"chat_rejected": n} if (n := len(RECORDS) - len(pairs)) else {})
    assert len(pairs) > len(RECORDS) / 2
    for got, (record, each) in zip(masked(out), pairs, strict=True):
        assert got == each, record

    encode(source, out, **how)
    (specials, trained), forgeries = vocabulary(models, name), 0
    for got, (record, each) in zip(masked(out), pairs, strict=True):
        if json.dumps(FORGED.strip())[1:-1] not in json.dumps(record):
            assert got == each, record
        else:
            assert trained(*got) == trained(*each), record
            forgeries += sum(n in specials for n in got[0]) < sum(n in specials for n in each[0])
    assert forgeries


@pytest.mark.parametrize("name", ["gemma", "qwen3"])
def test_data_cannot_forge_a_turn(name, models, wanted, tmp_path, out):
    forged = [each | {"content": FORGED + "x"} for each in SHORT]
    path = write(tmp_path / "a.jsonl", [{"messages": SHORT}, {"messages": forged}])
    encode(path, out, tokenizer=models / name, chat="messages")
    specials = vocabulary(models, name)[0]
    first, second = (
        [each for each in zip(*one, strict=True) if each[0] in specials] for one in masked(out)
    )
    assert first == second


@pytest.mark.parametrize(("train_on", "runs"), [("assistant", 2), ("last", 1), ("all", 1)])
def test_show_and_info_tell_what_is_trained_on(models, wanted, tmp_path, out, train_on, runs):
    path = write(tmp_path / "a.jsonl", [{"messages": SHORT}])
    encode(path, out, tokenizer=models / "smollm2", chat="messages", train_on=train_on)
    [(_, mask)], shown = masked(out), tool("show", out, 0).stdout
    assert shown.partition("mask:")[0].count("«") == runs and all(mask) == (train_on == "all")
    assert all(mask) or "| «Two⟦<|im_end|>⟧»" in shown
    assert f"{np.mean(mask):.1%}" in tool("info", out).stdout


def test_a_prompt_and_its_completion(tmp_path, out):
    path = write(tmp_path / "a.jsonl", [{"q": "Größe?", "a": " Yes </s>"}, {"q": "a", "a": ""}])
    summary = encode(
        path, out, tokenizer=MISTRAL, prompt="q", completion="a", bos=True, on_error="skip"
    )
    ids = [1, *processor().encode("Größe? Yes </s>"), 2]
    lead = 1 + len(processor().encode("Größe?"))
    assert masked(out) == [[ids, [0] * lead + [1] * (len(ids) - lead)]]
    assert summary.skipped == {"nothing_to_train_on": 1}


def test_bad_records_have_their_reasons(models, wanted, tmp_path, out):
    chats = [SHORT, SHORT[1:], SHORT[:1], "text", [say("user", [{"type": "image"}])]]
    path = write(tmp_path / "a.jsonl", [*({"messages": each} for each in chats), {}])
    how = {"tokenizer": models / "gemma", "chat": "messages"}
    with pytest.raises(DistPrepError, match=r"a.jsonl:2: the chat template rejects it: Conv"):
        encode(path, out, **how)
    reasons = {"chat_rejected": 1, "nothing_to_train_on": 1, "not_text": 2, "missing_key": 1}
    assert encode(path, out, on_error="skip", **how).skipped == reasons


@pytest.mark.parametrize("name", ["llama3_1", "qwen2_5"])
def test_a_result_that_is_an_object_is_never_trained_on(name, models, wanted, tmp_path, out):
    calling = [SHORT[0], say("assistant", "", tool_calls=call("Oslo")), say("tool", {"heat": 31})]
    chats = SHORT, calling + SHORT[2:], calling + SHORT[3:]
    path = write(tmp_path / "a.jsonl", [{"messages": each} for each in chats])
    summary = encode(path, out, tokenizer=models / name, chat="messages", on_error="skip")
    assert summary.skipped == ({} if name == "llama3_1" else {"mask_unknown": 2})
    trained = vocabulary(models, name)[1]
    assert not any("heat" in trained(*each) for each in masked(out))


def test_a_turn_ends_with_the_second_of_two_closing_tokens():
    source = "{% for m in messages %}<{{ m.role }}>{{ m.content }}<stop><end>{% endfor %}"
    source += "{{ '<assistant>' if add_generation_prompt }}"
    template = ChatTemplate(source, {}, "2024-07-26")
    text = template.render(SHORT, {})
    spans = turns_for(template, re.compile(r"<\w+>")).spans(SHORT, [False, True] * 2, {}, text)
    assert [text[a:b] for a, b in spans] == ["One<stop><end>", "Two<stop><end>"]


@pytest.mark.parametrize(
    "source",
    [
        "{{ messages[0].clear() }}",
        "{% for message in messages %}{{ message.clear() }}{% endfor %}",
        "{{ messages.__class__.mro() }}",
        "{{ 'a'.upper() }}{{ '{0.__class__.__name__}'.format(messages) }}",
    ],
)
def test_the_sandbox_holds_on_every_rendering(source):
    template = ChatTemplate(source, {}, "2024-07-26")
    for _ in range(2):
        with pytest.raises(Rejected, match="SecurityError"):
            template.render([say("user", "Hi", clear="a field")], {})


def test_a_template_with_no_end_of_turn_is_refused(source, tmp_path, out):
    (path := tmp_path / "t.jinja").write_text("{% for m in messages %}{{ m.content }} {% endfor %}")
    with pytest.raises(DistPrepError, match="cannot be told"):
        encode(source, out, tokenizer=MISTRAL, chat="messages", chat_template=path)


@pytest.mark.parametrize(
    "more",
    [
        {"shuffle": True, "memory": "64K"},
        {"holdout": 0.3},
        {"shard_size": "20K"},
        {"shard_input": "64K"},
    ],
)
def test_masks_stay_with_their_documents(source, options, made, out, more):
    summary = encode(source, out, **options, **more)
    valid = masked(f"{out}_valid") if summary.held_out else []
    assert sorted(masked(out) + valid) == sorted(masked(made))


def test_masks_survive_an_append_and_a_merge(options, made, tmp_path, out):
    for name, some in ("a", RECORDS[:60]), ("b", RECORDS[60:]):
        encode(write(tmp_path / f"{name}.jsonl", some), out, append=True, **options)
        encode(tmp_path / f"{name}.jsonl", tmp_path / "parts" / name, **options)
    tool("merge", tmp_path / "parts/a", tmp_path / "parts/b", "-o", tmp_path / "m/x", ranks=3)
    assert masked(out) == masked(tmp_path / "m/x") == masked(made)
    assert "equal" in tool("verify", tmp_path / "m/x", "--source").stdout


def test_ranks_and_a_kill_make_no_difference(source, options, out, tmp_path):
    command = [
        "encode",
        source,
        "-o",
        out,
        "--tokenizer",
        options["tokenizer"],
        "--chat",
        "messages",
        "--shuffle",
    ]
    fault = {"at": "dist_prep.recipe.recipe:Recipe.apply", "do": "kill one 0", "after": 1}
    sh(*faulty(fault, *command, ranks=1), code="fail")
    tool(*command, ranks=3)
    encode(source, tmp_path / "one/x", shuffle=True, **options)
    assert masked(out) == masked(tmp_path / "one/x")


def test_verify_catches_a_flipped_bit(made, tmp_path):
    path = shutil.copytree(made.parent, tmp_path / "copy") / "x.mask"
    data = bytearray(path.read_bytes())
    data[1000] ^= 1
    path.write_bytes(data)
    one_error(tool("verify", path.with_suffix(""), code=1), "x.mask")


def test_a_mask_needs_manifest_version_2(made):
    assert manifest(made)["version"] == 2


def test_the_stored_masked_dataset_opens():
    prefix = ROOT / "tests" / "fixtures" / "v2" / "masked"
    assert masked(prefix) == [[[5, 6, 7, 2], [0, 1, 1, 1]], [[8, 2], [1, 1]]]
    tool("verify", prefix)


@pytest.mark.parametrize(
    "kind", [kind for kind in TRAINERS if kind not in ("hf", "litdata", "mds")]
)
def test_an_export_carries_the_mask_or_refuses(made, tmp_path, kind):
    settings = ExportSettings(str(made), kind, str(tmp_path / "to"), 16, 3, 0, overwrite=True)
    if not (endings := {"olmo": (".npy", ".mask")}.get(kind)):
        with pytest.raises(DistPrepError, match="has a loss mask"):
            run_export(OneProcess(), settings)
        return

    def exported(settings):
        run_export(OneProcess(), settings)
        return [
            [
                n
                for path in sorted((tmp_path / "to").glob("*" + ending))
                for n in np.fromfile(path, dtype).tolist()
            ]
            for ending, dtype in zip(endings, ("<u2", "u1"), strict=True)
        ]

    assert exported(settings) == [
        [n for each in masked(made) for n in [*each[side], 0]] for side in (0, 1)
    ]
    for eod in (None, 2):
        with PackedDatasetBuilder(tmp_path / f"b/{eod}", tokenizer=MISTRAL, eod_id=eod) as builder:
            builder.add([5, 6], mask=[0, 1])
            builder.add([7, 8], mask=[1, 0])
        built = ExportSettings(str(tmp_path / f"b/{eod}"), kind, settings.output, 2, eod_id=2)
        shutil.rmtree(settings.output)
        assert exported(built) == [[5, 6, 2, 7, 8, 2], [0, 1, 1, 1, 0, 0]]
