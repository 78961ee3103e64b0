"""Mistral's tekken.json: a rank file that carries its own pattern and special tokens."""

import base64
import re

import orjson

from dist_prep.encoders.presets import Rules

# Files up to version 7 do not list their special tokens. Mistral's library gives them these.
_UNLISTED = (
    "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] "
    "[/TOOL_RESULTS] [TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] "
    "[SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]"
)


def is_tekken(data: bytes) -> bool:
    return bool(re.search(rb'"default_num_special_tokens"\s*:', data))


def read_tekken(data: bytes) -> tuple[Rules, dict[bytes, int]]:
    """The special tokens take the first ids, and the ranks past the vocabulary's size go unused."""
    spec = orjson.loads(data)
    config, listed = spec["config"], spec.get("special_tokens")
    special_count, size = config["default_num_special_tokens"], config["default_vocab_size"]
    if listed is not None:
        specials = {each["token_str"]: each["rank"] for each in listed}
    elif re.fullmatch("v[1-7]", config["version"]):
        specials = {text: number for number, text in enumerate(_UNLISTED.split())}
    else:
        raise ValueError("it lists no special tokens")
    specials |= {f"<SPECIAL_{number}>": number for number in range(len(specials), special_count)}
    used = spec["vocab"][: size - special_count]
    ranks = {base64.b64decode(each["token_bytes"]): special_count + each["rank"] for each in used}
    if sorted([*specials.values(), *ranks.values()]) != list(range(size)):
        raise ValueError(f"its tokens do not fill the {size:,} ids that it declares")
    return Rules(config["pattern"], specials, bos=("<s>",), eos=("</s>",)), ranks
