"""Byte-level BPE on fastokens, for patterns that the kernel lacks."""

import glob
import os
from collections.abc import Sequence

import numpy as np

from dist_prep.encoders.base import Engine, Tokens, Unsupported


def on_fastokens(tokenizer_json: bytes, parse_specials: bool) -> tuple[str, Engine]:
    try:
        import fastokens

        tokenizer = fastokens.Tokenizer.from_json_str(tokenizer_json.decode())
    except Exception as error:
        raise Unsupported(f"fastokens cannot load this tokenizer: {str(error)[:120]}") from None

    def encode(texts: Sequence[str]) -> Tokens:
        ids, bounds = tokenizer.encode_batch_flat(
            list(texts), split_special_tokens=not parse_specials
        )
        return np.frombuffer(ids, "<u4"), np.diff(np.frombuffer(bounds, "<i8"))

    # Its folder names its version, and importlib.metadata would slow the start.
    found = glob.glob(glob.escape(os.path.dirname(fastokens.__file__)) + "-*.dist-info")
    versions = (name.rpartition("fastokens-")[2].removesuffix(".dist-info") for name in found)
    return " ".join(["fastokens", *versions]), encode
