"""A BPE tokenizer.json as a model for the kernel: byte-level, or converted from SentencePiece."""

import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from dist_prep import native
from dist_prep.arrays import Array
from dist_prep.columns.ragged import distinct, edges, gather
from dist_prep.columns.texts import Texts
from dist_prep.encoders import patterns
from dist_prep.encoders.base import Unsupported
from dist_prep.encoders.hf_spec import Spec
from dist_prep.encoders.kernel import (
    AS_TEXT,
    GIVE_UP,
    NO_SYMBOL,
    SPACE_MARK,
    Added,
    Model,
    Prefix,
    require_kernel,
)
from dist_prep.encoders.patterns import Class, Splitting, Step
from dist_prep.encoders.vocabularies import BYTE_CHARS

_REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE_MARK}
_PREPEND = {"type": "Prepend", "prepend": SPACE_MARK}
_SCHEMES = {"never": Prefix.NEVER, "always": Prefix.UNLESS_SPACE, "first": Prefix.FIRST}


def steps_of(step: Spec | None) -> list[Spec]:
    """A normalizer or a pre-tokenizer as a flat list."""
    if step and step["type"] == "Sequence":
        inner = step.get("pretokenizers") or step.get("normalizers") or []
        return [each for some in inner for each in steps_of(some)]
    return [step] if step else []


def is_byte_level(spec: Spec) -> bool:
    return any(step["type"] == "ByteLevel" for step in steps_of(spec.get("pre_tokenizer")))


