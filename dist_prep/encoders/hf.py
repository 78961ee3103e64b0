"""tokenizer.json, on `tokenizers` 0.x or 1.x."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache
from typing import Any, cast

import numpy as np
import orjson
import tokenizers

from dist_prep.arrays import Array
from dist_prep.encoders import hf_kernel, hf_unigram, kernel, wordpiece
from dist_prep.encoders.base import (
    Engine,
    Tokenizer,
    TokenizerFiles,
    Tokens,
    Unsupported,
    concatenate,
    flatten,
    loading,
)
from dist_prep.encoders.fast import on_fastokens
from dist_prep.encoders.hf_spec import as_json, read_spec
from dist_prep.encoders.vocabularies import BYTE_CHARS, byte_level_step, tokenizer_json

_COMPILES = hasattr(tokenizers.Tokenizer, "compile")  # from 1.0
_BOS = ("<s>", "<bos>", "<|begin_of_text|>", "<|startoftext|>", "[BOS]", "[CLS]")
_EOS = ("</s>", "<eos>", "[EOS]", "<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>")


def _load(spec: dict[str, Any]) -> Any:
    tokenizer = tokenizers.Tokenizer.from_str(as_json(spec).decode())
    return tokenizer.compile() if _COMPILES else tokenizer


def _spec(data: bytes) -> dict[str, Any]:
    """The file's settings, less those that would cut, pad or randomize a document."""
    spec: dict[str, Any] = {"added_tokens": []} | read_spec(data)
    spec["truncation"] = spec["padding"] = None
    if "dropout" in spec["model"]:
        spec["model"]["dropout"] = None
    return spec


@lru_cache(1)
def _library(data: bytes, hidden: frozenset[str], parse_specials: bool) -> Any:
    """From 1.0, each call says whether special tokens are parsed, so one load serves both ways."""
    spec = _spec(data)
    _hide_specials(spec, set(hidden))
    tokenizer = _load(spec)
    if not parse_specials:
        tokenizer.encode_special_tokens = True
    return tokenizer


@cache
def _asker(question: bytes) -> Any:
    """A tokenizer in which NUL merges with the byte after it, unless the step parts the two."""
    step = orjson.loads(question)
    if isinstance(step, str):
        step = {
            "type": "Split",
            "pattern": {"Regex": step},
            "behavior": "Isolated",
            "invert": False,
        }
    pieces, nul = [*BYTE_CHARS, *(BYTE_CHARS[0] + char for char in BYTE_CHARS[1:])], BYTE_CHARS[0]
    vocab = {piece: n for n, piece in enumerate(pieces)}
    merges = [[nul, char] for char in BYTE_CHARS[1:]]
    steps = [step, byte_level_step(add_prefix_space=False, use_regex=False)]
    model = {"type": "BPE", "vocab": vocab, "merges": merges}
    return _load(
        orjson.loads(
            tokenizer_json(
                {}, pre_tokenizer={"type": "Sequence", "pretokenizers": steps}, model=model
            )
        )
    )


def _ask(question: Any, chars: str) -> Array:
    try:
        found = _asker(orjson.dumps(question)).encode(
            "\0" + "\0".join(chars), add_special_tokens=False
        )
    except Exception as error:
        raise Unsupported(
            f"tokenizers cannot say which characters match {question}: {error}"
        ) from None
    ids = np.array(found.ids)
    return np.asarray(ids[(ids == 0) | (ids > 255)] == 0)


def _encoder_with(**parts: Any) -> Callable[[str], list[int]]:
    """Encodes with a tokenizer that has these parts alone. It is made when first asked."""
    tokenizer = cache(lambda: _load(orjson.loads(tokenizer_json({}, **parts))))
    return lambda text: list(tokenizer().encode(text, add_special_tokens=False).ids)


def _character_steps(spec: dict[str, Any]) -> wordpiece.Steps:
    """The normalizer's result is read from ids that are bytes, and the words from one id each."""
    byte_ids = {char: byte for byte, char in enumerate(BYTE_CHARS)}
    bytes_of = _encoder_with(
        normalizer=spec.get("normalizer"),
        pre_tokenizer=byte_level_step(add_prefix_space=False, use_regex=False),
        model={"type": "BPE", "vocab": byte_ids, "merges": []},
    )
    id_for_each_word = _encoder_with(
        pre_tokenizer=spec.get("pre_tokenizer"),
        model=spec["model"] | {"vocab": {"[UNK]": 0}, "unk_token": "[UNK]"},
    )
    return wordpiece.Steps(
        normalize=lambda text: bytes(bytes_of(text)).decode(),
        count_words=lambda text: len(id_for_each_word(text)),
    )


def _numbered_as_stated(spec: dict[str, Any]) -> bool:
    """The library numbers added tokens by a rule of its own, which the file usually follows."""
    vocab = spec["model"]["vocab"]
    following = len(vocab)
    if (
        set(map(type, vocab.values())) != {int}
        or not 0 <= min(vocab.values()) <= max(vocab.values()) < 1 << 31
    ):
        return False  # and the library says what is wrong
    for token in spec["added_tokens"]:
        if token["id"] != vocab.get(token["content"], following):
            return False
        following = max(following, token["id"] + 1)
    return True


