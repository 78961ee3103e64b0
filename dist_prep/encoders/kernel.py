"""The C kernel, which runs BPE, Unigram and WordPiece models, and the tables that it needs."""

import threading
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from dist_prep import native
from dist_prep.arrays import Array
from dist_prep.columns.ragged import edges, gather
from dist_prep.columns.texts import Texts
from dist_prep.encoders.base import Engine, Tokens, Unsupported
from dist_prep.encoders.characters import Characters, Oracle
from dist_prep.encoders.patterns import Class, Splitting
from dist_prep.native.tables import CODE_POINTS, CUT_TABLES_SIZE, Tables

SPACE_MARK = "\u2581"  # in a model over characters, a plain space stands for it
NAME = "C kernel"
NO_SYMBOL = 0xFFFFFFFF  # for a byte that the model drops
# In place of a literal's id: it stays text; or a text with it is left to the reference.
AS_TEXT, GIVE_UP = -1, -2
NO_MERGES = np.zeros((0, 4), np.uint32)
_NORMALIZED_ROOM = 4  # bytes for each byte of text
_LINES_TOGETHER = 256  # bytes, or short lines would cost the library far more than their text
_DOUBT_CLASSES = 17  # ids past the vocabulary that unigram.c uses
_MOST_PIECE_BYTES = 7 << 20  # in the trie
_BY_CHARACTERS = 2  # two bytes that leave it to the characters around them


class Prefix(IntEnum):
    """When a stretch of text between literals gets a space in front."""

    NEVER = 0
    ALWAYS = 1
    UNLESS_SPACE = 2
    FIRST = 3  # the same, but only at the text's start


class Added(NamedTuple):
    """A token that is matched by its spelling, longest first, and never merges."""

    text: str
    id: int


class Algorithm(IntEnum):
    BPE = 0
    UNIGRAM = 1  # as sentencepiece has it
    WORDPIECE = 2
    UNIGRAM_BY_WORDS = 3  # as `tokenizers` has it


class Normalizer(NamedTuple):
    """What Unigram and WordPiece models do to a text first; normalize.c has the rules."""

    collapses_spaces: bool = False
    adds_space: bool = False
    map: Array = np.zeros(0, np.uint32)  # SentencePiece's trie
    replacements: Array = np.zeros(0, np.uint8)
    # For rules by character: the table by code point, and what fills in more of it.
    rules: Array | None = None
    learn: Callable[[int], None] | None = None


@dataclass(frozen=True, kw_only=True)
class Model:
    vocab_size: int
    pieces: Texts  # all that merges can make, back to back
    merges: Array  # a row (left, right, rank, result) for each pair; lower ranks merge first
    byte_ids: Sequence[int]  # with none, a run of unknown characters becomes one `unknown`
    char_ids: Mapping[int, int] | None = None  # by code point, for a model over characters
    unknown: int = 0
    whole: Array | None = None  # the pieces' ids, if a piece stands for itself whatever the merges
    raw: Sequence[Added] = ()  # matched first
    normalized: Sequence[Added] = ()  # matched after NFC and the prefix
    prefix: Prefix = Prefix.NEVER
    splitting: Splitting | None = None
    nfc: bool = False
    algorithm: Algorithm = Algorithm.BPE
    scores: Sequence[float] = ()  # Unigram's, by id
    longest_word: int = 0  # WordPiece's, in characters
    normalizer: Normalizer = Normalizer()  # noqa: RUF009
    by_lines: bool = False  # a text's tokens are those of its lines, each encoded on its own


def require_kernel() -> None:
    if not native.BUILT:
        raise Unsupported("the C kernel is not built; install a C compiler, then dist_prep again")


def all_merges(pieces: Texts, ids: Array) -> Array:
    """A row for each two pieces that spell a third, with the third's id as its rank."""
    rows = np.frombuffer(native.c.splits(pieces.data, pieces.edges), np.uint32).reshape(-1, 3)
    return np.asarray(ids[rows[:, [0, 1, 2, 2]]])


