"""tokenizer.json, on `tokenizers` 0.x or 1.x."""

from functools import cached_property
from typing import Any

import numpy as np
import orjson
import tokenizers

from dist_prep.encoders import hf_kernel, kernel
from dist_prep.encoders.base import (
    Engine,
    Tokenizer,
    TokenizerFiles,
    Tokens,
    Unsupported,
    concatenate,
    flatten,
)
from dist_prep.encoders.fast import on_fastokens

_COMPILES = hasattr(tokenizers.Tokenizer, "compile")  # from 1.0
_BOS = ("<s>", "<bos>", "<|begin_of_text|>", "<|startoftext|>", "[BOS]", "[CLS]")
_EOS = ("</s>", "<eos>", "[EOS]", "<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>")


def _load(spec: dict[str, Any]) -> Any:
    tokenizer = tokenizers.Tokenizer.from_str(orjson.dumps(spec).decode())
    return tokenizer.compile() if _COMPILES else tokenizer


def _steps(step: dict[str, Any] | None) -> list[str]:
    if step and step["type"] == "Sequence":
        return [name for each in step["pretokenizers"] for name in _steps(each)]
    return [step["type"]] if step else []


class HuggingFace(Tokenizer):
    def __init__(self, files: TokenizerFiles, parse_specials: bool) -> None:
        self._data, self._parse_specials = files.data, parse_specials
        spec = self._spec()
        added, vocab = spec["added_tokens"], spec["model"]["vocab"]
        specials = [token["content"] for token in added if token["special"]]
        hidden = {} if parse_specials else _hide_specials(spec, set(specials))
        self._tokenizer = _load(spec)
        if not _COMPILES:
            self._tokenizer.encode_special_tokens = not parse_specials
        self._hidden = bool(hidden)
        # The library may number added tokens otherwise than the file does, so ask it.
        loaded = self._tokenizer
        known = loaded.added_tokens if _COMPILES else loaded.get_added_tokens_decoder()
        self._added: dict[str, int] = {token.content: n for n, token in known.items()} | hidden
        highest = max(vocab.values()) if isinstance(vocab, dict) else len(vocab) - 1
        self.library = f"tokenizers {tokenizers.__version__}"
        self.vocab_size = 1 + max([highest, *self._added.values()])
        self.specials = {text: self._added[text] for text in specials}
        self.bos = [text for text in _BOS if text in self.specials]
        self.eos = [text for text in _EOS if text in self.specials]
        model = spec["model"]
        self._is_bpe = model.get("type", "BPE" if "merges" in model else "") == "BPE"
        self._splitting = _steps(spec.get("pre_tokenizer"))
        self._unused_spec: dict[str, Any] | None = spec if self._is_bpe else None

    def _spec(self) -> dict[str, Any]:
        """The file's settings, less those that would cut, pad or randomize a document."""
        spec: dict[str, Any] = {"added_tokens": []} | orjson.loads(self._data)
        spec["truncation"] = spec["padding"] = None
        if "dropout" in spec["model"]:
            spec["model"]["dropout"] = None
        return spec

    @cached_property
    def _whole(self) -> Any:
        return _load(self._spec()) if self._hidden else self._tokenizer

    def token_id(self, spelling: str) -> int | None:
        number: int | None = self._added.get(spelling, self._tokenizer.token_to_id(spelling))
        return number

    def encode(self, texts: list[str]) -> Tokens:
        if not _COMPILES:
            found = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
            return flatten([each.ids for each in found])
        found = self._tokenizer.encode_batch(
            texts, add_special_tokens=False, encode_special_tokens=not self._parse_specials
        )
        return concatenate([np.from_dlpack(each.ids_dlpack) for each in found])

    def decode(self, ids: list[int]) -> str:
        return str(self._whole.decode(ids, skip_special_tokens=False))

    def spelling(self, number: int) -> str | None:
        found: str | None = self._whole.id_to_token(number)
        return found

    def template(self) -> tuple[list[int], list[int]]:
        bare, whole = (self._whole.encode("a", add_special_tokens=add).ids for add in (False, True))
        at = next(at for at in range(len(whole) + 1) if whole[at : at + len(bare)] == bare)
        return whole[:at], whole[at + len(bare) :]

    def fast_engine(self) -> tuple[str, Engine]:
        if not self._is_bpe:
            raise Unsupported("the fast engines run only BPE models")
        spec, self._unused_spec = self._unused_spec or self._spec(), None
        if "ByteLevel" not in self._splitting:
            return kernel.NAME, hf_kernel.engine(
                spec, self._added, self.vocab_size, self._parse_specials, self.encode
            )
        # fastokens is quick only where one regular expression does all the splitting.
        if _COMPILES and self._splitting not in (["ByteLevel"], ["Split", "ByteLevel"]):
            raise Unsupported(f"fastokens is slower with the steps {', '.join(self._splitting)}")
        spec["post_processor"] = None  # it lacks some kinds, and the template is not its job
        return on_fastokens(orjson.dumps(spec), self._parse_specials)


def _hide_specials(spec: dict[str, Any], specials: set[str]) -> dict[str, int]:
    """Keep `</s>` in a text from becoming EOS in a Unigram model, whose pieces include it.

    `tokenizers` would match the piece even when told not to parse special tokens.
    """
    vocab, hidden = spec["model"]["vocab"], {}
    if isinstance(vocab, list):
        hidden = {piece: number for number, (piece, _) in enumerate(vocab) if piece in specials}
        for piece, number in hidden.items():
            vocab[number][0] = f"\U0010ffff\0{piece}\0\U0010ffff"
        spec["added_tokens"] = [t for t in spec["added_tokens"] if t["content"] not in hidden]
    return hidden