class HuggingFace(Tokenizer):
    """The library takes long to load a large BPE, so for one it is loaded when first needed."""

    def __init__(self, files: TokenizerFiles, parse_specials: bool) -> None:
        self._files, self._data, self._parse_specials = files, files.data, parse_specials
        spec = _spec(files.data)
        added, model = spec["added_tokens"], spec["model"]
        specials, vocab = [token["content"] for token in added if token["special"]], model["vocab"]
        self._is_bpe = model.get("type", "BPE" if "merges" in model else "") == "BPE"
        self._hidden = {} if parse_specials else _hide_specials(spec, set(specials))
        self._added: dict[str, int] = {token["content"]: token["id"] for token in added}
        if not self._is_bpe or not _numbered_as_stated(spec):
            loaded = self._tokenizer
            known = loaded.added_tokens if _COMPILES else loaded.get_added_tokens_decoder()
            self._added = {token.content: n for n, token in known.items()} | self._hidden
        highest = max(vocab.values()) if isinstance(vocab, dict) else len(vocab) - 1
        self.library, self.check_cost = f"tokenizers {tokenizers.__version__}", 25 * len(files.data)
        self.vocab_size = 1 + max([highest, *self._added.values()])
        self.specials = {text: self._added[text] for text in specials}
        self.bos = [text for text in _BOS if text in self.specials]
        self.eos = [text for text in _EOS if text in self.specials]
        self._unused_spec: dict[str, Any] | None = spec if self._is_bpe else None

    @cached_property
    def _tokenizer(self) -> Any:
        with loading(self._files):
            return _library(self._data, frozenset(self._hidden), _COMPILES or self._parse_specials)

    @cached_property
    def _whole(self) -> Any:
        return _load(_spec(self._data)) if self._hidden else self._tokenizer

    def token_id(self, spelling: str) -> int | None:
        if spelling in self._added:
            return self._added[spelling]
        return cast(int | None, self._tokenizer.token_to_id(spelling))

    def encode(self, texts: Sequence[str]) -> Tokens:
        texts = list(texts)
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
        added = (text for text, each in self._added.items() if each == number)
        return next(added, None) or cast(str | None, self._whole.id_to_token(number))

    def template(self) -> tuple[list[int], list[int]]:
        bare, whole = (self._whole.encode("a", add_special_tokens=add).ids for add in (False, True))
        at = next(at for at in range(len(whole) + 1) if whole[at : at + len(bare)] == bare)
        return whole[:at], whole[at + len(bare) :]

    def _model_by_words(self, spec: dict[str, Any]) -> kernel.Model:
        added = hf_kernel.added_tokens(spec, self._added, self._parse_specials, normalized=False)
        matched, steps = [e for e in added if e.id != kernel.AS_TEXT], _character_steps(spec)
        if "continuing_subword_prefix" in spec["model"]:
            return wordpiece.model_of(spec, matched, self.vocab_size, steps)
        if not isinstance(spec["model"]["vocab"], list):
            raise Unsupported("the kernel has only BPE, Unigram and WordPiece")
        _hide_specials(spec, set(self._hidden))

        def as_read() -> Any:
            loaded = tokenizers.Tokenizer.from_str(as_json(spec).decode())
            return orjson.loads(loaded.to_str())["model"]["vocab"]

        return hf_unigram.model_of(spec, matched, self.vocab_size, steps.normalize, as_read)

    def fast_engine(self) -> tuple[str, Engine]:
        spec, self._unused_spec = self._unused_spec or _spec(self._data), None
        if not self._is_bpe:
            return kernel.NAME, kernel.Kernel(self._model_by_words(spec), self.encode_if_room)
        try:
            model = hf_kernel.model_of(spec, self._added, self.vocab_size, self._parse_specials)
            return kernel.NAME, kernel.Kernel(model, self.encode_if_room, _ask)
        except Unsupported:
            # fastokens is quick only where one regular expression does all the splitting.
            steps = [step["type"] for step in hf_kernel.steps_of(spec.get("pre_tokenizer"))]
            if "ByteLevel" not in steps or (_COMPILES and steps[:-1] not in ([], ["Split"])):
                raise
        spec["post_processor"] = None  # it lacks some kinds, and the template is not its job
        return on_fastokens(as_json(spec), self._parse_specials)


def _hide_specials(spec: dict[str, Any], specials: set[str]) -> dict[str, int]:
    """Keep `</s>` in a text from becoming EOS in a Unigram model, whose pieces include it.

    `tokenizers` would match the piece even when told not to parse special tokens.
    """
    vocab, hidden = spec["model"]["vocab"], {}
    if isinstance(vocab, list):
        hidden = {piece: number for number, (piece, _) in enumerate(vocab) if piece in specials}
        for piece, number in hidden.items():
            vocab[number][0] = hf_unigram.HIDING + piece + hf_unigram.HIDING[::-1]
        spec["added_tokens"] = [t for t in spec["added_tokens"] if t["content"] not in hidden]
    return hidden
