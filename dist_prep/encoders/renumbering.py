"""Models whose ids are not those of their own SentencePiece file.

fairseq put its special tokens in front of the pieces, so XLM-R's ids are sentencepiece's plus one.
Other models add 103, or look each piece up in a vocabulary of their own.
"""

import os
import re
from collections.abc import Callable
from typing import Any

from dist_prep.encoders import spm_model
from dist_prep.errors import InputError

# How the names of their classes in transformers start, and also their `model_type`s.
_FAMILIES = (
    "barthez",
    "bartpho",
    "bigbirdpegasus",
    "camembert",
    "erniem",
    "fairseq",
    "layoutxlm",
    "m2m100",
    "marian",
    "mbart",
    "mluke",
    "nllb",
    "pegasus",
    "plbart",
    "seamlessm4t",
    "small100",
    "speech2text",
    "speechtotext",
    "xglm",
    "xlmprophetnet",
    "xlmroberta",
    "xmod",
)
_FAIRSEQ_NAME = "sentencepiece.bpe.model"


def _is_numbered_alike(data: bytes, tokenizer_json: dict[str, Any]) -> bool:
    vocab = tokenizer_json.get("model", {}).get("vocab", {})
    if isinstance(vocab, list):
        vocab = {piece: number for number, (piece, _) in enumerate(vocab)}
    pieces = enumerate(spm_model.read_model(data).pieces)
    return all(vocab.get(text, n) == n for n, (text, kind, _) in pieces if kind == spm_model.NORMAL)


def _why_renumbered(path: str, data: bytes, beside: Callable[[str], dict[str, Any]]) -> str | None:
    model = beside("config.json")
    kind = beside("tokenizer_config.json").get("tokenizer_class") or model.get("tokenizer_class")
    kind = kind or model.get("model_type")
    if re.sub("[-_]", "", str(kind)).lower().startswith(_FAMILIES):
        return (
            f"the files beside it say that it is of the kind {kind}, which numbers its pieces anew"
        )
    if os.path.basename(path) == _FAIRSEQ_NAME and not kind:
        return "its name is that of XLM-R's, mBART's and NLLB's files, whose pieces are renumbered"
    if not kind and not _is_numbered_alike(data, beside("tokenizer.json")):
        return "the tokenizer.json beside it gives its pieces other numbers"
    return None


def refuse_renumbered(path: str, data: bytes, beside: Callable[[str], dict[str, Any]]) -> None:
    """For a SentencePiece model. `beside` reads a JSON file of its folder, which may be missing."""
    if why := _why_renumbered(path, data, beside):
        raise InputError(
            f"{path}: would not give its model's ids: {why}. Name the model's hub id, or its "
            "folder with a tokenizer.json. For sentencepiece's own ids, copy this file to an empty "
            "folder as tokenizer.model."
        )
