"""Each tokenizer on its own library, set up without any of our code."""

import base64
import json
from functools import cache
from pathlib import Path

import tiktoken
import tokenizers

from tests.helpers import MISTRAL, TOKENIZERS, processor

LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PATHS = {
    "gpt2": TOKENIZERS / "gpt2" / "tokenizer.json",
    "smollm2": TOKENIZERS / "smollm2" / "tokenizer.json",
    "bert": TOKENIZERS / "bert" / "tokenizer.json",
    "llama3": TOKENIZERS / "llama3" / "tokenizer.model",
    "xlmr": TOKENIZERS / "xlmr" / "tokenizer.model",
    "t5-json": TOKENIZERS / "t5-json" / "tokenizer.json",
    "mistral": MISTRAL,
    "t5": TOKENIZERS / "t5" / "spiece.model",
}
# Those that `makers.ask` answers for.
MAKERS = {
    "tekken": ("mistral", TOKENIZERS / "tekken" / "tekken.json"),
    "mistral3": ("mistral", TOKENIZERS / "mistral3" / "tokenizer.model.v3"),
    "llama4": ("llama4", TOKENIZERS / "llama4" / "tokenizer.model"),
    "qwen": ("qwen", TOKENIZERS / "qwen" / "qwen.tiktoken"),
}


def _without_special_pieces(path):
    """A Unigram model would match `</s>` as a piece even in plain text. No word has a space."""
    spec = json.loads(Path(path).read_bytes())
    specials = {token["content"] for token in spec["added_tokens"] if token["special"]}
    spec["added_tokens"] = [token for token in spec["added_tokens"] if not token["special"]]
    for row in spec["model"]["vocab"]:
        row[0] += " " * (row[0] in specials)
    return tokenizers.Tokenizer.from_str(json.dumps(spec))


@cache
def hugging_face(path, parse=False, template=False):
    tokenizer, options = tokenizers.Tokenizer.from_file(str(path)), {"add_special_tokens": template}
    if not parse and isinstance(tokenizer.model, tokenizers.models.Unigram):
        tokenizer = _without_special_pieces(path)
    if hasattr(tokenizer, "compile"):
        tokenizer, options["encode_special_tokens"] = tokenizer.compile(), not parse
    else:
        tokenizer.encode_special_tokens = not parse
    return lambda text: tokenizer.encode(text, **options).ids


@cache
def llama3():
    lines = (line.split() for line in PATHS["llama3"].read_bytes().splitlines())
    ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
    specials = {"<|begin_of_text|>": 128000, "<|end_of_text|>": 128001, "<|eot_id|>": 128009}
    return tiktoken.Encoding(
        "", pat_str=LLAMA3_PATTERN, mergeable_ranks=ranks, special_tokens=specials
    )


def sentencepiece(path, parse):
    library = processor(path)

    def encode(text):
        for special in ("<s>", "</s>", "<unk>", "<pad>") if parse else ():
            before, found, after = text.partition(special)
            if found and library.id_to_piece(library.piece_to_id(found)) == found:
                return [*encode(before), library.piece_to_id(found), *encode(after)]
        return library.encode(text)

    return encode


def reference(name, parse=False):
    if name == "llama3":
        allowed = "all" if parse else set()
        return lambda text: llama3().encode(text, allowed_special=allowed, disallowed_special=())
    path = PATHS[name]
    return hugging_face(path, parse) if path.suffix == ".json" else sentencepiece(path, parse)


def added_token(number, text, special, normalized=False):
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": normalized}
    return {"id": number, "content": text, "special": special, **flags}


@cache
def mistral_model():
    """Mistral's vocabulary and merges, in the form that Llama 2's tokenizer.json has."""
    pieces = processor().id_to_piece(list(range(32000)))
    vocab = {piece: number for number, piece in enumerate(pieces)}
    splits = ((piece[:at], piece[at:]) for piece in pieces[259:] for at in range(1, len(piece)))
    merges = [f"{left} {right}" for left, right in splits if left in vocab and right in vocab]
    options = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
    return {"type": "BPE", "vocab": vocab, "merges": merges, **options}


def write_llama2_json(path, style):
    replace = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    legacy = {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, replace]}
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
    normalizer = {"legacy": legacy, "gemma": replace}.get(style)
    added = [added_token(n, text, True) for n, text in enumerate(["<unk>", "<s>", "</s>"])]
    added += [
        added_token(32000, "\n\n", False),
        added_token(32001, "[X]", False, style == "legacy"),
    ]
    spec = {
        "version": "1.0",
        "added_tokens": added,
        "normalizer": normalizer,
        "model": mistral_model(),
    }
    spec |= {"pre_tokenizer": None if normalizer else metaspace, "decoder": None}
    path.write_text(json.dumps(spec | {"post_processor": None}))
    return path
