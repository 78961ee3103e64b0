"""Ids and masks from transformers, for trl's copies of published templates with marks added.

Only SmolLM2 and Mistral have their own tokenizers here. The others get the one of these two that
has their algorithm, with their special tokens added. This runs in the makers' process.
"""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent
MAKERS = ROOT / ".venv" / "makers"
TEMPLATES = MAKERS / "trl" / "chat_templates"
ON, OFF = "{% generation %}", "{% endgeneration %}"
CHATML = ["<|endoftext|>", "<|im_end|>", "<|im_start|>"]
LLAMA = ["<|begin_of_text|>", "<|eot_id|>", "<|start_header_id|>", "<|end_header_id|>"]
GEMMA = ["<bos>", "<eos>", "<start_of_turn>", "<end_of_turn>"]
FAMILIES = {  # the tokenizer; then BOS, EOS and the other special tokens
    "smollm2": ("smollm2", CHATML),
    "llama3": ("smollm2", LLAMA),
    "llama3_1": ("smollm2", [*LLAMA, "<|eom_id|>", "<|python_tag|>"]),
    "mistral": ("mistral", ["<s>", "</s>"]),
    "gemma": ("mistral", GEMMA),
    "qwen2_5": ("smollm2", CHATML),
    "qwen3": ("smollm2", CHATML),
}


def turn(body):
    """Jinja that prints an expression, marked if the message is the assistant's."""
    shown = "{{ " + body + " }}"
    return f"{{% if message.role == 'assistant' %}}{ON}{shown}{OFF}{{% else %}}{shown}{{% endif %}}"


def marked(name):
    """The stock template, with marks from each assistant's header to its end-of-turn token."""
    eot = turn("message.content | trim + '<|eot_id|>'")
    head = "{{- '<|start_header_id|>assistant<|end_header_id|>\\n\\n' -}}"
    start, end = "{{- '<|im_start|>assistant\\n' }}" + ON, "{{- '<|im_end|>' }}" + OFF
    after = '\n    {%- elif message.role == "tool" %}'
    closing = ("{{- '<|im_end|>\\n' }}" + after, end + "{{ '\\n' }}" + after)
    changes = {
        "smollm2": [
            (
                " + message['content'] + '<|im_end|>' + ",
                "}}" + turn("message.content + '<|im_end|>'") + "{{",
            )
        ],
        "llama3": [
            ("+ message['content'] | trim + '<|eot_id|>'", ""),
            ("{{ content }}", "{{ content }}" + eot),
        ],
        "llama3_1": [
            ("+ message['content'] | trim + '<|eot_id|>' }}", "}}" + eot),
            (head, ""),
            (
                "{%- set tool_call = message.tool_calls[0].function %}",
                "{%- set tool_call = message.tool_calls[0].function %}" + head + ON,
            ),
            ('{%- elif message.role == "tool"', OFF + '{%- elif message.role == "tool"'),
        ],
        "mistral": [
            (
                "{{- ' ' + message['content'] + eos_token}}",
                ON + "{{- ' ' + message['content'] + eos_token}}" + OFF,
            )
        ],
        "gemma": [
            (
                " + message['content'] | trim + '<end_of_turn>",
                "}}" + turn("message.content | trim + '<end_of_turn>'") + "{{ '",
            )
        ],
        "qwen2_5": [
            (
                " + message.content + '<|im_end|>' + ",
                "}}" + turn("message.content + '<|im_end|>'") + "{{",
            ),
            ("{{- '<|im_start|>' + message.role }}", start + "{% filter replace('\\n', '', 1) %}"),
            (closing[0], "{%- endfilter %}" + closing[1]),
        ],
        "qwen3": [
            ("'<|im_start|>' + message.role + '\\n<think>", "'<think>"),
            ("'<|im_start|>' + message.role + '\\n' + content }}", "content }}"),
            ("{%- if loop.index0 > ns.last", start + "{%- if loop.index0 > ns.last"),
            closing,
        ],
    }
    source = (TEMPLATES / f"{name}.jinja").read_text()
    for old, new in changes[name]:
        assert old in source, (name, old)
        source = source.replace(old, new)
    return source


def answer(folder, name, conversations):
    """Saves the model's folder. Gives (ids, mask) for each, or None where the template raises."""
    from jinja2 import TemplateError
    from tokenizers import normalizers
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    (base, (bos, eos, *others)), path = FAMILIES[name], ROOT / ".cache" / "tokenizers"
    path = f"{folder}/{name}.json" if base == "mistral" else path / base / "tokenizer.json"
    library = PreTrainedTokenizerFast(tokenizer_file=str(path))
    if name.startswith("qwen"):
        library.backend_tokenizer.normalizer = normalizers.NFC()
        library.add_tokens(["<think>", "</think>", "<tool_call>", "</tool_call>"])
    library.add_special_tokens({"bos_token": bos, "eos_token": eos, "extra_special_tokens": others})
    library.chat_template = (TEMPLATES / f"{name}.jinja").read_text()
    library.save_pretrained(f"{folder}/{name}")
    library, source, found = AutoTokenizer.from_pretrained(f"{folder}/{name}"), marked(name), []
    for each in conversations:
        given = {"conversation": each["messages"], "tools": each.get("tools"), "return_dict": True}
        try:
            ids = library.apply_chat_template(**given)["input_ids"]
        except (TemplateError, TypeError):
            found.append(None)
            continue
        copy = library.apply_chat_template(
            **given, chat_template=source, return_assistant_tokens_mask=True
        )
        assert copy["input_ids"] == ids, (name, each)
        found.append((ids, copy["assistant_masks"]))
    return found


def in_makers(script, folder, arguments, given):
    """Runs a script that reads JSON and prints JSON, on the makers' libraries alone."""
    (jinja := folder / "jinja").mkdir()  # of our packages only this: torch is slow to load
    for pattern in ("[jJ]inja2*", "[mM]arkup[sS]afe*"):
        for path in Path(sysconfig.get_path("purelib")).glob(pattern):
            (jinja / path.name).symlink_to(path)
    done = subprocess.run(
        [sys.executable, "-S", "-P", script, *arguments],
        input=json.dumps(given),
        env=os.environ | {"PYTHONPATH": f"{MAKERS}{os.pathsep}{jinja}"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def ask(folder, conversations, names=FAMILIES):
    from tests.references import write_llama2_json

    for name, style in ("mistral", "legacy"), ("gemma", "gemma"):
        write_llama2_json(folder / f"{name}.json", style)
    return in_makers(__file__, folder, [folder, *names], conversations)


if __name__ == "__main__":
    asked = json.load(sys.stdin)
    print(json.dumps({name: answer(sys.argv[1], name, asked) for name in sys.argv[2:]}))
