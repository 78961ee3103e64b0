"""tiktoken rank files, and tekken.json."""

import binascii
import unicodedata
from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np
import tiktoken

from dist_prep.arrays import Array
from dist_prep.columns.texts import Texts
from dist_prep.encoders import kernel, patterns
from dist_prep.encoders.base import (
    Engine,
    Tokenizer,
    TokenizerFiles,
    Tokens,
    Unsupported,
    flatten,
    loading,
)
from dist_prep.encoders.kernel import Added, Kernel
from dist_prep.encoders.patterns import Splitting
from dist_prep.encoders.presets import PRESETS, Rules
from dist_prep.encoders.tekken import read_tekken


def read_ranks(files: TokenizerFiles) -> tuple[Rules, list[bytes], list[int]]:
    if files.kind == "tekken":
        rules, ranks = read_tekken(files.data)
        return rules, list(ranks), list(ranks.values())
    words = files.data.split()
    pieces = list(map(binascii.a2b_base64, words[::2]))
    return PRESETS[files.preset or ""], pieces, list(map(int, words[1::2]))


@cache
def _asker(pattern: str) -> tiktoken.Encoding:
    """It gives the bytes of what the pattern matches, and drops the rest."""
    ranks = {bytes([byte]): byte for byte in range(256)}
    return tiktoken.Encoding("", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})


def _ask(pattern: str, chars: str) -> Array:
    matched = set(bytes(_asker(pattern).encode_ordinary(chars)).decode())
    return np.fromiter(map(matched.__contains__, chars), bool, len(chars))


class Ranks(Tokenizer):
    """A token's rank is also its id. The library is loaded when it is first needed."""

    def __init__(self, files: TokenizerFiles, parse_specials: bool) -> None:
        self._files, self._parse_specials = files, parse_specials
        rules, pieces, ids = read_ranks(files)
        self._rules, self._pieces, self._ids = rules, Texts.packed(pieces), np.array(ids)
        self.specials, self.bos, self.eos = rules.specials, rules.bos, rules.eos
        self.library = f"tiktoken {getattr(tiktoken, '__version__', '')}"
        self.check_cost = 300 * len(ids)
        self.vocab_size = 1 + max(max(ids), *self.specials.values())

    @cached_property
    def _ranks(self) -> dict[bytes, int]:
        return dict(zip(map(bytes, self._pieces.views()), self._ids.tolist(), strict=True))

    @cached_property
    def _encoding(self) -> tiktoken.Encoding:
        with loading(self._files):
            return tiktoken.Encoding(
                "ranks",
                pat_str=self._rules.pattern,
                mergeable_ranks=self._ranks,
                special_tokens=self.specials,
            )

    def encode(self, texts: Sequence[str]) -> Tokens:
        if self._rules.nfc:
            texts = [unicodedata.normalize("NFC", text) for text in texts]
        # Not `encode_to_numpy`: in tiktoken 0.9 and 0.10 it parses special tokens unasked.
        if self._parse_specials:
            return flatten([self._encoding.encode(text, allowed_special="all") for text in texts])
        return flatten([self._encoding.encode_ordinary(text) for text in texts])

    def decode(self, ids: list[int]) -> str:
        return self._encoding.decode(ids)

    def spelling(self, number: int) -> str | None:
        return self.decode([number]) if 0 <= number < self.vocab_size else None

    def token_id(self, spelling: str) -> int | None:
        return (
            self.specials[spelling]
            if spelling in self.specials
            else self._ranks.get(spelling.encode())
        )

    def fast_engine(self) -> tuple[str, Engine]:
        """Any two tokens that spell a third merge at the third's rank, which is tiktoken's rule."""
        kernel.require_kernel()
        pieces, single, byte_ids = self._pieces, self._pieces.sizes == 1, np.full(256, -1)
        byte_ids[pieces.data[pieces.starts[single]]] = self._ids[single]
        if byte_ids.min() < 0:
            raise Unsupported("its vocabulary lacks some bytes")
        specials = [Added(text, number) for text, number in self.specials.items()]
        model = kernel.Model(
            vocab_size=self.vocab_size,
            pieces=pieces,
            merges=kernel.all_merges(pieces, self._ids),
            byte_ids=byte_ids.tolist(),
            whole=self._ids,
            raw=specials if self._parse_specials else [],
            splitting=Splitting((patterns.regex_step(self._rules.pattern),)),
            nfc=self._rules.nfc,
        )
        return kernel.NAME, Kernel(model, self.encode_if_room, _ask)
