"""What transformers renders with each of trl's templates. This runs in the makers' process."""

import json
import sys
from pathlib import Path


def variants(record):
    """As it is; with "" for null content; and then with the arguments of calls as text."""
    filled = [each | {"content": each["content"] or ""} for each in record["messages"]]
    as_text = json.loads(json.dumps(filled))
    for call in (call for each in as_text for call in each.get("tool_calls", ())):
        call["function"]["arguments"] = json.dumps(
            call["function"]["arguments"], ensure_ascii=False
        )
    return record["messages"], filled, as_text


def main(tokenizer, folder):
    from transformers import PreTrainedTokenizerFast
    from transformers.utils import chat_template_utils as utils

    library = PreTrainedTokenizerFast(tokenizer_file=tokenizer, bos_token="<s>", eos_token="</s>")
    records, found = json.load(sys.stdin), {}

    def text(source, messages, tools):
        try:
            return library.apply_chat_template(
                messages, tools, chat_template=source, tokenize=False
            )
        except Exception:
            return None

    def marked(source, messages, tools):
        if text(source, messages, tools) is None:
            return None
        cleaned = [{name: v for name, v in each.items() if v is not None} for each in messages]
        texts, spans = utils.render_jinja_template(
            [cleaned], tools, None, source, True, **library.special_tokens_map
        )
        return texts[0], spans[0]

    for path in sorted(Path(folder).glob("*.jinja")):
        if path.stem.endswith("_training"):
            continue
        source, twin = dated(path), path.with_stem(path.stem + "_training")
        twin = source if "endgeneration" in source else dated(twin) if twin.exists() else None
        found[path.stem] = [
            {
                "texts": [text(source, each, record.get("tools")) for each in variants(record)],
                "twin": twin and marked(twin, record["messages"], record.get("tools")),
            }
            for record in records
        ]
    print(json.dumps(found))


def dated(path):
    """We give templates a fixed day."""
    days = {"%d %b %Y": "26 Jul 2024", "%Y-%m-%d": "2024-07-26"}
    source = path.read_text()
    for form, day in days.items():
        for quote in "'\"":
            source = source.replace(f"strftime_now({quote}{form}{quote})", f"{quote}{day}{quote}")
    return source


if __name__ == "__main__":
    main(*sys.argv[1:])