def _pair_cuts(model: Model) -> Array:
    """By second byte and first: whether the two stand together in no piece."""
    if model.algorithm is Algorithm.WORDPIECE:  # it takes whole words
        cuts = np.zeros((256, 256), np.uint8)
        cuts[ord(" ")] = 1
        return cuts
    data, inside = model.pieces.data, np.ones(len(model.pieces.data) + 1, bool)
    inside[model.pieces.edges] = False
    cuts = np.ones((256, 256), np.uint8)
    cuts.ravel()[(data[1:].astype(np.uint16) << 8 | data[:-1])[inside[1:-1]]] = 0
    wide = cuts[0xC0:, 0x80:0xC0]
    wide[wide == 0] = _BY_CHARACTERS
    if model.char_ids is None:
        dropped = np.array(model.byte_ids) == NO_SYMBOL  # its neighbours may merge across it
        cuts[dropped], cuts[:, dropped] = 0, 0
    else:
        cuts[0x80:0xC0] = 0
    return cuts


def _literals(tokens: Sequence[Added]) -> tuple[Array, Array, Array]:
    rows = sorted({each.text.encode(): each.id for each in tokens if each.text}.items())
    texts = Texts.packed([text for text, _ in rows])
    return texts.data, texts.edges, np.array([number for _, number in rows], np.int32)


def _tables(model: Model, width: int, known: Characters | None) -> Tables:
    char_ids = np.zeros(0 if model.char_ids is None else CODE_POINTS, np.uint32)
    if model.char_ids:
        char_ids[list(model.char_ids)] = np.array(list(model.char_ids.values())) + 1
    raw_texts, raw_edges, raw_ids = _literals(model.raw)
    normalized_texts, normalized_edges, normalized_ids = _literals(model.normalized)
    classes = known.classes if known else model.normalizer.rules
    return Tables(
        vocab_size=model.vocab_size,
        unknown=model.unknown,
        width=width,
        prefix=model.prefix,
        merges=np.ascontiguousarray(model.merges, np.uint32),
        byte_ids=np.array(model.byte_ids, np.uint32),
        char_ids=char_ids,
        pair_cuts=_pair_cuts(model),
        pieces=model.pieces.data,
        piece_edges=model.pieces.edges,
        whole_ids=np.array([] if model.whole is None else model.whole, np.uint32),
        raw_texts=raw_texts,
        raw_edges=raw_edges,
        raw_ids=raw_ids,
        normalized_texts=normalized_texts,
        normalized_edges=normalized_edges,
        normalized_ids=normalized_ids,
        steps=np.array(model.splitting.steps if model.splitting else [], np.uint32),
        cut_tables=known.cut_tables() if known else bytes(CUT_TABLES_SIZE),
        classes=np.zeros(CODE_POINTS, np.uint32) if classes is None else classes,
        model=model.algorithm,
        scores=np.array(model.scores, np.float64),
        longest_word=model.longest_word,
        spaces=model.normalizer.collapses_spaces,
        adds_space=model.normalizer.adds_space,
        normalizer_map=model.normalizer.map,
        replacements=model.normalizer.replacements,
    )


