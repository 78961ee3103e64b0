"""tiktoken rank files, and tekken.json."""

import base64
import unicodedata

import tiktoken

from dist_prep.encoders.base import Engine, Tokenizer, TokenizerFiles, Tokens, flatten
from dist_prep.encoders.fast import on_fastokens
from dist_prep.encoders.presets import PRESETS, Rules
from dist_prep.encoders.tekken import read_tekken
from dist_prep.encoders.vocabularies import byte_level_step, tokenizer_json

# Byte-level vocabularies spell the bytes that do not print as the characters from U+0100 on.
_MOVED = [*range(33), *range(127, 161), 173]
_PRINTABLE = [256 + _MOVED.index(byte) if byte in _MOVED else byte for byte in range(256)]


def _read(files: TokenizerFiles) -> tuple[Rules, dict[bytes, int]]:
    if files.kind == "tekken":
        return read_tekken(files.data)
    words = files.data.split()
    ranks = zip(map(base64.b64decode, words[::2]), map(int, words[1::2]), strict=True)
    return PRESETS[files.preset or ""], dict(ranks)


class Ranks(Tokenizer):
    """A token's rank is also its id."""

    def __init__(self, files: TokenizerFiles, parse_specials: bool) -> None:
        rules, self.ranks = _read(files)
        self.pattern, self.nfc, self.parse_specials = rules.pattern, rules.nfc, parse_specials
        self.specials, self.bos, self.eos = rules.specials, rules.bos, rules.eos
        self._encoding = tiktoken.Encoding(
            "ranks", pat_str=self.pattern, mergeable_ranks=self.ranks, special_tokens=self.specials
        )
        self.library = f"tiktoken {getattr(tiktoken, '__version__', '')}"
        self.vocab_size = self._encoding.n_vocab

    def normalized(self, texts: list[str]) -> list[str]:
        return [unicodedata.normalize("NFC", text) for text in texts] if self.nfc else texts

    def encode(self, texts: list[str]) -> Tokens:
        # Not `encode_to_numpy`: in tiktoken 0.9 and 0.10 it parses special tokens unasked.
        encoding, texts = self._encoding, self.normalized(texts)
        if self.parse_specials:
            return flatten([encoding.encode(text, allowed_special="all") for text in texts])
        return flatten([encoding.encode_ordinary(text) for text in texts])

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
        vocab = {data.decode("latin-1").translate(_PRINTABLE): n for data, n in self.ranks.items()}
        merges = [
            f"{word[:at]} {word[at:]}"
            for word in sorted(vocab, key=vocab.__getitem__)
            for at in range(1, len(word))
            if word[at:] in vocab and word[:at] in vocab
        ]
        pattern = {"Regex": self.pattern}
        split = {"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False}
        to_bytes = byte_level_step(add_prefix_space=False, use_regex=False)
        spec = tokenizer_json(
            self.specials,
            pre_tokenizer={"type": "Sequence", "pretokenizers": [split, to_bytes]},
            decoder=to_bytes,
            model={"type": "BPE", "vocab": vocab, "merges": merges, "ignore_merges": True},
        )
        name, engine = on_fastokens(spec, self.parse_specials)
        return name, lambda texts: engine(self.normalized(texts))
