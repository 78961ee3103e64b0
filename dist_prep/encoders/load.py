"""Reading a tokenizer's files, and opening them with the library that they belong to."""

import os

from dist_prep.encoders.base import Tokenizer, TokenizerFiles
from dist_prep.errors import InputError


def read_tokenizer(source: str) -> TokenizerFiles:
    with open(source, "rb") as file:
        return TokenizerFiles(os.path.abspath(source), "sentencepiece", file.read())


def open_tokenizer(files: TokenizerFiles, parse_specials: bool) -> Tokenizer:
    from dist_prep.encoders.spm import SentencePiece

    try:
        return SentencePiece(files, parse_specials)
    except Exception as error:
        raise InputError(f"{files.source}: not a tokenizer that loads: {error}.") from None