class Kernel:
    """`reference` does the texts that the kernel cannot be sure of."""

    def __init__(self, model: Model, reference: Engine, oracle: Oracle | None = None) -> None:
        if (
            model.vocab_size + CODE_POINTS >= 1 << 21
            or model.merges[:, 2].max(initial=0) >= (1 << 22) - 1
            or (model.algorithm is not Algorithm.BPE and len(model.pieces.data) > _MOST_PIECE_BYTES)
        ):
            raise Unsupported("the vocabulary is too large for the kernel's tables")
        self._reference, self._nfc, self._lock = reference, model.nfc, threading.Lock()
        self._by_lines = model.by_lines
        self._added = [each.text for each in model.raw]
        self._normalizes = model.algorithm is not Algorithm.BPE
        is_unigram = model.algorithm in (Algorithm.UNIGRAM, Algorithm.UNIGRAM_BY_WORDS)
        ids = model.vocab_size + (_DOUBT_CLASSES if is_unigram else 0)
        self._dtype = np.dtype(np.uint16 if ids <= 1 << 16 else np.int32)
        known = None
        if model.splitting and oracle:
            known = Characters(model.splitting, oracle, nfc=model.nfc)
        tables = _tables(model, self._dtype.itemsize, known)
        classify = known.classify if known else model.normalizer.learn
        self._kernel = native.c.Kernel(tables, classify or (lambda code: None))

    def __call__(self, texts: Sequence[str]) -> Tokens:
        return self._encode(
            Texts.of(texts), self._line_by_line if self._by_lines else self._reference
        )

    def _line_by_line(self, texts: Texts) -> Tokens:
        """So that the slow reference gets little but the lines that need it."""
        texts = texts.back_to_back()
        ends = np.flatnonzero(texts.data == ord("\n")) + 1
        cuts = np.union1d(texts.edges, ends[np.diff(ends // _LINES_TOGETHER, prepend=0) > 0])
        tokens, lengths = self._encode(Texts(texts.data, cuts[:-1], cuts[1:]), self._reference)
        return tokens, np.diff(edges(lengths)[cuts.searchsorted(texts.edges)])

    def _encode(self, given: Texts, for_the_rest: Callable[[Texts], Tokens]) -> Tokens:
        texts, lengths, unsure = given, np.empty(len(given), np.int64), list[int]()
        with self._lock:  # the kernel has one scratch buffer, and runs without the GIL
            if self._nfc:
                texts, unsure = self._composed(texts)
            elif self._normalizes:
                texts, unsure = self._normalized(texts)
            out = np.empty(self._kernel.room(int(texts.sizes.sum()), len(texts)), np.uint8)
            count = self._kernel.encode(texts.data, texts.starts, texts.stops, out, lengths)
        tokens = out[: count * self._dtype.itemsize].view(self._dtype)
        if not (unsure := sorted({*unsure, *np.flatnonzero(lengths < 0).tolist()})):
            return tokens, lengths
        starts = edges(np.maximum(lengths, 0))[:-1]
        others, lengths[unsure] = for_the_rest(given[np.array(unsure)])
        starts[unsure] = count + edges(lengths[unsure])[:-1]
        return gather(np.append(tokens, others.astype(self._dtype)), starts, lengths), lengths

    def _normalized(self, texts: Texts) -> tuple[Texts, list[int]]:
        """Also gives the places of those that are left to the library, which come out empty."""
        out = np.empty(_NORMALIZED_ROOM * int(texts.sizes.sum()) + 8 * len(texts) + 256, np.uint8)
        sizes = np.empty(len(texts), np.int64)
        self._kernel.normalize(texts.data, texts.starts, texts.stops, out, sizes)
        bounds = edges(np.maximum(sizes, 0))
        return Texts(out, bounds[:-1], bounds[1:]), np.flatnonzero(sizes < 0).tolist()

    def _composed(self, texts: Texts) -> tuple[Texts, list[int]]:
        """The texts in NFC, and those that the library might normalize in another way."""
        found, changed, unsure = np.empty(len(texts), np.int64), {}, []
        self._kernel.classes_in(texts.data, texts.starts, texts.stops, found)
        for at in np.flatnonzero(found & Class.UNSTABLE).tolist():
            text, recent = texts[at], found[at] & Class.RECENT
            if recent and "Cn" in map(unicodedata.category, set(text)):
                unsure.append(at)
            elif (composed := unicodedata.normalize("NFC", text)) != text:
                changed[at] = composed
                # Added tokens are matched first, so NFC must neither make one nor break one.
                if recent or any(each in text or each in composed for each in self._added):
                    unsure.append(at)
        if changed:
            texts = texts.replacing(np.array(list(changed)), Texts.of(list(changed.values())))
        return texts, unsure
