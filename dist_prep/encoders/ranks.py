"""tiktoken rank files."""

import base64

import tiktoken

from dist_prep.encoders.base import Engine, Tokenizer, TokenizerFiles, Tokens, concatenate
from dist_prep.encoders.fast import on_fastokens
from dist_prep.encoders.presets import PRESETS
from dist_prep.encoders.vocabularies import byte_level_step, tokenizer_json

# Byte-level vocabularies spell the bytes that do not print as the characters from U+0100 on.
_MOVED = [*range(33), *range(127, 161), 173]
_PRINTABLE = [256 + _MOVED.index(byte) if byte in _MOVED else byte for byte in range(256)]


class Ranks(Tokenizer):
    def __init__(self, files: TokenizerFiles, parse_specials: bool) -> None:
        self._preset = PRESETS[files.preset or ""]
        self._allowed = set(self._preset.specials) if parse_specials else set()
        words = files.data.split()
        self._ranks = ranks = dict(
            zip(map(base64.b64decode, words[::2]), map(int, words[1::2]), strict=True)
        )
        self.specials, self.bos, self.eos = (
            self._preset.specials,
            self._preset.bos,
            self._preset.eos,
        )
        self._encoding = tiktoken.Encoding(
            "ranks",
            pat_str=self._preset.pattern,
            mergeable_ranks=ranks,
            special_tokens=self.specials,
        )
        self.library = f"tiktoken {getattr(tiktoken, '__version__', '')}"
        self.vocab_size = self._encoding.n_vocab

    def encode(self, texts: list[str]) -> Tokens:
        encode = self._encoding.encode_to_numpy
        return concatenate(
            [encode(text, allowed_special=self._allowed, disallowed_special=()) for text in texts]
        )

    def decode(self, ids: list[int]) -> str:
        return self._encoding.decode(ids)

    def spelling(self, number: int) -> str | None:
        return self.decode([number]) if 0 <= number < self.vocab_size else None

    def token_id(self, spelling: str) -> int | None:
        try:
            return self._encoding.encode_single_token(spelling)
        except KeyError:
            return None

    def fast_engine(self) -> tuple[str, Engine]:
        # fastokens' own reader of rank files refuses Llama 3's, so give it a tokenizer.json. Any
        # two tokens that spell a third merge at the third's rank, which is tiktoken's rule.
        vocab = {data.decode("latin-1").translate(_PRINTABLE): n for data, n in self._ranks.items()}
        merges = [
            f"{word[:at]} {word[at:]}"
            for word in sorted(vocab, key=vocab.__getitem__)
            for at in range(1, len(word))
            if word[at:] in vocab and word[:at] in vocab
        ]
        pattern = {"Regex": self._preset.pattern}
        split = {"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False}
        to_bytes = byte_level_step(add_prefix_space=False, use_regex=False)
        spec = tokenizer_json(
            self.specials,
            pre_tokenizer={"type": "Sequence", "pretokenizers": [split, to_bytes]},
            decoder=to_bytes,
            model={"type": "BPE", "vocab": vocab, "merges": merges, "ignore_merges": True},
        )
        return on_fastokens(spec, bool(self._allowed))
