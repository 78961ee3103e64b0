"""Ids from each tokenizer's maker: transformers, mistral-common, llama-models and qwen-agent.

They need other versions of our dependencies, so they have a folder and a process of their own.
"""

import json
import os
import subprocess
import sys
import types
from pathlib import Path

FOLDER = Path(__file__).parent.parent / ".venv" / "makers"


def ask(jobs, timeout=120):
    """For each (maker, path, texts): `text` and `parse` ids, `specials`, and `size`."""
    done = subprocess.run(
        [sys.executable, "-S", "-P", __file__],  # without our site-packages: torch is slow to load
        input=json.dumps(jobs, default=str),
        env=os.environ | {"PYTHONPATH": str(FOLDER)},
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def auto(path):
    from transformers import AutoTokenizer

    library = AutoTokenizer.from_pretrained(path)

    def encode(text, parse):
        return library.encode(text, add_special_tokens=False, split_special_tokens=not parse)

    specials = {each.content: n for n, each in library.added_tokens_decoder.items() if each.special}
    return encode, specials, len(library)


def mistral(path):
    """It never parses special tokens."""
    from mistral_common.tokens.tokenizers.sentencepiece import SentencePieceTokenizer
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    library = Tekkenizer.from_file(path) if path.endswith(".json") else SentencePieceTokenizer(path)
    specials = {library.id_to_piece(n): n for n in {library.unk_id, *library.special_ids}}
    return lambda text, _: library.encode(text, False, False), specials, library.n_words


def llama4(path):
    from llama_models.llama4.tokenizer import Tokenizer

    library = Tokenizer(Path(path))

    def encode(text, parse):
        return library.encode(text, bos=False, eos=False, allowed_special="all" if parse else None)

    return encode, library.special_tokens, library.n_words


def qwen(path):
    package = sys.modules["qwen_agent"] = types.ModuleType("qwen_agent")
    package.__path__ = [str(FOLDER / "qwen_agent")]  # its own __init__ loads every agent
    from qwen_agent.utils.tokenization_qwen import QWenTokenizer

    library = QWenTokenizer(path)

    def encode(text, parse):
        return library.convert_tokens_to_ids(library.tokenize(text, "all" if parse else set()))

    return encode, library.special_tokens, library.vocab_size


def answer(maker, path, texts):
    encode, specials, size = globals()[maker](path)
    ids = {mode: [encode(text, mode == "parse") for text in texts] for mode in ("text", "parse")}
    return {**ids, "specials": specials, "size": size}


if __name__ == "__main__":
    print(json.dumps([answer(*job) for job in json.load(sys.stdin)]))
