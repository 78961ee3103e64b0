"""From tokens back to the very texts that they were made from, where a tokenizer allows that."""

import unicodedata

import numpy as np

from dist_prep.arrays import Array
from dist_prep.columns.ragged import Speller, edges
from dist_prep.columns.texts import Texts
from dist_prep.encoders.base import TokenizerFiles
from dist_prep.encoders.load import open_tokenizer
from dist_prep.encoders.token_bytes import token_bytes
from dist_prep.errors import DistPrepError

# A tokenizer that gives these back, or their NFC, is taken to lose nothing of any text.
_PROBES = [
    "Hello, World!",
    "  two  spaces,\ta tab\r\n\nand a tail  ",
    " caf\xe9 cafe\u0301 \ufb01 \uff21\u2460 \xa0\u3000x",
    "\u4e2d\u6587 \ud55c\uae00 \u041c\u0438\u0440 \U0001f469\u200d\U0001f4bb \U00020000",
]


class TextSpeller:
    """Raises DistPrepError if the tokenizer loses some of a text. `whose` is for messages."""

    def __init__(self, files: TokenizerFiles, whose: str, *, parses_specials: bool) -> None:
        tokenizer, self._whose = open_tokenizer(files, parses_specials), whose
        spelled, added = token_bytes(files, tokenizer)
        pieces = [bytes(each) for each in spelled.views()]
        # Some tokenizers put a space in front of a text, and after each added token. So each id
        # has a second piece that lacks it.
        self._speller = Speller([*pieces, *(each.removeprefix(b" ") for each in pieces)])
        self._vocab_size, self._is_added = len(pieces), np.isin(np.arange(len(pieces)), added)
        special = next((text for text in tokenizer.specials if "unk" not in text.lower()), "")
        probes = [*_PROBES, f"a{special}b {special} c"]
        tokens, lengths = tokenizer.encode(probes)
        forms = probes, [unicodedata.normalize("NFC", each) for each in probes]
        for self._spaced_start, self._spaced_stretches in (
            (False, False),
            (True, False),
            (True, True),
        ):
            if list(self.texts(tokens.astype(np.int32), edges(lengths))) in forms:
                return
        raise DistPrepError(
            f"{whose}: its tokenizer loses some of a text, such as its case, its spaces or rare "
            "characters, so the original text cannot be had from its tokens."
        )

    def _without_added_spaces(self, tokens: Array, bounds: Array) -> Array:
        is_first = np.zeros(len(tokens) + 1, bool)
        is_first[bounds] = True
        if self._spaced_stretches:
            is_first[1:] |= self._is_added[tokens]
        tokens = tokens.astype(np.int32)
        tokens[is_first[:-1]] += self._vocab_size
        return tokens

    def texts(self, tokens: Array, bounds: Array) -> Texts:
        """Of the runs of tokens between `bounds`, which hold no BOS or EOD that was added."""
        if len(tokens) and not 0 <= tokens.min() <= tokens.max() < self._vocab_size:
            raise unknown_ids(self._whose)
        if self._spaced_start:
            tokens = self._without_added_spaces(tokens, bounds)
        buffer, ends = self._speller(tokens, bounds)
        stops = np.append(0, ends)
        found = Texts(np.frombuffer(buffer, np.uint8, stops[-1]).copy(), stops[:-1], stops[1:])
        try:
            for text in found.views():
                str(text, "utf-8")
        except UnicodeDecodeError:
            raise DistPrepError(
                f"{self._whose}: the tokens of a document do not spell UTF-8 text. Check "
                "--tokenizer, and run `dist-prep verify`."
            ) from None
        return found


def unknown_ids(prefix: str) -> DistPrepError:
    return DistPrepError(
        f"{prefix}: holds ids that the tokenizer lacks. Check --tokenizer, and run "
        "`dist-prep verify`."
    )