def _merges(model: Spec) -> Array:
    vocab, listed = model["vocab"], memoryview(model["merges"])
    pieces, found = Texts.of(list(vocab)), np.empty((len(listed) // len('"a b"'), 3), np.uint32)
    if (
        listed[0] != ord("[")
        or (count := native.c.read_merges(pieces.data, pieces.edges, listed, found)) < 0
    ):
        raise Unsupported("some of its merges are not pieces of its vocabulary")
    rows = np.fromiter(vocab.values(), np.uint32, len(vocab))[found[:count, [0, 1, 2, 2]]]
    rows[:, 2] = np.arange(count)
    pairs = rows[:, 0].astype(np.int64) << 32 | rows[:, 1]
    if len(distinct(pairs)) == count:
        return np.asarray(rows)
    last = np.unique(pairs[::-1], return_index=True)[1]
    return np.asarray(rows[::-1][last])  # of two rows for one pair, the library keeps the later


def added_tokens(
    spec: Spec, ids: Mapping[str, int], parse: bool, *, normalized: bool
) -> list[Added]:
    """A special token that is to stay text is matched all the same, and hides any inside it."""
    found = []
    for token in spec["added_tokens"]:
        if bool(token.get("normalized")) == normalized:
            simple = not any(map(token.get, ("single_word", "lstrip", "rstrip")))
            number = ids[token["content"]] if simple else GIVE_UP
            found.append(
                Added(token["content"], number if parse or not token["special"] else AS_TEXT)
            )
    return found if any(each.id != AS_TEXT for each in found) else []


def _to_reference(tokens: Iterable[Added]) -> list[Added]:
    return [each._replace(id=GIVE_UP) for each in tokens]


def _splitting(steps: list[Spec]) -> Splitting:
    found, as_bytes = list[Step](), False
    for step in steps:
        kind, behavior, new = step["type"], step.get("behavior", "Isolated"), None
        if kind == "ByteLevel" and not as_bytes and not (step.get("add_prefix_space") and found):
            if step.get("use_regex", True):
                found.append(patterns.regex_step(patterns.GPT2))
            as_bytes = True
            continue
        if kind == "Digits":
            new = patterns.run_step(Class.DIGIT, singly=step["individual_digits"])
        elif kind == "Punctuation" and behavior in ("Isolated", "Contiguous"):
            singly = behavior == "Isolated"
            new = patterns.run_step(
                Class.PUNCTUATION if singly else Class.CONTIGUOUS, singly=singly
            )
        elif kind == "Split" and "Regex" in step["pattern"]:
            # Keeping only the matches is the same, for the patterns that match everything.
            pattern, how = step["pattern"]["Regex"], (behavior, bool(step.get("invert")))
            if how == ("Isolated", False) or (
                how == ("Removed", True) and pattern.startswith(("'", "(?i", "[^"))
            ):
                new = patterns.regex_step(pattern)
                if new == patterns.regex_step(patterns.CL100K):
                    raise Unsupported("tokenizers takes the pattern's $ for the end of any line")
        if new is None:
            raise Unsupported(f"the kernel lacks this use of the step {kind}")
        found.append(patterns.on_bytes(new) if as_bytes else new)
    return Splitting(tuple(found))


def _over_bytes(spec: Spec, raw: list[Added], normalized: list[Added], **shared: Any) -> Model:
    model, steps = spec["model"], steps_of(spec["pre_tokenizer"])
    normalizers = [step["type"] for step in steps_of(spec.get("normalizer"))]
    if normalizers not in ([], ["NFC"]):
        raise Unsupported(f"the kernel lacks the normalizer {', '.join(normalizers)}")
    vocab: dict[str, int] = model["vocab"]
    byte_ids = [vocab.get(char, NO_SYMBOL) for char in BYTE_CHARS]
    possible = [*byte_ids[:0xC0], *byte_ids[0xC2:0xF5]]
    if NO_SYMBOL in possible and (model.get("unk_token") or model.get("byte_fallback")):
        raise Unsupported("its vocabulary lacks some bytes")
    to_byte = np.full(1 << 9, -1)
    to_byte[list(map(ord, BYTE_CHARS))] = range(256)
    data = to_byte.take(np.frombuffer("".join(vocab).encode("utf-32-le"), "<u4"), mode="clip")
    bounds = edges(np.fromiter(map(len, vocab), np.int64, len(vocab)))
    spelled = np.diff(edges(data < 0)[bounds]) == 0  # an added token may hold other characters
    sizes = np.diff(bounds)[spelled]
    data, bounds = gather(data.astype(np.uint8), bounds[:-1][spelled], sizes), edges(sizes)
    ids = np.fromiter(vocab.values(), np.int64, len(vocab))[spelled]
    prefix = any(step["type"] == "ByteLevel" and step.get("add_prefix_space") for step in steps)
    if normalizers and not all(unicodedata.is_normalized("NFC", each.text) for each in normalized):
        raise Unsupported("an added token changes under NFC")
    return Model(
        pieces=Texts(data, bounds[:-1], bounds[1:]),
        byte_ids=byte_ids,
        whole=ids if model.get("ignore_merges") else None,
        raw=raw,
        normalized=_to_reference(normalized) if prefix else normalized,
        prefix=Prefix.UNLESS_SPACE if prefix else Prefix.NEVER,
        splitting=_splitting(steps),
        nfc=bool(normalizers),
        merges=_merges(model),
        **shared,
    )


def _prefix(spec: Spec) -> Prefix:
    """How the file treats spaces. It must do nothing else to the text."""
    steps, split = steps_of(spec.get("normalizer")), spec.get("pre_tokenizer") or {}
    # Gemma splits at spaces after replacing them all, which does nothing.
    whole = not split or (split.get("pattern") == {"String": " "} and not split.get("invert"))
    if whole and steps in ([_REPLACE], [_PREPEND, _REPLACE]):
        return Prefix.ALWAYS if _PREPEND in steps else Prefix.NEVER
    marks = split.get("type") == "Metaspace" and split.get("replacement") == SPACE_MARK
    if marks and not steps and split.get("split") is False and "prepend_scheme" in split:
        return _SCHEMES[split["prepend_scheme"]]
    raise Unsupported("the kernel lacks this tokenizer's normalizer or pre-tokenizer")


def _over_characters(spec: Spec, raw: list[Added], normalized: list[Added], **shared: Any) -> Model:
    model, prefix = spec["model"], _prefix(spec)
    vocab: dict[str, int] = model["vocab"]
    if not model.get("byte_fallback") or model.get("ignore_merges"):
        raise Unsupported("the kernel needs byte fallback and plain merges in a tokenizer.json")
    names = [f"<0x{byte:02X}>" for byte in range(256)]
    if any(n not in vocab and (b > 127 or chr(b) not in vocab) for b, n in enumerate(names)):
        raise Unsupported("the vocabulary lacks some fallback bytes")
    merges = _merges(model)
    if np.isin(merges[:, :2], [vocab[name] for name in names if name in vocab]).any():
        raise Unsupported("the tokenizer merges fallback bytes")
    pieces = {piece.replace(SPACE_MARK, " "): n for piece, n in vocab.items() if " " not in piece}
    # Once normalized, a token may match with either kind of space, or with the prefix.
    bare = (each.text.replace(SPACE_MARK, " ") for each in normalized)
    return Model(
        pieces=Texts.of(list(pieces)),
        byte_ids=[vocab.get(name, 0) for name in names],
        char_ids={ord(piece): number for piece, number in pieces.items() if len(piece) == 1},
        raw=raw,
        normalized=[Added(text.removeprefix(" ") or text, GIVE_UP) for text in bare],
        prefix=prefix,
        merges=merges,
        **shared,
    )


def model_of(spec: Spec, ids: Mapping[str, int], vocab_size: int, parse: bool) -> Model:
    """`ids` are those of the added tokens."""
    require_kernel()
    if any(map(spec["model"].get, ("continuing_subword_prefix", "end_of_word_suffix"))):
        raise Unsupported("the kernel lacks prefixes and suffixes on pieces")
    added = (added_tokens(spec, ids, parse, normalized=each) for each in (False, True))
    build = _over_bytes if is_byte_level(spec) else _over_characters
    return build(spec, *added, vocab_size=vocab_size)
